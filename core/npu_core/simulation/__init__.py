"""Replay a job trace and a fault trace through the cycle and recovery, on a virtual clock."""
