"""Operators that slide a window along an axis that ends in padding. The window must find there what it finds beyond."""

from __future__ import annotations

from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array
from armconv.ir.layers import ReduceOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, convolution
from armconv.ir.lowering.padded import Size, data_of, reduction, sizes, sizes_of
from armconv.ir.lowering.padded.tensor import NEEDS_FIXED_SIZES, filled, variable_axes, with_edge, with_sizes
from armconv.ir.lowering.padded.tracking import sizes_in
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.operators.convolution import window_pads
from armconv.parsers.onnx.padded.rules import Ints, ordinary, refuse_8_bit, rule

# In these, where an output lies does not depend on the size of the input.
_FROM_THE_START = ("asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")


def _window_sizes(x: Tensor, result: Tensor, kernel: Ints, attributes: dict[str, Any]) -> list[Size]:
    """The sizes of a convolution's or a pool's result, whose data is `result`."""
    refuse_8_bit(x)
    require(sizes_of(x)[1].is_fixed, "the number of its channels depends on the data")
    auto_pad, pads = attributes.get("auto_pad", "NOTSET"), attributes.get("pads", ())
    strides, _, dilations = convolution.geometry(
        len(kernel), attributes.get("strides", ()), None, attributes.get("dilations", ())
    )
    pairs = window_pads(data_of(x), tuple(kernel), auto_pad, pads, strides, dilations)
    found = [sizes_of(x)[0], *map(Size, result.shape[1:])]
    for axis in [axis for axis in variable_axes(x) if axis > 1]:
        stride = strides[axis - 2]
        is_regular = stride == 1 or not (auto_pad.startswith("SAME") or attributes.get("ceil_mode"))
        require(is_regular, f"with a stride and either ceil_mode or a SAME auto_pad, {NEEDS_FIXED_SIZES}")
        span = convolution.window_span(kernel[axis - 2], dilations[axis - 2])
        found[axis] = (sizes_of(x)[axis] + (sum(pairs[axis - 2]) - span + stride)) // stride
    return found


@rule("Conv")
def conv(op: OnnxOp, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """A convolution, which finds zeros beyond the end."""
    kernel = weights.shape[2:]
    (result,) = ordinary(op, filled(x, 0), weights, bias, **attributes)
    return with_sizes(result, _window_sizes(x, result, kernel, attributes))


@rule("ConvTranspose")
def conv_transpose(op: OnnxOp, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """A transposed convolution, to which zeros add nothing."""
    require(sizes_of(x)[1].is_fixed and not attributes.get("output_shape"), NEEDS_FIXED_SIZES)
    (result,) = ordinary(op, filled(x, 0), weights, bias, **attributes)
    strides = attributes.get("strides") or [1] * (result.rank - 2)
    spatial = zip(sizes_of(x)[2:], strides, result.shape[2:], strict=True)
    lengths = [(size - size.high) * stride + bound for size, stride, bound in spatial]
    return with_sizes(result, [sizes_of(x)[0], Size(result.shape[1]), *lengths])


@rule("AveragePool", "LpPool", "MaxPool")
def pool(op: OnnxOp, x: Tensor, **attributes: Any) -> Tensor:
    """Pooling, in which the padding counts as the operator's own."""
    require(not op.has_output(1), f"with indices, {NEEDS_FIXED_SIZES}")
    (result,) = ordinary(op, filled(x, -arithmetic.FLOAT_MAX if op.type == "MaxPool" else 0), **attributes)
    if op.type == "AveragePool" and not attributes.get("count_include_pad"):
        ones = op.builder.full([1, 1, *data_of(x).shape[2:]], 1.0)
        real = filled(with_sizes(ones, [Size(1), Size(1), *sizes_of(x)[2:]]), 0)
        result = result / arithmetic.maximum(ordinary(op, real, **attributes)[0], 1 / ones.size)
    return with_sizes(result, _window_sizes(x, result, attributes["kernel_shape"], attributes))


@rule("GlobalAveragePool", "GlobalMaxPool")
def pool_globally(op: OnnxOp, x: Tensor) -> Tensor:
    """The average or the maximum of each channel."""
    refuse_8_bit(x)
    operation = ReduceOperation.Max if op.type == "GlobalMaxPool" else ReduceOperation.Mean
    return reduction.reduce(x, operation, range(2, data_of(x).rank), keep_dims=True)


@rule("STFT")
def stft(
    op: OnnxOp, signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, **options: Any
) -> Tensor:
    """The short-time Fourier transform of as many frames as the signal holds."""
    require((length or window) and set(variable_axes(signal)) <= {0, 1}, NEEDS_FIXED_SIZES)
    (result,) = ordinary(op, filled(signal, 0), step, window, length, **options)
    span = int(length.item()) if length else window.size if window else 0
    batch, samples, *_ = sizes_of(signal)
    frames = (samples - span) // int(step.item()) + 1
    return with_sizes(result, [batch, frames, *map(Size, result.shape[2:])])


@rule("Resize", shaped_by=[3], since=11)
def resize(
    op: OnnxOp,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    wanted: Tensor | None = None,
    *,
    axes: Ints = (),
    **attributes: Any,
) -> Tensor:
    """Resize by factors that are the same for every length. Beyond the end lies the last element again."""
    refuse_8_bit(x)
    data = data_of(x)
    resized = [data.axis(axis) for axis in axes or range(data.rank)]
    own = [sizes_of(x)[axis] for axis in resized]
    if scales and scales.size:
        factors = scales.value.astype(np.float32)
        results = [_scaled(op, size, factor) for size, factor in zip(own, factors, strict=True)]
    else:
        require(wanted and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch", NEEDS_FIXED_SIZES)
        results = sizes_in(wanted) if wanted else []
        are_proportional = all(old * new.high == new * old.high for old, new in zip(own, results, strict=True))
        require(are_proportional, "the factor by which it resizes depends on the data")
        wanted = op.builder.constant([size.high for size in results])
    result_sizes = sizes_of(x)
    for axis, old, new in zip(resized, own, results, strict=True):
        result_sizes = replace_at(result_sizes, axis, new)
        if not old.is_fixed and new != old:
            x = _ready_to_resize(x, axis, new, attributes)
    return with_sizes(ordinary(op, data_of(x), roi, scales, wanted, axes=tuple(axes), **attributes)[0], result_sizes)


def _scaled(op: OnnxOp, size: Size, factor: Array) -> Size:
    """A size times a factor, rounded down as in float32."""
    return sizes.mapped(op.builder, size, lambda lengths: np.floor(lengths.astype(np.float32) * factor))


def _ready_to_resize(x: Tensor, axis: int, new: Size, attributes: dict[str, Any]) -> Tensor:
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    # PyTorch's takes the first element for a result of one.
    may_differ = transformation == "pytorch_half_pixel" and new.low <= 1 and new.high < 2 * sizes_of(x)[axis].high
    require(transformation in _FROM_THE_START and not may_differ, f"with {transformation!r}, {NEEDS_FIXED_SIZES}")
    require(not attributes.get("exclude_outside") and not attributes.get("antialias"), NEEDS_FIXED_SIZES)
    rounds_down = attributes.get("mode", "nearest") == "nearest" and attributes.get("nearest_mode") == "floor"
    return x if rounds_down and transformation == "asymmetric" else with_edge(x, axis)
