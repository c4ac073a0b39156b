"""The optimizer: rewrites that keep a network's meaning, and are good on any backend.

They never weigh costs. They consult the target only so as not to make a layer that it would have to work round.
"""

from armconv.compiler.passes.stages import LEGALIZATION_CLEANUP, canonicalize, clean_up, optimize

__all__ = ["LEGALIZATION_CLEANUP", "canonicalize", "clean_up", "optimize"]
