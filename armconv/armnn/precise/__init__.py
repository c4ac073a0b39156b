"""Forms of functions and sums that keep their digits on every backend, for every finite operand.

They take many layers, so the expansions and workarounds choose them only where a range or a reader asks for that.
Each needs Float32. A product that must be exact has few enough bits, so it does not matter whether a backend fuses it.
"""
