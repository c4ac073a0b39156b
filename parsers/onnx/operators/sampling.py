"""Operators that read an image between its pixels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType, Shape
from armconv.ir.lowering import (
    Tensor,
    arithmetic,
    convolution,
    indexing,
    pooling,
    shaping,
)
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import check_groups, kernel_of, pad_pairs

_CUBIC_SLOPE = -0.75
MAX_CORNERS = 64


def _cubic_weights(share: Tensor) -> list[Tensor]:
    """Keys' kernel at the four cells around a position that lies `share` past the second."""
    rest = arithmetic.linear(share, -1, 1)

    def near(distance: Tensor) -> Tensor:
        slope = arithmetic.linear(distance, _CUBIC_SLOPE + 2, -_CUBIC_SLOPE - 3)
        return arithmetic.linear(slope * arithmetic.square(distance), 1, 1)

    far = arithmetic.linear(share * rest, _CUBIC_SLOPE)
    return [far * rest, near(share), near(rest), far * share]


def _neighbours(position: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The cells along one axis that a position reads, with their weights."""
    if mode == "nearest":
        return [(arithmetic.round_half_even(position), position.constant_like(1))]
    below = arithmetic.floor(position)
    share = position - below
    weights = _cubic_weights(share) if mode == "cubic" else [arithmetic.linear(share, -1, 1), share]
    return [(arithmetic.linear(below, 1, step), weight) for step, weight in enumerate(weights, 1 - len(weights) // 2)]


def _reflected(position: Tensor, length: int, margin: float) -> Tensor:
    """The position, mirrored at the ends of the axis, which lie `margin` beyond the outermost cells' centres."""
    span = length - 1 + 2 * margin
    if not span:
        return position
    # An exact remainder would take many layers, and the position is rounded already.
    shifted = arithmetic.linear(position, 1, margin)
    phase = shifted - arithmetic.floor_divide(shifted, 2 * span) * (2 * span)
    return arithmetic.linear(arithmetic.absolute(phase - span), -1, span - margin)


def _cells(position: Tensor, length: int, mode: str, padding: str, margin: float) -> list[tuple[Tensor, Tensor]]:
    """As `_neighbours`, with integer indices that are all inside the axis."""
    # The nearest cell is chosen before it is mirrored, which decides a tie.
    if padding == "reflection" and mode != "nearest":
        position = _reflected(position, length, margin)
    cells = []
    for cell, weight in _neighbours(position, mode):
        if padding == "reflection" and mode != "linear":
            cell = _reflected(cell, length, margin)
        inside = arithmetic.clip(cell, 0, length - 1)
        if padding == "zeros":
            weight = weight * arithmetic.clip(arithmetic.linear(arithmetic.absolute(cell - inside), -1, 1), 0, 1)
        cells.append((arithmetic.cast(inside, DataType.Signed32), weight))
    return cells


def _sample(x: Tensor, positions: Sequence[Tensor], mode: str, padding: str, margin: float = 0.0) -> Tensor:
    """Interpolate x [N, C, *spatial] at positions [N, P], one tensor for each spatial axis. Gives [N, P, C]."""
    rows = x.move_axis(1, -1).reshape([-1, x.shape[1]])
    axes = [_cells(at, length, mode, padding, margin) for at, length in zip(positions, x.shape[2:], strict=True)]
    corners = math.prod(map(len, axes))
    require(corners <= MAX_CORNERS, f"it interpolates between {corners} cells, which is more than {MAX_CORNERS}")
    terms = []
    for corner in itertools.product(*axes):
        row = x.builder.constant(np.arange(x.shape[0]).reshape(-1, 1))
        for (cell, _), length in zip(corner, x.shape[2:], strict=True):
            row = row * length + cell
        weight = functools.reduce(Tensor.__mul__, [weight for _, weight in corner])
        terms.append(indexing.gather(rows, row) * shaping.unsqueeze(weight, [-1]))
    return functools.reduce(Tensor.__add__, terms)


@operator("GridSample")
def grid_sample(
    op: OnnxOp, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    """Interpolate x at the positions of a grid, which may be computed."""
    mode = mode.removeprefix("bi")
    require(mode in ("nearest", "linear", "cubic"), f"the mode {mode!r} is not supported")
    require(padding_mode in ("zeros", "border", "reflection"), f"the padding_mode {padding_mode!r} is not supported")
    require(x.dtype.is_float, f"it samples floats, not {x.dtype.numpy}")
    fits = grid.rank == x.rank > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    require(fits, f"a grid of {list(grid.shape)} does not fit an input of {list(x.shape)}")
    margin = 0.0 if align_corners else 0.5
    coordinates = shaping.unstack(grid.reshape([x.shape[0], -1, x.rank - 2]), 2)[::-1]
    positions = [
        arithmetic.linear(coordinate + 1, (length - 1) / 2 + margin, -margin)
        for coordinate, length in zip(coordinates, x.shape[2:], strict=True)
    ]
    return _sample(x, positions, mode, padding_mode, margin).move_axis(2, 1).reshape([*x.shape[:2], *grid.shape[1:-1]])


@operator("DeformConv")
def deform_conv(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    offset_group: int = 1,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A deformable convolution: sample what each tap reads, and leave the rest to a convolution of size 1."""
    check_groups(x, weights, group)
    kernel = kernel_of(weights, kernel_shape)
    count = x.rank - 2
    axes = pooling.windows(x.shape[2:], kernel, strides, pad_pairs(pads, count), dilations)
    sizes = [axis.count for axis in axes]
    taps = math.prod(kernel)
    batch = x.shape[0] * offset_group
    fits = offsets.shape == (x.shape[0], offset_group * taps * count, *sizes) and x.shape[1] % offset_group == 0
    require(fits, f"offsets of {list(offsets.shape)} do not fit an output of {sizes} in {offset_group} groups")
    positions = []
    for index, shift in enumerate(shaping.unstack(offsets.reshape([batch, taps, count, -1]), 2)):
        tap = np.indices(kernel)[index].ravel()
        window = np.indices(sizes)[index].ravel()
        regular = np.add.outer(tap * axes[index].dilation, axes[index].starts[window])
        positions.append((shift + regular).reshape([batch, -1]))
    samples = _sample(x.reshape([batch, -1, *x.shape[2:]]), positions, "linear", "zeros")
    if mask:
        samples = samples * mask.reshape([*samples.shape[:2], 1])
    columns = samples.move_axis(2, 1).reshape([x.shape[0], -1, math.prod(sizes)])
    result = convolution.convolve(columns, weights.reshape([weights.shape[0], -1, 1]), bias, channels_first=True)
    return result.reshape([*result.shape[:2], *sizes])
