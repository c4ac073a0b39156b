"""Layers that a release or a backend lacks, rebuilt from ones that it has."""

from armconv.compiler.legalize.substitutes import elementwise, linear, movement, windows

RULES = (*elementwise.RULES, *movement.RULES, *linear.RULES, *windows.RULES)
