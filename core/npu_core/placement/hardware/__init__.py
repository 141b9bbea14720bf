"""What each sort of server can give one pod: profiles, chip choice and virtual NPUs."""
