"""Finds the 8-bit numbers behind float weights that were quantized, from the steps that they carry."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Quantization, TensorInfo
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.folding import without_repeats

_INT8 = np.iinfo(np.int8)
_STEPS = 255
# In steps. Rounding in float32 moves a weight by less.
_TOLERANCE = 2e-4
_LEVEL_TOLERANCE = 1e-6
_SMALLEST_SCALE = 1e-30
# The scales of smaller blocks would take most of what 8 bits save.
_MIN_BLOCK = 8


class Grid(NamedTuple):
    """Weights as `factors * scale * (counts - offset) + shifts`, with a factor and a shift for each group of them.

    The factors are None if all are 1, and the shifts if all are 0. Both broadcast against the counts.
    """

    counts: Array
    quantization: Quantization
    factors: Array | None
    shifts: Array | None
    # For weights that are not evenly spaced: the level that each count stands for, in place of the quantization.
    levels: Array | None = None

    def constant(self, builder: Builder, counts: Array | None = None) -> Tensor:
        """An int8 constant of the counts, or of another arrangement of them."""
        counts = np.ascontiguousarray(self.counts if counts is None else counts)
        return builder.constant(counts, TensorInfo(counts.shape, DataType.QAsymmS8, self.quantization))


class SharedTensors:
    """Tensors that are made once, so that the layers that shared their weights still do."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Tensor] = {}

    def once(self, name: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """The tensor of this name, which `make` builds unless the network still has it."""
        known = self._made.get(name)
        if known is None or known.layer not in known.builder.network:
            known = self._made[name] = make()
        return known


def steps_of(weights: Tensor) -> Array | None:
    """The step of each weight, or None unless they are a Float32 constant that was quantized."""
    kind = weights.kind
    return kind.steps if isinstance(kind, layers.Constant) and weights.dtype is DataType.Float32 else None


def grid_by_channels(weights: Tensor, axis: int | None) -> Grid | None:
    """The grid with a group for each channel along the axis, or with one group. None if the weights lie on none."""
    steps = steps_of(weights)
    if steps is None:
        return None
    return _fit(weights.value, steps, tuple(other for other in range(weights.rank) if other != axis))


def grid_by_blocks(weights: Tensor, axis: int, may_be_coded: bool = False) -> Grid | None:
    """The grid [channels, blocks, size] of weights whose steps change within a channel, from block to block.

    The axis is that of the channels. The last block is filled up with copies of the last weight. With
    `may_be_coded`, weights that are not evenly spaced get a grid with levels, even if a channel is one block.
    """
    steps = steps_of(weights)
    if steps is None:
        return None
    values, steps = (np.moveaxis(each, axis, 0).reshape(weights.shape[axis], -1) for each in (weights.value, steps))
    # A zero that fills up a block has no step of its own.
    own = without_repeats(steps)
    starts = 1 + np.flatnonzero(((np.diff(own) != 0) & (own[:, 1:] > 0)).any(0))
    size = int(np.gcd.reduce(starts))
    if may_be_coded and not size and not _fit(values, steps, (1,)):
        size = values.shape[1]
    if size < _MIN_BLOCK:
        return None
    blocks = np.pad(values, [(0, 0), (0, -values.shape[1] % size)], "edge").reshape(len(values), -1, size)
    block_steps = steps[:, ::size, None]
    return _fit(blocks, block_steps, (2,)) or (_fit_levels(blocks, block_steps) if may_be_coded else None)


def _fit_levels(blocks: Array, steps: Array) -> Grid | None:
    """The grid of blocks that are their steps times a few levels, as NF4 weights are. None if there are many."""
    ratios = (blocks / np.where(steps > 0, steps, 1)).ravel()
    _, firsts, codes = np.unique(np.rint(ratios / _TOLERANCE), return_index=True, return_inverse=True)
    levels = ratios[firsts]
    if levels.size > _INT8.max or not np.abs(levels[codes] - ratios).max() < _LEVEL_TOLERANCE:
        return None
    return Grid(codes.astype(np.int8).reshape(blocks.shape), Quantization(1.0), steps, None, levels)


@np.errstate(all="ignore")
def _fit(values: Array, steps: Array, axes: tuple[int, ...]) -> Grid | None:
    """The grid whose groups lie along these axes, or None unless each holds few enough multiples of one step."""
    group_steps = _group_steps(values, steps, axes)
    if group_steps is None or group_steps.max() < _SMALLEST_SCALE:
        return None
    scale = group_steps.max()
    counts = values / group_steps
    lowest = counts.min(axes, keepdims=True)
    highest = counts.max(axes, keepdims=True)
    if not (highest - lowest).max() < _STEPS + 1 / 2:
        return None
    factors = group_steps / scale
    shifts = None
    is_whole = np.abs(lowest - np.rint(lowest)).max() < _TOLERANCE
    # A negative scale has turned its group round, which may then reach 128.
    signs = np.where(highest > -lowest, np.float32(-1), np.float32(1))
    offset = _offset(lowest, highest) if is_whole else None
    if offset is None and is_whole and (offset := _offset(*_turned(lowest, highest, signs))) is not None:
        counts *= signs
        factors = factors * signs
    if offset is None:
        # Each group has a zero point of its own.
        offset = 0
        middle = lowest + np.ceil(np.rint(highest - lowest) / 2)
        middle = np.rint(middle) if is_whole else middle
        counts -= middle
        shifts = middle * group_steps
    whole = np.rint(counts)
    counts -= whole
    if not max(counts.max(), -counts.min()) < _TOLERANCE:
        return None
    whole += offset
    return Grid(whole.astype(np.int8), Quantization(scale, offset), None if (factors == 1).all() else factors, shifts)


def _turned(lowest: Array, highest: Array, signs: Array) -> tuple[Array, Array]:
    """The ends of each group once it is multiplied by its sign."""
    return np.where(signs < 0, -highest, lowest), np.where(signs < 0, -lowest, highest)


def _offset(lowest: Array, highest: Array) -> int | None:
    """The zero point nearest to 0 with which int8 holds all these groups, if there is one."""
    low = min(round(lowest.min()), 0)
    high = max(round(highest.max()), 0)
    return min(max(0, _INT8.min - low), _INT8.max - high) if high - low <= _STEPS else None


def _group_steps(values: Array, steps: Array, axes: tuple[int, ...]) -> Array | None:
    """The step of each group, in an array that broadcasts against the values, or None if no group has one."""
    # Zeros that a rewrite added have the step 0.
    steps = without_repeats(steps).max(axes, keepdims=True)
    is_used = values.any(axes, keepdims=True) & (steps > 0)
    if not is_used.any():
        return None
    # Any step suits a group of zeros, and its own may be so fine that its bias would not fit.
    finest = np.broadcast_to(steps, is_used.shape)[is_used].min()
    return np.asarray(np.where(is_used, steps, finest))
