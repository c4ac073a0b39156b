"""The parser of frozen TensorFlow graphs."""

from __future__ import annotations

# Importing a family registers its operators.
from armconv.parsers.tensorflow import arrays, control, detection, elementwise, images, lists, reductions, scatters  # noqa: F401
from armconv.parsers.tensorflow.model import read
from armconv.parsers.tensorflow.op import OPERATORS

__all__ = ["read", "supported_operators"]


def supported_operators() -> list[str]:
    """The ops that convert, spelled as in a graph."""
    return sorted(
        ["Placeholder", "Enter", "Exit", "LoopCond", "NextIteration", *(name for _, name in OPERATORS.operators())]
    )
