"""Making room: who may be evicted (`policy`), the cheapest victims (`search`), and `orders`."""
