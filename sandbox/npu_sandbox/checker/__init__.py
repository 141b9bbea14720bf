"""Judges the five invariants from the API server's watch streams alone."""
