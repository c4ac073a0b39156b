"""Rewrites a parsed network into one that the target runs correctly and quickly, in float or in 8 bits."""
