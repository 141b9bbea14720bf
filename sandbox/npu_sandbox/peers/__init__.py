"""Runs the real controllers that npusched works beside, from programs that the user supplies."""
