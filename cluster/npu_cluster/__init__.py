"""Kubernetes I/O: watches, the in-memory mirror, wire formats, workloads and settings."""
