"""Finds the quickest way to load a file on a device: `search` chooses the ways, and `trials` measures each."""
