"""Chips kept for a waiting gang: how they are gathered, and who may borrow them meanwhile."""
