"""From chips promised to a gang to its Bindings."""
