"""Which tensor a layer holds, and the name by which a file keeps that fact.

Two layers of the same name, in a network and in any rewrite of it, hold the same values:

    conv1             the source's tensor conv1
    conv1#7           an intermediate tensor on the way to it
    conv1@0,2,3,1     conv1 is this layer's output, transposed with these axes
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# No network makes enough layers to reach a longer number.
_NAME = re.compile(r"(.*?)(?:#(0|[1-9][0-9]{0,11}))?(?:@([0-9](?:,[0-9])+))?", re.DOTALL)


class Holding(NamedTuple):
    """The tensor that a layer holds."""

    # The name of the source's tensor that it is, or is on the way to.
    tensor: str
    # What tells an intermediate tensor from the others. None for the source's own.
    number: int | None = None
    # The axes that transpose the layer's output into the tensor, if it has another layout.
    axes: tuple[int, ...] | None = None

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def from_name(name: str) -> Holding:
        """What a layer of this name holds. Its `name` is this name again."""
        match = _NAME.fullmatch(name) if "#" in name or "@" in name else None
        if match is None:
            return Holding(name)
        tensor, number, axes = match.groups()
        return Holding(tensor, int(number) if number else None, tuple(map(int, axes.split(","))) if axes else None)

    @property
    def is_intermediate(self) -> bool:
        """Whether the source has no such tensor."""
        return self.number is not None

    @property
    def name(self) -> str:
        """The layer's name."""
        plain = self.name_in_any_layout
        return plain if self.axes is None else f"{plain}@{','.join(map(str, self.axes))}"

    @property
    def name_in_any_layout(self) -> str:
        """The name without the axes, which all layouts of the tensor share."""
        return self.tensor if self.number is None else f"{self.tensor}#{self.number}"

    def before_transpose(self, axes: tuple[int, ...]) -> Holding:
        """What the input of a Transpose with these axes holds, if its output holds this."""
        if self.axes and len(self.axes) == len(axes):
            axes = tuple(axes[axis % len(axes)] for axis in self.axes)
        return self._replace(axes=None if axes == tuple(range(len(axes))) else axes)


def names_a_mask(name: str) -> bool:
    """Whether an input of this name is taken for a mask. No model format has a way to say so."""
    return "mask" in name.lower()
