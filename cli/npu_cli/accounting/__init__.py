"""What `report` and `history` show of the ledger, for the terminal and the dashboard alike."""
