"""Other forms of convolutions. Each multiplies some zeros, for a shape that the Compute Library is quick on."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.compiler.tuning.choosing import Form, cheapest, choice, reshaped
from armconv.ir import layers
from armconv.ir.graph import Array, Quantization
from armconv.ir.kernels.padding import pad
from armconv.ir.layers.convolution import Convolution
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.folding import varies_by_input
from armconv.ir.lowering.shaping import ceil_div
from armconv.ir.rewrite import MatchContext, Replacement

_PIXELS_JOINED = (2, 3, 4, 5, 6, 7, 8)
# With this many channels in and out, a product already fills its vectors.
_MANY_CHANNELS = 32
# Wider pixels than this on both sides only add products with zeros.
_MAX_JOINED_CHANNELS = 64
_MAX_WEIGHTS = 1 << 22


def is_plain(context: MatchContext[Convolution]) -> bool:
    """Whether it is NHWC, with constant weights and bias."""
    return not context.kind.layout.channels_first and _has_constant_weights(context)


def _has_constant_weights(context: MatchContext[Any]) -> bool:
    return all(x.layer.is_constant for x in context.inputs[1:])


def _repeated(parameter: Tensor, repeats: int, move: Callable[[Array], Array]) -> Tensor:
    """The weights or the bias that `move` makes for `repeats` times the output channels, with their scales repeated."""
    quantization = parameter.info.quantization
    if parameter.info.is_per_axis:
        quantization = Quantization(quantization.scales * repeats, axis=0)
    encoding = parameter.info.with_type(parameter.dtype, quantization)
    return parameter.builder.rearranged(move, parameter, encoding=encoding)


def repeated_bias(context: MatchContext[Convolution], repeats: int) -> list[Tensor]:
    """The bias, if there is one, for `repeats` times the output channels."""
    return [_repeated(bias, repeats, lambda values: np.tile(values, repeats)) for bias in context.inputs[2:]]


def shifted_filters(weights: Tensor, starts: range, width: int) -> Tensor:
    """For each start, a copy of the filters that begins there in a window of this width, among zeros."""
    spare = width - weights.shape[2]
    zero = weights.info.quantization.offset

    def shifted(values: Array) -> Array:
        return np.concatenate([pad(values, [(0, 0), (0, 0), (start, spare - start), (0, 0)], zero) for start in starts])

    return _repeated(weights, len(starts), shifted)


@choice(layers.TransposeConvolution2d)
def convolve_by_phases(context: MatchContext[layers.TransposeConvolution2d], costs: CostModel) -> Replacement:
    """Replace a transposed convolution by an ordinary one with channels for each phase of the strides, interleaved.

    The Compute Library would put zeros between the input's cells, and multiply them all.
    """
    if not is_plain(context) or context.inputs[1].size * math.prod(context.kind.strides) > 16 * _MAX_WEIGHTS:
        return None
    return cheapest(context, costs, [functools.partial(_by_phases, context, shifted) for shifted in (False, True)])


def _by_phases(context: MatchContext[layers.TransposeConvolution2d], shifted: bool) -> Tensor:
    """The ordinary convolution and the interleaving that replace a transposed one.

    If `shifted`, taps of zero in front make the crop whole cells. Otherwise a Slice crops the rest.
    """
    x, weights = context.inputs[:2]
    strides = context.kind.strides
    zero_taps = []
    pads = []
    crops = []
    for axis, (stride, (crop, _)) in enumerate(zip(strides, context.kind.pads, strict=True), 1):
        shift = -crop % stride if shifted else 0
        taps = ceil_div(weights.shape[axis] + shift, stride)
        zero_taps.append((shift, taps * stride - weights.shape[axis] - shift))
        first_cell, offset = divmod(crop + shift, stride)
        end_cell = ceil_div(crop + shift + context.info.shape[axis], stride)
        before, after = taps - 1 - first_cell, end_cell - x.shape[axis]
        pads.append((max(before, 0), max(after, 0)))
        start = offset + max(-before, 0) * stride
        crops.append(slice(start, start + context.info.shape[axis]))
    phases = math.prod(strides)

    def by_phase(values: Array) -> Array:
        whole = pad(values, [(0, 0), *zero_taps, (0, 0)], weights.info.quantization.offset)
        outputs, height, width, channels = whole.shape
        split = whole.reshape(outputs, height // strides[0], strides[0], width // strides[1], strides[1], channels)
        flipped = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
        return flipped.reshape(phases * outputs, *flipped.shape[3:])

    filters = _repeated(weights, phases, by_phase)
    kind = layers.Convolution2d(context.kind.bias_enabled, pads=tuple(pads))
    cells = context.rebuild(x, filters, *repeated_bias(context, phases), kind=kind)
    return shaping.index(_interleaved(cells, strides), slice(None), *crops)


def _interleaved(cells: Tensor, strides: tuple[int, ...]) -> Tensor:
    batch, height, width, _ = cells.shape
    if strides[0] == strides[1] > 1:
        return cells.apply(layers.DepthToSpace(strides[0]))
    if strides[0] > 1:
        cells = cells.reshape([batch * height, width, strides[0], -1]).transpose([0, 2, 1, 3])
    return cells.reshape([batch, height * strides[0], width * strides[1], -1])


def widened_forms(context: MatchContext[layers.Convolution2d]) -> list[Form]:
    """The forms that take several neighbouring pixels of few channels for one of many."""
    x, weights = context.inputs[:2]
    stride = context.kind.strides[1]
    width = context.info.shape[2]
    if max(x.shape[3], weights.shape[0]) > _MANY_CHANNELS or x.shape[2] // stride < width:
        return []
    counts = [count for count in _PIXELS_JOINED if x.shape[2] % (count * stride) == 0 and width % count == 0]
    most = _MAX_JOINED_CHANNELS // min(x.shape[3], weights.shape[0])
    return [functools.partial(_widened, context, count) for count in counts if count <= most]


def _widened(context: MatchContext[layers.Convolution2d], count: int) -> Tensor:
    """The convolution on wide pixels, each of which gives `count` outputs from `count` times the stride of inputs."""
    kind = context.kind
    x, weights = context.inputs[:2]
    stride = kind.strides[1]
    joined = count * stride
    before = ceil_div(kind.pads[1][0], joined)
    first = before * joined - kind.pads[1][0]
    taps = ceil_div(first + (count - 1) * stride + weights.shape[2], joined)
    shifted = shifted_filters(weights, range(first, first + joined, stride), taps * joined)
    filters = shifted.reshape([*shifted.shape[:2], taps, -1])
    pixels = reshaped(x, [*x.shape[:2], -1, joined * x.shape[3]])
    width = context.info.shape[2] // count
    after = width + taps - 1 - before - pixels.shape[2]
    wide = dataclasses.replace(kind, strides=(kind.strides[0], 1), pads=(kind.pads[0], (before, max(after, 0))))
    result = context.rebuild(pixels, filters, *repeated_bias(context, count), kind=wide)
    return shaping.along(result, 2, slice(width)).reshape(context.info.shape)


@choice(layers.Convolution2d)
def fold_dilation_into_height(context: MatchContext[layers.Convolution2d], costs: CostModel) -> Replacement:
    """Lay a sequence out in lines as long as the dilation, so that an undilated window down the columns does the same.

    The Compute Library has its quick methods only for undilated windows.
    """
    kind = context.kind
    x, weights, *bias = context.inputs
    dilation = kind.dilations[1]
    if not is_plain(context) or dilation == 1 or kind.strides[1] > 1:
        return None
    if (x.shape[1], weights.shape[1], context.info.shape[1]) != (1, 1, 1):
        return None
    batch, _, length, channels = x.shape
    lines_before, cells_before = divmod(kind.pads[1][0], dilation)
    lines = ceil_div(cells_before + length, dilation)
    lines_after = ceil_div(context.info.shape[2], dilation) + weights.shape[2] - 1 - lines_before - lines

    def down_columns() -> Tensor:
        cells_after = lines * dilation - cells_before - length
        padded = shaping.pad(reshaped(x, [batch, -1]), [(0, 0), (cells_before * channels, cells_after * channels)])
        image = reshaped(padded, [batch, lines, dilation, channels])
        undilated = layers.Convolution2d(kind.bias_enabled, pads=((lines_before, max(lines_after, 0)), (0, 0)))
        result = context.rebuild(image, weights.transpose([0, 2, 1, 3]), *bias, kind=undilated)
        kept = shaping.along(result.reshape([batch, -1]), 1, slice(context.info.size // batch))
        return reshaped(kept, context.info.shape)

    return cheapest(context, costs, [down_columns])


@choice(layers.Convolution2d)
def single_channel_as_depthwise(context: MatchContext[layers.Convolution2d], costs: CostModel) -> Replacement:
    """Replace a convolution of one channel by a depthwise one with a multiplier, which is one launch."""
    x, weights, *bias = context.inputs
    if not is_plain(context) or x.shape[3] != 1:
        return None
    kind = layers.DepthwiseConvolution2d(
        **{field.name: getattr(context.kind, field.name) for field in dataclasses.fields(context.kind)}
    )
    return cheapest(context, costs, [lambda: context.rebuild(x, weights.transpose([3, 1, 2, 0]), *bias, kind=kind)])


@choice(layers.Concat)
def join_groups(context: MatchContext[layers.Concat], costs: CostModel) -> Replacement:
    """Replace the convolutions of a grouped one, between their Slices and their Concat, by one with zeros in it."""
    groups = context.inputs
    kind = groups[0].single_use_producer(layers.Convolution2d)
    if kind is None or kind.layout.channels_first or context.kind.axis != 3 or not context.info.dtype.is_float:
        return None
    if any(group.single_use_producer(layers.Convolution2d) != kind for group in groups):
        return None
    slices = [group.operands[0] for group in groups]
    starts = [slicing.begin[3] for each in slices if (slicing := each.single_use_producer(layers.Slice))]
    if len(starts) < len(slices):
        return None
    x = slices[0].operands[0]
    kernels = {group.operands[1].shape[1:3] for group in groups}
    is_of_channels = all(each.operands[0].slot is x.slot and each.shape[:3] == x.shape[:3] for each in slices)
    are_constant = all(tensor.layer.is_constant for group in groups for tensor in group.operands[1:])
    shape = (context.info.shape[3], *kernels.pop(), x.shape[3])
    if kernels or not is_of_channels or not are_constant or math.prod(shape) > _MAX_WEIGHTS:
        return None

    def among_zeros(*blocks: Array) -> Array:
        margins = [(start, shape[3] - start - block.shape[3]) for start, block in zip(starts, blocks, strict=True)]
        return np.concatenate([pad(block, [*[(0, 0)] * 3, each]) for block, each in zip(blocks, margins, strict=True)])

    def joined() -> Tensor:
        filters = x.builder.rearranged(among_zeros, *(group.operands[1] for group in groups))
        biases = [np.concatenate([group.operands[2].value for group in groups])] if kind.bias_enabled else []
        return x.apply(kind, filters, *map(x.constant_like, biases))

    return cheapest(context, costs, [joined])


@choice(layers.FullyConnected)
def convolve_over_heads(context: MatchContext[layers.FullyConnected], costs: CostModel) -> Replacement:
    """Replace joining attention's heads and projecting them by one convolution, whose window spans the heads."""
    x, weights, *bias = context.inputs
    if (
        not x.single_use_producer(layers.Reshape)
        or not context.info.dtype.is_float
        or not _has_constant_weights(context)
    ):
        return None
    (joined,) = x.operands
    if joined.single_use_producer(layers.Transpose) != layers.Transpose((0, 2, 1, 3)):
        return None
    (heads,) = joined.operands
    _, count, _, width = heads.shape
    if x.shape[-1] != count * width or varies_by_input(weights.kind, context.kind.weights_output_axis):
        return None

    def convolved() -> Tensor:
        filters = weights.move_axis(context.kind.weights_output_axis, 0).reshape([-1, count, 1, width])
        return heads.apply(layers.Convolution2d(context.kind.bias_enabled), filters, *bias).reshape(context.info.shape)

    return cheapest(context, costs, [convolved], at_most=1)
