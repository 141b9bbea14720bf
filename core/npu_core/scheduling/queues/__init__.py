"""Queues: their tree, their shares and ceilings, and the order of their gangs."""
