"""Talking to the API server: requests, watches, Leases, Events and probes."""
