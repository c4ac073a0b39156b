"""Everything that Arm NN cannot do, each stated once as a `Constraint`.

`support` holds what a backend turns down, `bugs` what it accepts and gets wrong, and `registry` both together.
"""
