"""The in-memory copy of the cluster, and the snapshots that decisions take of it."""
