"""Measures a table of costs on a device: draws layers of each class, profiles them, and fits their rates."""
