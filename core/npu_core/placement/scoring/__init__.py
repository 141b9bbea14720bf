"""Preferences among the nodes that fit."""
