"""What `npusched doctor` reads from a cluster, and what it makes of it."""
