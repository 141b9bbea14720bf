"""The npusched command."""
