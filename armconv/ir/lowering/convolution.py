"""Convolutions over one to three spatial axes, with groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Array, Shape
from armconv.ir.kernels import Pads
from armconv.ir.layers import DataLayout
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, reduction, shaping
from armconv.ir.lowering.tensor import Tensor, check_size


def spatial_shape(x: Tensor, channels_first: bool) -> Shape:
    """The sizes of x's axes other than the batch and the channels."""
    return x.shape[2:] if channels_first else x.shape[1:-1]


def first_spatial_axis(channels_first: bool) -> int:
    """The axis at which the spatial axes begin."""
    return 2 if channels_first else 1


def window_span(taps: int, dilation: int) -> int:
    """How many cells a dilated window reaches across."""
    return (taps - 1) * dilation + 1


def transposed_size(size: int, taps: int, stride: int, dilation: int) -> int:
    """The size of a transposed convolution's output along one axis, before any padding is cropped."""
    return (size - 1) * stride + window_span(taps, dilation)


def layout_of(rank: int, channels_first: bool) -> DataLayout:
    """The layout for a tensor of rank 3, 4 or 5; rank 3 goes with the two-dimensional ones."""
    require(3 <= rank <= 5, f"Arm NN handles 1 to 3 spatial axes, not {rank - 2}")
    if rank == 5:
        return DataLayout.NCDHW if channels_first else DataLayout.NDHWC
    return DataLayout.NCHW if channels_first else DataLayout.NHWC


def same_pads(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
    extra_first: bool = False,
) -> Pads:
    """The pads that give ceil(size / stride) outputs. An odd cell goes last, as in TensorFlow, unless `extra_first`."""
    pads = []
    for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations or [1] * len(sizes), strict=True):
        outputs = shaping.ceil_div(size, stride)
        needed = max(0, transposed_size(outputs, taps, stride, dilation) - size)
        before = shaping.ceil_div(needed, 2) if extra_first else needed // 2
        pads.append((int(before), int(needed - before)))
    return tuple(pads)


def geometry(
    count: int, strides: Sequence[int] | None, pads: Sequence[Sequence[int]] | None, dilations: Sequence[int] | None
) -> tuple[Shape, Pads, Shape]:
    """Strides, pads and dilations as tuples for this many spatial axes, with their defaults."""
    strides = tuple(map(int, strides or [1] * count))
    dilations = tuple(map(int, dilations or [1] * count))
    pairs = tuple((int(before), int(after)) for before, after in pads or [(0, 0)] * count)
    found = f"its strides {list(strides)} and dilations {list(dilations)}"
    fits = len(strides) == len(pairs) == len(dilations) == count
    require(fits, f"{found}, or its {len(pairs)} pairs of pads, do not fit {count} axes")
    require(min(*strides, *dilations) > 0, f"{found} must be positive")
    return strides, pairs, dilations


def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    dilations: Sequence[int] | None = None,
    channels_first: bool = False,
) -> Tensor:
    """Convolve x with weights of [O, I, *kernel] if channels are first, and otherwise of [O, *kernel, I].

    The number of groups is the number of x's channels divided by I.
    """
    return _in_two_or_three_axes(_convolve, x, weights, bias, strides, pads, dilations, channels_first)


