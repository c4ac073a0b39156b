"""What a network costs: counted from its shapes, and timed on the reference runtime."""
