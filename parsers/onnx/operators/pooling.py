"""Pooling, and its inverse."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import OutputSlot, Shape
from armconv.ir.layers import (
    ArgMinMaxFunction,
    ComparisonOperation,
    PoolingAlgorithm,
    ReduceOperation,
    ScatterNdFunction,
)
from armconv.ir.lowering import Tensor, arithmetic, convolution, indexing, logic, pooling, reduction, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import pad_pairs, window_pads

# A table of indices is copied several times on its way into the file.
_BYTES_PER_INDEX = 32


def _windows(
    x: Tensor, kernel: Shape, auto_pad: str, pads: Shape, strides: Shape, dilations: Shape, ceil_mode: int
) -> Sequence[pooling.Windows]:
    pairs = window_pads(x, kernel, auto_pad, pads, strides, dilations)
    return pooling.windows(x.shape[2:], kernel, strides, pairs, dilations, bool(ceil_mode))


@operator("MaxPool")
def max_pool(
    op: OnnxOp,
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    storage_order: int = 0,
    strides: Shape = (),
) -> list[Tensor]:
    """The maximum of each window, and if the node asks for it, where in x each maximum is."""
    axes = _windows(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    real = arithmetic.to_float(x)
    pooled = arithmetic.convert_to(pooling.pool_windows(real, PoolingAlgorithm.Max, axes, channels_first=True), x.info)
    if not op.has_output(1):
        return [pooled]
    indices = _indices_of_maxima(real, axes, bool(storage_order))
    if not storage_order and all(axis.dilation == 1 and (np.diff(axis.starts) >= axis.taps).all() for axis in axes):
        _separate_windows(op)[indices.slot] = x.shape, axes
    return [pooled, indices]


def _separate_windows(op: OnnxOp) -> dict[OutputSlot, tuple[Shape, Sequence[pooling.Windows]]]:
    """For the indices of each MaxPool whose windows do not overlap, the shape of its input and those windows."""
    return op.builder.once("separate windows", dict)


def _indices_of_maxima(x: Tensor, axes: Sequence[pooling.Windows], column_major: bool) -> Tensor:
    """The index in flattened x of each window's first maximum."""
    count = math.prod(axis.taps for axis in axes)
    require(
        count <= pooling.MAX_TAPS,
        f"its indices are only computed for windows of up to {pooling.MAX_TAPS} cells, not {count}",
    )
    # Kept finite, so that the padding loses to every cell.
    finite = arithmetic.maximum(x, -arithmetic.FLOAT_MAX)
    taps = [shaping.pad(finite, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)], -math.inf)]
    for position, axis in enumerate(axes, 2):
        taps = [part for tap in taps for part in axis.slices(tap, position)]
    winners = reduction.arg_extreme(shaping.stack([tap.reshape([-1]) for tap in taps], 1), ArgMinMaxFunction.Max, 1)
    spatial = x.shape[2:]
    steps = [math.prod(spatial[:i] if column_major else spatial[i + 1 :]) for i in range(len(axes))]
    offsets = [np.arange(axis.taps) * axis.dilation * step for axis, step in zip(axes, steps, strict=True)]
    origins = [axis.starts * step for axis, step in zip(axes, steps, strict=True)]
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * math.prod(spatial)
    within = indexing.gather(x.builder.constant(functools.reduce(np.add.outer, offsets).ravel()), winners)
    return within.reshape(taps[0].shape) + functools.reduce(np.add.outer, origins, planes)


