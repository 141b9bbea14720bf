"""Stand-ins for workload controllers that the sandbox cannot run. They only make children."""
