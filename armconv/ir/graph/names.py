"""Layer names, which are all that a file remembers of the source's tensors.

Two layers of the same name, in a network and in any rewrite of it, hold the same values:

    conv1             the source's tensor conv1
    conv1#7           a step on the way to it
    conv1@0,2,3,1     conv1 is this layer's output, transposed with these axes
"""

from __future__ import annotations

import functools
import re

_STEP = re.compile(r"#\d+\Z")
# No network makes enough layers to reach a longer number.
_STEP_NUMBER = re.compile(r"#(\d{1,12})(?:@[\d,]+)?\Z")
_TRANSPOSED = re.compile(r"(.*)@(\d(?:,\d)+)", re.DOTALL)


def step_name(near: str, number: int) -> str:
    """The name of a numbered step on the way to the tensor `near`."""
    return f"{source_tensor(near)}#{number}"


def step_number(name: str) -> int:
    """The number of a step, or 0 for any other name."""
    match = _STEP_NUMBER.search(name) if "#" in name else None
    return int(match[1]) if match else 0


@functools.lru_cache(maxsize=256)
def source_tensor(name: str) -> str:
    """The tensor of the source that a layer holds, or is a step on the way to."""
    tensor, _ = split_transposed(name)
    return _STEP.sub("", tensor)


def is_step(name: str) -> bool:
    """Whether this is the name of a step, and not of a tensor of the source."""
    return bool(_STEP.search(split_transposed(name)[0]))


def split_transposed(name: str) -> tuple[str, tuple[int, ...] | None]:
    """The tensor's name, and the axes that transpose the layer's output into that tensor."""
    match = _TRANSPOSED.fullmatch(name) if "@" in name else None
    if match:
        return match[1], tuple(map(int, match[2].split(",")))
    return name, None


def name_before_transpose(name: str, axes: tuple[int, ...]) -> str:
    """The name for the input of a Transpose layer of this name."""
    tensor, outer = split_transposed(name)
    if outer and len(outer) == len(axes):
        axes = tuple(axes[axis % len(axes)] for axis in outer)
    return tensor if axes == tuple(range(len(axes))) else f"{tensor}@{','.join(map(str, axes))}"