@operator("AveragePool")
def average_pool(
    op: OnnxOp,
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """The average of each window."""
    axes = _windows(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    # Without dilation the overhang never counts, as in PyTorch, where such models come from.
    disputed = any(axis.dilation > 1 for axis in axes) and any(axis.after > axis.pads[1] for axis in axes)
    require(
        not (count_include_pad and disputed),
        "with dilations, ceil_mode and count_include_pad together, ONNX counts the cells beyond the padding and "
        "ONNX Runtime does not; give them as pads, or turn count_include_pad off",
    )
    return pooling.pool_windows(x, PoolingAlgorithm.Average, axes, bool(count_include_pad), channels_first=True)


@operator("LpPool")
def lp_pool(
    op: OnnxOp,
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    p: float = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """The p-norm of each window."""
    axes = _windows(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    # With the overhang as padding, every window has the same divisor.
    average = pooling.pool(
        _absolute_power(x, p),
        PoolingAlgorithm.Average,
        kernel_shape,
        strides=strides,
        pads=[(axis.before, axis.after) for axis in axes],
        dilations=dilations,
        count_padding=True,
        channels_first=True,
    )
    return arithmetic.power(arithmetic.linear(average, math.prod(kernel_shape)), 1 / p)


def _absolute_power(x: Tensor, p: float) -> Tensor:
    require(p > 0, f"p must be positive, not {p}")
    return arithmetic.power(x if p % 2 == 0 else arithmetic.absolute(x), p)


@operator("GlobalLpPool")
def global_lp_pool(op: OnnxOp, x: Tensor, *, p: float = 2) -> Tensor:
    """The p-norm of each channel."""
    return arithmetic.power(reduction.reduce_sum(_absolute_power(x, p), range(2, x.rank)), 1 / p)


def pool_globally(x: Tensor, algorithm: PoolingAlgorithm) -> Tensor:
    """The maximum or the average of each channel, with the spatial axes kept."""
    if x.rank == 4:
        return pooling.pool(x, algorithm, x.shape[2:], channels_first=True)
    operation = ReduceOperation.Max if algorithm is PoolingAlgorithm.Max else ReduceOperation.Mean
    return reduction.reduce(x, operation, range(2, x.rank), keep_dims=True)


@operator("GlobalAveragePool")
def global_average_pool(op: OnnxOp, x: Tensor) -> Tensor:
    """The average of each channel."""
    return pool_globally(x, PoolingAlgorithm.Average)


@operator("GlobalMaxPool")
def global_max_pool(op: OnnxOp, x: Tensor) -> Tensor:
    """The maximum of each channel."""
    return pool_globally(x, PoolingAlgorithm.Max)


@operator("MaxUnpool")
def max_unpool(
    op: OnnxOp,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """Put each value at its index in a tensor of zeros."""
    require(indices.shape == x.shape, f"indices of {list(indices.shape)} do not fit an input of {list(x.shape)}")
    steps, pairs, _ = convolution.geometry(x.rank - 2, strides, pad_pairs(pads, x.rank - 2), None)
    axes = zip(x.shape[2:], steps, kernel_shape, pairs, strict=True)
    inferred = [*x.shape[:2], *((size - 1) * step + taps - sum(pair) for size, step, taps, pair in axes)]
    shape = output_shape.ints() if output_shape else inferred
    check_size(shape, _BYTES_PER_INDEX)
    size = math.prod(shape)
    pooled_shape, windows = _separate_windows(op).get(indices.slot, ((), ()))
    if pooled_shape == tuple(shape):
        return _unpool_windows(x, indices, pooled_shape, windows)
    if not indices.has_value:
        zeros = shaping.broadcast_to(x.constant_like(0), [size, 1])
        unpooled = indexing.scatter_rows(zeros, indices.reshape([-1]), x.reshape([-1, 1]), ScatterNdFunction.Update)
        return unpooled.reshape(shape)
    places = indices.value.ravel()
    require(((places >= 0) & (places < size)).all(), f"an index is outside an output of {shape}")
    # Every other place reads the zero that follows the input.
    sources = np.full(size, x.size, np.int32)
    sources[places] = np.arange(x.size)
    return indexing.gather(shaping.pad(x.reshape([-1]), [(0, 1)]), op.builder.constant(sources)).reshape(shape)


def _unpool_windows(x: Tensor, indices: Tensor, shape: Shape, windows: Sequence[pooling.Windows]) -> Tensor:
    """MaxUnpool without a scatter: only one window can point to a cell, so each cell asks that one."""
    for position, (axis, length) in enumerate(zip(windows, shape[2:], strict=True), 2):
        owners = x.builder.constant(np.maximum(np.searchsorted(axis.starts, np.arange(length), "right") - 1, 0))
        x, indices = indexing.gather(x, owners, position), indexing.gather(indices, owners, position)
    # Counted within its plane, so that no constant is as large as the result.
    plane = math.prod(shape[2:])
    firsts = np.arange(math.prod(shape[:2])).reshape([*shape[:2], *[1] * len(windows)]) * plane
    is_chosen = logic.compare(indices - firsts, ComparisonOperation.Equal, np.arange(plane).reshape(shape[2:]))
    return logic.select(is_chosen, x, x.constant_like(0))
