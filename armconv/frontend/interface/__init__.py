"""Gives a network other inputs and outputs than its source has: frames, constants, random numbers and new names."""
