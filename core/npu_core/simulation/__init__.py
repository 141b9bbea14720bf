"""Replay a job trace and a fault trace through the planner, on a virtual clock."""
