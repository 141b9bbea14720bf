"""Small stand-ins for the workload controllers, one module for each real program."""
