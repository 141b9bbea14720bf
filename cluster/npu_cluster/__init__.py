"""Kubernetes I/O: watches, the in-memory cache, wire formats, workloads and settings."""
