"""How a plan reaches its pods: by `filter` replies, direct Bindings and wake-ups."""
