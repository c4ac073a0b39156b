"""What a network costs: counted from its shapes, and measured on the reference runtime or on a device."""
