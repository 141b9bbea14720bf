"""Models of what surrounds the daemons. They share no code with the product."""