def _in_two_or_three_axes(
    function: Callable[[Tensor, Tensor, Tensor | None, Shape, Pads, Shape, DataLayout], Tensor],
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Sequence[int] | None,
    pads: Sequence[Sequence[int]] | None,
    dilations: Sequence[int] | None,
    channels_first: bool,
) -> Tensor:
    """Fill in the defaults and call the function. Arm NN has no 1-D convolutions, so those get a height of 1."""
    layout = layout_of(x.rank, channels_first)
    require(weights.rank == x.rank, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    strides, pairs, dilations = geometry(x.rank - 2, strides, pads, dilations)
    if x.rank > 3:
        return function(x, weights, bias, strides, pairs, dilations, layout)
    height_axis = first_spatial_axis(channels_first)
    x = shaping.unsqueeze(x, [height_axis])
    weights = shaping.unsqueeze(weights, [height_axis])
    result = function(x, weights, bias, (1, *strides), ((0, 0), *pairs), (1, *dilations), layout)
    return shaping.squeeze(result, [height_axis])


def _convolve(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    axis = layout.channel_axis
    if bias is not None and not bias.has_value:
        return reduction.scale_channels(_convolve(x, weights, None, strides, pads, dilations, layout), axis, None, bias)
    groups = _group_count(x, weights, axis)
    biases = [] if bias is None else [bias.reshape([-1])]
    kind: type[layers.Convolution2d | layers.DepthwiseConvolution2d | layers.Convolution3d] = layers.Convolution2d
    if groups > 1 and weights.shape[axis] == 1 and x.rank == 4:
        kind = layers.DepthwiseConvolution2d
        weights = weights.move_axis(axis, 1).move_axis(0, -1)
    elif groups > 1:
        parts = [
            _convolve(*group, strides, pads, dilations, layout) for group in _groups(x, axis, weights, bias, groups)
        ]
        return shaping.concat(parts, axis)
    elif x.rank == 5:
        kind = layers.Convolution3d
        weights = weights.move_axis(axis, -1).move_axis(0, -1)
    return x.apply(kind(bias is not None, strides, pads, dilations, layout), weights, *biases)


def _group_count(x: Tensor, weights: Tensor, axis: int) -> int:
    groups, rest = divmod(x.shape[axis], max(weights.shape[axis], 1))
    fits = weights.size and groups and not rest and weights.shape[0] % groups == 0
    require(fits, f"weights of {list(weights.shape)} do not fit an input with {x.shape[axis]} channels")
    return groups


def _groups(
    x: Tensor, axis: int, weights: Tensor, bias: Tensor | None, count: int
) -> list[tuple[Tensor, Tensor, Tensor | None]]:
    biases = [None] * count if bias is None else shaping.split(bias.reshape([-1]), 0, count)
    return list(zip(shaping.split(x, axis, count), shaping.split(weights, 0, count), biases, strict=True))


def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    dilations: Sequence[int] | None = None,
    channels_first: bool = False,
) -> Tensor:
    """The transposed convolution of x, with weights and groups as for `convolve`; see `iohw_to_oihw`.

    Along each axis the output has `transposed_size` cells less the pads. A negative pad extends it.
    """
    return _in_two_or_three_axes(_convolve_transposed, x, weights, bias, strides, pads, dilations, channels_first)


def iohw_to_oihw(weights: Tensor, groups: int) -> Tensor:
    """Reorder ONNX's and Caffe's transposed-convolution weights, [I, O / groups, ...], to [O, I / groups, ...]."""
    if groups == 1:
        return weights.move_axis(0, 1)
    grouped = weights.reshape([groups, -1, *weights.shape[1:]]).move_axis(1, 2)
    return grouped.reshape([-1, *grouped.shape[2:]])


def dilate(x: Tensor, steps: Sequence[int]) -> Tensor:
    """Put step - 1 zeros between neighbours, on each axis."""
    for axis, step in enumerate(steps):
        if step > 1 and x.shape[axis] > 1:
            # Each element is followed by its zeros on a new axis, which is then merged in.
            pads = replace_at([(0, 0)] * (x.rank + 1), axis + 1, (0, step - 1))
            padded = shaping.pad(shaping.unsqueeze(x, [axis + 1]), pads)
            merged = padded.reshape(replace_at(x.shape, axis, x.shape[axis] * step))
            x = shaping.along(merged, axis, slice(1 - step))
    return x


def _convolve_transposed(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    groups = _group_count(x, weights, layout.channel_axis)
    suits_layer = x.rank == 4 and weights.has_value and (bias is None or bias.has_value)
    # Either way zeros are multiplied: between the groups' weights, or between the input's cells.
    if not suits_layer or groups > math.prod(strides):
        return _convolve_dilated_input(x, weights, bias, strides, pads, dilations, layout)
    crops, extensions = _signed_parts(pads)
    if groups > 1 or max(dilations) > 1 or any(map(any, extensions)):
        weights = _expand_with_zeros(weights, groups, dilations, extensions, layout)
    biases = [] if bias is None else [bias.reshape([-1])]
    return x.apply(layers.TransposeConvolution2d(bias is not None, strides, crops, layout=layout), weights, *biases)


def _signed_parts(pads: Sequence[tuple[int, int]]) -> tuple[Pads, Pads]:
    """The positive pads, and the sizes of the negative ones."""
    positive = tuple((max(before, 0), max(after, 0)) for before, after in pads)
    negative = tuple((max(-before, 0), max(-after, 0)) for before, after in pads)
    return positive, negative


def _expand_with_zeros(weights: Tensor, groups: int, dilations: Shape, extensions: Pads, layout: DataLayout) -> Tensor:
    """Ungrouped, undilated weights that compute the same, by taps of zero. Quantized weights stay quantized."""
    stored = weights.quantized_constant
    source = stored if stored and stored.info.quantization.axis in (None, 0) else weights
    outputs, kernel, inputs = layout.split(source.info)
    spans = [window_span(taps, dilation) for taps, dilation in zip(kernel, dilations, strict=True)]
    sizes = [span + sum(pair) for span, pair in zip(spans, extensions, strict=True)]
    places = [slice(at, at + span, gap) for (at, _), span, gap in zip(extensions, spans, dilations, strict=True)]
    shape = layout.join(outputs, sizes, inputs * groups)
    check_size(shape)

    def spread(dense: Array) -> Array:
        values = np.full(shape, source.info.quantization.offset, dense.dtype)
        for group, block in enumerate(np.split(dense, groups)):
            outputs = slice(group * len(block), (group + 1) * len(block))
            channels = slice(group * inputs, (group + 1) * inputs)
            values[layout.join(outputs, places, channels)] = block
        return values

    filled = weights.builder.rearranged(spread, source)
    return filled if source is weights else arithmetic.dequantize(filled)


def _convolve_dilated_input(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    """A transposed convolution is an ordinary one, with the kernel flipped, of the input dilated by the strides."""
    kernel = spatial_shape(weights, layout.channels_first)
    reaches = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations, strict=True)]
    margins, crops = _signed_parts([(reach - a, reach - b) for reach, (a, b) in zip(reaches, pads, strict=True)])
    flipped = shaping.flip(weights, [axis for axis in range(1, x.rank) if axis != layout.channel_axis])
    x = dilate(x, layout.join(1, strides, 1))
    whole = convolve(x, flipped, bias, pads=margins, dilations=dilations, channels_first=layout.channels_first)
    return shaping.pad(whole, layout.join((0, 0), [(-before, -after) for before, after in crops], (0, 0)))
