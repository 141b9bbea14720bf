"""Judges the seven invariants from the API server's watch streams alone."""
