"""Writes the starter: a small program that loads one .armnn file on the device, and tests itself."""
