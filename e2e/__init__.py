"""End-to-end tests: a real control plane, and npusched only by its command line."""
