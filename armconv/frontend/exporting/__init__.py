"""Turns what a user has into a file that a parser reads, through the exporter of whoever made it.

`locating.locate` is the way in. Each framework is imported only for a model that needs it.
"""
