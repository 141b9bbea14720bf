"""Fault recovery: what is broken, who restarts, what it costs and what is published."""
