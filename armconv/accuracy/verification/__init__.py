"""Runs a file and its source on the same inputs, and says whether and where they differ.

A `Comparator` compares a file with a `Reference` at every tensor that both hold. `readback`, which is convert's own
check, stops at its first mismatch. A `Verifier` gathers `Measurements` from it and from the outputs'
`Judge`, and `reach_verdict` decides on those.
"""
