"""Runs two forms of a model on the same inputs, and says whether and where they differ."""
