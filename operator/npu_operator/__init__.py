"""The operator: restarts, evictions, maintenance and published state."""
