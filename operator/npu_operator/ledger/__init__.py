"""Keeps the ledger of who had which chips, and the counters that follow from it."""
