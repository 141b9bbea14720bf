"""Judges each gang's faults, and takes it through its incident."""
