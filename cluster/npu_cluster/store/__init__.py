"""The versioned formats in which npusched keeps its own state."""
