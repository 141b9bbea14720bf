"""Making room: who may go (`policy`), the cheapest victims (`search`), `clearing` and `orders`."""
