"""The longer NumPy routines of the layer kinds. They work on arrays, and know nothing of the graph."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# A (before, after) pair for each axis.
Pads = tuple[tuple[int, int], ...]
