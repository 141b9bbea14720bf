"""Finding a node for every member of a gang at once."""
