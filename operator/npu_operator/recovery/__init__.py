"""Stops and restarts gangs. Nothing else in npusched evicts a pod."""
