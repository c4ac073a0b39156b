"""Converts the layers that can bear it to float16."""
