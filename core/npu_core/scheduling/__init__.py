"""Who goes next, who makes way and who is waited for. `cycle.cycle` is the way in."""
