"""How a plan reaches its pods: by `filter` replies, direct Bindings, nominations and wake-ups."""
