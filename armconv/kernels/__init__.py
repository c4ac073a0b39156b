"""NumPy routines too long to stand in a layer kind. They know arrays only, nothing of the graph."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Pads = tuple[tuple[int, int], ...]
