"""Splits an output into parts of unlike range, such as a detector's pixel coordinates and its scores.

Judged as a whole, such an output hides any error in its small part.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armconv.accuracy.metrics import finite
from armconv.accuracy.tasks.structure import element_origins
from armconv.ir.graph import Array, OutputSlot

# Values whose ranges differ by this factor would lose three bits by sharing a scale.
UNLIKE_RANGES = 8.0
# Fewer values may all be small by chance.
_MIN_VALUES = 16
# Channels that peak below this, beside much larger ones, are taken for dead and not for scores.
_SMALLEST_LIVE_CHANNEL = 0.01


@dataclass(frozen=True, eq=False)
class OutputPart:
    """Some elements of an output, as a Boolean array of its shape, and the largest magnitude that they take."""

    members: Array
    range: float
    # Whether all lie from 0 to 1. Their range is then 1, as scores are small only while nothing is found.
    holds_scores: bool


class OutputSplitter:
    """Splits the values of one tensor: between the inputs of the Concat that makes it, or else between channels."""

    def __init__(self, tensor: OutputSlot) -> None:
        self._shape = tensor.info.shape
        self._origins = _concat_origins(tensor) if tensor.info.size else None

    def parts(self, low: Array, high: Array) -> list[OutputPart]:
        """The parts, the largest range first, for each element's lowest and highest value. Empty if there is one."""
        low = finite(low).reshape(self._shape)
        high = finite(high).reshape(self._shape)
        candidates = (_split_channels(low, high, axis) for axis in range(low.ndim))
        by_origin = [] if self._origins is None else _split_origins(low, high, self._origins)
        return by_origin or next(filter(None, candidates), [])


def _concat_origins(tensor: OutputSlot) -> Array | None:
    """For each element, the number of the Concat's input that it comes from, or None if no Concat makes the tensor."""
    numbers, origins = element_origins(tensor)
    return numbers if len(origins) > 1 else None


def _ranges(lows: Array, highs: Array, sizes: Array) -> Array:
    """The range of each group of elements, from its extremes and its number of elements."""
    peaks = np.maximum(-lows, highs)
    return np.where((lows >= 0) | (sizes < _MIN_VALUES), np.maximum(peaks, 1), peaks)


def _part(members: Array, low: Array, high: Array, largest: float) -> OutputPart:
    return OutputPart(members, largest, bool(low[members].min() >= 0 and high[members].max() <= 1))


def _split_origins(low: Array, high: Array, origins: Array) -> list[OutputPart]:
    order = np.argsort(origins, axis=None, kind="stable")
    numbers, starts, sizes = np.unique(origins.ravel()[order], return_index=True, return_counts=True)
    lows = np.minimum.reduceat(low.ravel()[order], starts)
    highs = np.maximum.reduceat(high.ravel()[order], starts)
    ranges = _ranges(lows, highs, sizes)
    # Zeros are exact under any scale.
    ranges[(lows == 0) & (highs == 0)] = ranges.max()
    parts = []
    while numbers.size:
        alike = ranges * UNLIKE_RANGES > ranges.max()
        parts.append(_part(np.isin(origins, numbers[alike]), low, high, float(ranges.max())))
        numbers, ranges = numbers[~alike], ranges[~alike]
    return parts if len(parts) > 1 else []


def _split_channels(low: Array, high: Array, axis: int) -> list[OutputPart]:
    """Two parts, if no channel along the axis has a range between those of the large and the small ones."""
    channel_size = low.size // max(low.shape[axis], 1)
    if low.shape[axis] < 2 or channel_size < _MIN_VALUES:
        return []
    others = tuple(other for other in range(low.ndim) if other != axis)
    lows = low.min(others, keepdims=True)
    highs = high.max(others, keepdims=True)
    ranges = _ranges(lows, highs, np.array(channel_size))
    ascending = np.sort(ranges, axis=None)
    gaps = ascending[1:] / ascending[:-1]
    small_range = float(ascending[gaps.argmax()])
    is_small = ranges <= small_range
    if gaps.max() < UNLIKE_RANGES or np.maximum(-lows, highs)[is_small].max() < _SMALLEST_LIVE_CHANNEL:
        return []
    small = np.broadcast_to(is_small, low.shape)
    return [_part(~small, low, high, float(ascending[-1])), _part(small, low, high, small_range)]
