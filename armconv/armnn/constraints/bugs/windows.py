"""Pooling windows that are too large for one layer, and their split into stages."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Container

import numpy as np

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import workaround_for
from armconv.armnn.equivalents import in_float
from armconv.ir import layers
from armconv.ir.kernels.pooling import cells_per_window
from armconv.ir.layers import PaddingMethod, PoolingAlgorithm
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, shaping
from armconv.ir.lowering.convolution import first_spatial_axis
from armconv.ir.rewrite import MatchContext, Replacement

# At 8 bytes a cell this takes half of a stack of 256 kB, and leaves the rest to the application.
MAX_WINDOW_CELLS = 16384


def _is_large(view: LayerView) -> bool:
    return bool(math.prod(view.kind.size) > MAX_WINDOW_CELLS)


def _fills_stack(view: LayerView) -> bool:
    """The kernels for NCHW, for L2 and for three axes loop over the window instead."""
    return _is_large(view) and not view.kind.layout.channels_first and view.kind.algorithm is not PoolingAlgorithm.L2


@workaround_for(
    f"Its window has over {MAX_WINDOW_CELLS:,} cells, and a pointer to each may overflow CpuAcc's stack.",
    layers.Pooling2d,
    when=_fills_stack,
    backends=("CpuAcc",),
)
def window_on_stack(context: MatchContext[Pooling]) -> Replacement:
    """Pool in stages."""
    return _in_stages(context)


@workaround_for(
    f"Its window has over {MAX_WINDOW_CELLS:,} cells, which are added up in one run, so that the sum loses digits.",
    Pooling,
    when=lambda view: _is_large(view) and view.kind.algorithm is not PoolingAlgorithm.Max,
)
def long_window_sum(context: MatchContext[Pooling]) -> Replacement:
    """Pool in stages."""
    return _in_stages(context)


def _in_stages(context: MatchContext[Pooling]) -> Replacement:
    """Split the window once. A piece that is still too large is split in its turn."""
    kind = context.kind
    x = context.x
    *others, last = [axis for axis, size in enumerate(kind.size) if size > 1]
    keeps_steps = kind.algorithm is PoolingAlgorithm.Max and x.info.same_encoding(context.info)
    if not x.dtype.is_float and not (others and keeps_steps):
        return in_float(context)
    if not others:
        return _in_pieces(context, last)
    # The cells of a window are a product over its axes, with any padding, so all three algorithms separate.
    rest = set(range(len(kind.size))) - {last}
    return x.apply(_along(kind, {last})).apply(_along(kind, rest))


def _along(kind: Pooling, axes: Container[int]) -> Pooling:
    """The pooling along these spatial axes only."""
    geometry = enumerate(zip(kind.size, kind.strides, kind.pads, strict=True))
    size, strides, pads = zip(*(along if axis in axes else (1, 1, (0, 0)) for axis, along in geometry), strict=True)
    return dataclasses.replace(kind, size=size, strides=strides, pads=pads)


def _in_pieces(context: MatchContext[Pooling], spatial_axis: int) -> Replacement:
    """Cut a window that is long on one axis into pieces, pool each, and combine the results."""
    kind = context.kind
    is_max = kind.algorithm is PoolingAlgorithm.Max
    if is_max and kind.pads_fill_window(kind.pads):
        # The layer gives 0 for a window with no data, which the pieces would not.
        return None
    axis = first_spatial_axis(kind.layout.channels_first) + spatial_axis
    length = context.x.shape[axis]
    count = context.info.shape[axis]
    size = kind.size[spatial_axis]
    stride = kind.strides[spatial_axis]
    pads = kind.pads[spatial_axis]
    last_start = (count - 1) * stride
    widths = (pads[0], max(last_start + size - length - pads[0], 0))
    filler = -arithmetic.FLOAT_MAX if is_max else 0
    padded = shaping.pad(context.x, replace_at([(0, 0)] * context.x.rank, axis, widths), filler)
    unpadded = dataclasses.replace(kind, pads=replace_at(kind.pads, spatial_axis, (0, 0)))

    def pool_piece(start: int, taps: int) -> Tensor:
        piece = shaping.along(padded, axis, slice(start, start + last_start + taps))
        return piece.apply(dataclasses.replace(unpadded, size=replace_at(kind.size, spatial_axis, taps)))

    taps_by_start = {start: min(MAX_WINDOW_CELLS, size - start) for start in range(0, size, MAX_WINDOW_CELLS)}
    pieces = [pool_piece(start, taps) for start, taps in taps_by_start.items()]
    if is_max:
        return functools.reduce(arithmetic.maximum, pieces)
    is_l2 = kind.algorithm is PoolingAlgorithm.L2
    means = list(map(arithmetic.square, pieces)) if is_l2 else pieces
    cells = cells_per_window(length, size, stride, pads, count, kind.padding_method is PaddingMethod.IgnoreValue)
    cells = np.maximum(cells, 1).reshape(replace_at([1] * context.x.rank, axis, count))
    shares = [mean * (taps / cells) for mean, taps in zip(means, taps_by_start.values(), strict=True)]
    average = functools.reduce(Tensor.__add__, shares)
    return arithmetic.sqrt(average) if is_l2 else average


CONSTRAINTS = (window_on_stack, long_window_sum)
