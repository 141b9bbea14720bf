"""Every placement and recovery decision, as pure functions over frozen data."""
