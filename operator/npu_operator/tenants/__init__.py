"""Tells each namespace how its own jobs are doing, in its ConfigMap `npusched-status`."""
