"""Convolutions over one to three spatial axes, with groups."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import Shape
from armconv.kernels import Pads
from armconv.layers import DataLayout
from armconv.layers.rules import replace_at
from armconv.lowering import arithmetic, reduction, shaping
from armconv.lowering.tensor import Tensor, check_size


def spatial_shape(x: Tensor, channels_first: bool) -> Shape:
    return x.shape[2:] if channels_first else x.shape[1:-1]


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
        needed = max(0, (-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size)
        before = (needed + extra_first) // 2
        pads.append((int(before), int(needed - before)))
    return tuple(pads)


def geometry(
    count: int, strides: Sequence[int] | None, pads: Sequence[Sequence[int]] | None, dilations: Sequence[int] | None
) -> tuple[Shape, Pads, Shape]:
    """Strides, pads and dilations as tuples for this many spatial axes, with their defaults."""
    steps, gaps = (tuple(map(int, values or [1] * count)) for values in (strides, dilations))
    pairs = tuple((int(before), int(after)) for before, after in pads or [(0, 0)] * count)
    require(len(steps) == len(pairs) == len(gaps) == count, f"its strides, pads or dilations do not fit {count} axes")
    require(min(*steps, *gaps) > 0, "its strides and dilations must be positive")
    return steps, pairs, gaps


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
    """Weights are [O, I, *kernel] with channels first, otherwise [O, *kernel, I]. There are channels / I groups."""
    layout = layout_of(x.rank, channels_first)
    require(weights.rank == x.rank, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    steps, pairs, gaps = geometry(x.rank - 2, strides, pads, dilations)
    if x.rank == 3:
        row = 1 + channels_first
        x, weights = shaping.unsqueeze(x, [row]), shaping.unsqueeze(weights, [row])
        return shaping.squeeze(_convolve(x, weights, bias, (1, *steps), ((0, 0), *pairs), (1, *gaps), layout), [row])
    return _convolve(x, weights, bias, steps, pairs, gaps, layout)


def _convolve(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    axis = layout.channel_axis
    if bias is not None and not bias.is_constant:
        return reduction.scale_channels(_convolve(x, weights, None, strides, pads, dilations, layout), axis, None, bias)
    groups = _group_count(x, weights, axis)
    biases = [] if bias is None else [bias.reshape([-1])]
    kind: type[layers.Convolution2d | layers.DepthwiseConvolution2d | layers.Convolution3d] = layers.Convolution2d
    if groups > 1 and weights.shape[axis] == 1 and x.rank == 4:
        kind, weights = layers.DepthwiseConvolution2d, weights.move_axis(axis, 1).move_axis(0, -1)
    elif groups > 1:
        parts = [
            _convolve(*group, strides, pads, dilations, layout) for group in _groups(x, axis, weights, bias, groups)
        ]
        return shaping.concat(parts, axis)
    elif x.rank == 5:
        kind, weights = layers.Convolution3d, weights.move_axis(axis, -1).move_axis(0, -1)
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
    """Weights and groups as for `convolve`; see `iohw_to_oihw`.

    The output has (size - 1) * stride + (kernel - 1) * dilation + 1 - pads cells. A negative pad extends it.
    """
    layout = layout_of(x.rank, channels_first)
    require(weights.rank == x.rank, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    steps, pairs, gaps = geometry(x.rank - 2, strides, pads, dilations)
    first = 1 + channels_first
    if x.rank == 3:
        x, weights = shaping.unsqueeze(x, [first]), shaping.unsqueeze(weights, [first])
        lifted = _convolve_transposed(x, weights, bias, (1, *steps), ((0, 0), *pairs), (1, *gaps), layout)
        return shaping.squeeze(lifted, [first])
    return _convolve_transposed(x, weights, bias, steps, pairs, gaps, layout)


def iohw_to_oihw(weights: Tensor, groups: int) -> Tensor:
    """From the [I, O / groups, *kernel] of ONNX's and Caffe's transposed convolutions to [O, I / groups, *kernel]."""
    if groups == 1:
        return weights.move_axis(0, 1)
    grouped = weights.reshape([groups, -1, *weights.shape[1:]]).move_axis(1, 2)
    return grouped.reshape([-1, *grouped.shape[2:]])


def dilate(x: Tensor, steps: Sequence[int]) -> Tensor:
    """Put step - 1 zeros between neighbours, on each axis."""
    for axis, step in enumerate(steps):
        if step > 1 and (size := x.shape[axis]) > 1:
            cells = shaping.pad(
                shaping.unsqueeze(x, [axis + 1]), replace_at([(0, 0)] * (x.rank + 1), axis + 1, (0, step - 1))
            )
            x = shaping.along(cells.reshape(replace_at(x.shape, axis, size * step)), axis, slice(1 - step))
    return x


def _convolve_transposed(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    groups = _group_count(x, weights, layout.channel_axis)
    embeddable = x.rank == 4 and weights.is_constant and (bias is None or bias.is_constant)
    # Either way zeros are multiplied: between the groups' weights, or between the input's cells.
    if not embeddable or groups > math.prod(strides):
        return _convolve_spread_input(x, weights, bias, strides, pads, dilations, layout)
    crops, extensions = _signed_parts(pads)
    if groups > 1 or max(dilations) > 1 or any(map(any, extensions)):
        weights = _among_zeros(weights, groups, dilations, extensions, layout)
    biases = [] if bias is None else [bias.reshape([-1])]
    return x.apply(layers.TransposeConvolution2d(bias is not None, strides, crops, layout=layout), weights, *biases)


def _signed_parts(pads: Sequence[tuple[int, int]]) -> tuple[Pads, Pads]:
    """The positive pads, and the sizes of the negative ones."""
    return tuple((max(a, 0), max(b, 0)) for a, b in pads), tuple((max(-a, 0), max(-b, 0)) for a, b in pads)


def _among_zeros(weights: Tensor, groups: int, dilations: Shape, extensions: Pads, layout: DataLayout) -> Tensor:
    """Taps of zero stand in for groups, for dilation, and for cells that no input reaches. Quantized stays so."""
    stored = weights.quantized_constant
    source = stored if stored and stored.info.quantization.axis in (None, 0) else weights
    outputs, kernel, inputs = layout.split(source.info)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
    sizes = [span + sum(pair) for span, pair in zip(spans, extensions, strict=True)]
    places = [slice(at, at + span, gap) for (at, _), span, gap in zip(extensions, spans, dilations, strict=True)]
    shape = layout.join(outputs, sizes, inputs * groups)
    check_size(shape)
    values = np.full(shape, source.info.quantization.offset, source.dtype.numpy)
    for group, block in enumerate(np.split(source.value, groups)):
        rows, columns = (slice(group * count, (group + 1) * count) for count in (len(block), inputs))
        values[layout.join(rows, places, columns)] = block
    filled = weights.builder.constant(values, source.info.with_shape(shape))
    return filled if source is weights else arithmetic.dequantize(filled)


def _convolve_spread_input(
    x: Tensor, weights: Tensor, bias: Tensor | None, strides: Shape, pads: Pads, dilations: Shape, layout: DataLayout
) -> Tensor:
    """A transposed convolution is an ordinary one, with the kernel flipped, of the input spread out by the strides."""
    kernel = spatial_shape(weights, layout.channels_first)
    reaches = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations, strict=True)]
    margins, crops = _signed_parts([(reach - a, reach - b) for reach, (a, b) in zip(reaches, pads, strict=True)])
    flipped = shaping.flip(weights, [axis for axis in range(1, x.rank) if axis != layout.channel_axis])
    x = dilate(x, layout.join(1, strides, 1))
    whole = convolve(x, flipped, bias, pads=margins, dilations=dilations, channels_first=layout.channels_first)
    return shaping.pad(whole, layout.join((0, 0), [(-before, -after) for before, after in crops], (0, 0)))
