"""How near a file comes to its source: metrics, their limits, and the verification that applies them."""
