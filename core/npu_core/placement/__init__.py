"""Where pods go: chips, nodes, super-pods and switches. `planner.plan` is the way in."""
