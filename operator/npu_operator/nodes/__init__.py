"""What the operator tracks about nodes over time."""
