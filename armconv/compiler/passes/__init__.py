"""The optimizer: rewrites that keep a network's meaning. They are the same for every target."""

from armconv.compiler.passes.stages import LEGALIZATION_CLEANUP, canonicalize, clean_up, optimize

__all__ = ["LEGALIZATION_CLEANUP", "canonicalize", "clean_up", "optimize"]
