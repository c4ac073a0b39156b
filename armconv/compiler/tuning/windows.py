"""Forms of convolutions that gather the cells of their windows, where CpuAcc would copy each window by itself."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.compiler.tuning import convolutions
from armconv.compiler.tuning.choosing import Form, cheapest, choice, reshaped
from armconv.compiler.tuning.transposing import transposed_matrix
from armconv.ir import layers
from armconv.ir.graph import Array
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.shaping import ceil_div
from armconv.ir.rewrite import MatchContext, Replacement

# From this many channels on, CpuAcc reads the windows where they are.
_MANY_CHANNELS = 16
# How many neighbouring results can come from one wider window.
_RESULTS_PER_WINDOW = (1, 2, 4)
# A shorter line takes longer to gather than to copy with its window.
_LEAST_LINES = 32
# The windows are held twice, where CpuAcc holds them once.
_MAX_WINDOW_BYTES = 32 << 20
_OUTSIDE = -1


@choice(layers.Convolution2d, is_local=True)
def convolve_few_channels(context: MatchContext[layers.Convolution2d], costs: CostModel) -> Replacement:
    """Widen the pixels of a convolution of few channels, or gather its windows.

    CpuAcc spends more on each such pixel than on its products, as in a network's first layer.
    """
    if not convolutions.is_plain(context) or context.kind.dilations[1] > 1:
        return None
    return cheapest(context, costs, [*convolutions.widened_forms(context), *gathered_forms(context)])


def gathered_forms(context: MatchContext[layers.Convolution2d]) -> list[Form]:
    """The forms that make the windows by two Gathers and two Transposes, for a 1x1 convolution."""
    x, weights = context.inputs[:2]
    batch, height, width, outputs = context.info.shape
    if context.kind.dilations != (1, 1) or weights.shape[1:3] == (1, 1):
        return []
    window_bytes = batch * height * width * weights.info.nbytes // outputs
    if x.shape[3] >= _MANY_CHANNELS or batch * height < _LEAST_LINES or window_bytes > _MAX_WINDOW_BYTES:
        return []
    counts = [count for count in _RESULTS_PER_WINDOW if width % count == 0]
    return [functools.partial(_on_gathered_windows, context, count) for count in counts]


def _on_gathered_windows(context: MatchContext[layers.Convolution2d], count: int) -> Tensor:
    """The 1x1 convolution of windows that each give `count` neighbouring results."""
    kind = context.kind
    x, weights = context.inputs[:2]
    batch, height, width, outputs = context.info.shape
    stride = kind.strides[1]
    span = weights.shape[2] + (count - 1) * stride
    down = _window_cells(height, kind.strides[0], weights.shape[1], kind.pads[0][0], x.shape[1])
    across = _window_cells(width // count, count * stride, span, kind.pads[1][0], x.shape[2])
    windows = _windows(x, down, across).reshape([batch, height, width // count, -1])
    filters = convolutions.shifted_filters(weights, range(0, count * stride, stride), span)
    pointwise = layers.Convolution2d(kind.bias_enabled)
    bias = convolutions.repeated_bias(context, count)
    result = context.rebuild(windows, filters.reshape([count * outputs, 1, 1, -1]), *bias, kind=pointwise)
    return result.reshape(context.info.shape)


def _window_cells(windows: int, stride: int, taps: int, pad: int, size: int) -> Array:
    """Along one axis, the cell [windows, taps] that each tap reads."""
    cells = np.add.outer(np.arange(windows) * stride - pad, np.arange(taps))
    return np.where((cells >= 0) & (cells < size), cells, _OUTSIDE)


def _windows(x: Tensor, down: Array, across: Array) -> Tensor:
    """The windows of the pictures x, as a matrix with a row for each line of results.

    The first Gather picks the lines that the windows cover. Transposed, these have a row for each column of the
    picture, so the second Gather picks the columns in whole rows too.
    """
    batch, height, width, channels = x.shape
    is_planar = x.single_use_producer(layers.Transpose) == layers.Transpose((0, 2, 3, 1))
    planes = channels if is_planar else 1
    interleaved = channels // planes
    lines = reshaped(x.operands[0] if is_planar else x, [batch * planes * height, width * interleaved])

    picture, line, plane = np.arange(batch)[:, None, None, None], down[:, :, None], np.arange(planes)
    covered = _gather_rows(lines, np.where(line == _OUTSIDE, _OUTSIDE, (picture * planes + plane) * height + line))
    columns = transposed_matrix(covered, batch * len(down))

    tap, column, channel = np.arange(down.shape[1])[:, None, None], across[:, None, :, None], np.arange(channels)
    places = ((tap * planes + channel // interleaved) * width + column) * interleaved + channel % interleaved
    cells = _gather_rows(columns, np.where(column == _OUTSIDE, _OUTSIDE, places))
    return transposed_matrix(cells, cells.shape[0])


@choice(layers.Convolution2d, is_local=True)
def gather_dilated_cells(context: MatchContext[layers.Convolution2d], costs: CostModel) -> Replacement:
    """Replace a dilated convolution by an undilated one of small pictures, each of the cells that share windows.

    The Compute Library has its quick methods only for undilated windows.
    """
    kind = context.kind
    x, weights, *bias = context.inputs
    if not convolutions.is_plain(context) or kind.strides != (1, 1) or min(kind.dilations) == 1:
        return None
    batch, height, width, channels = x.shape
    down, across = (
        _phases(x.shape[axis], context.info.shape[axis], weights.shape[axis], dilation, pads[0])
        for axis, dilation, pads in zip((1, 2), kind.dilations, kind.pads, strict=True)
    )

    def on_small_pictures() -> Tensor:
        picture = np.arange(batch).reshape(-1, 1, 1, 1, 1)
        line, column = down.cells[:, None, :, None], across.cells[:, None, :]
        pixels = np.where(
            (line == _OUTSIDE) | (column == _OUTSIDE), _OUTSIDE, (picture * height + line) * width + column
        )
        small = _gather_rows(reshaped(x, [-1, channels]), pixels).reshape([-1, *pixels.shape[-2:], channels])
        undilated = layers.Convolution2d(kind.bias_enabled, pads=(down.pads, across.pads))
        results = context.rebuild(small, weights, *bias, kind=undilated)

        places = np.arange(results.size // results.shape[3]).reshape(batch, *kind.dilations, *results.shape[1:3])
        in_order = places.transpose(0, 3, 1, 4, 2).reshape(batch, kind.dilations[0] * results.shape[1], -1)
        wanted = in_order[:, : context.info.shape[1], : context.info.shape[2]]
        return _gather_rows(results.reshape([-1, results.shape[3]]), wanted).reshape(context.info.shape)

    return cheapest(context, costs, [on_small_pictures])


class _Phases(NamedTuple):
    """One axis of the small pictures: the cells [dilation, length] that each has, and the convolution's pads there."""

    cells: Array
    pads: tuple[int, int]


def _phases(size: int, results: int, taps: int, dilation: int, pad: int) -> _Phases:
    before, offset = divmod(pad, dilation)
    length = ceil_div(offset + size, dilation)
    after = ceil_div(results, dilation) + taps - 1 - before - length
    return _Phases(_window_cells(length, dilation, dilation, offset, size).T, (before, max(after, 0)))


def _gather_rows(matrix: Tensor, rows: Array) -> Tensor:
    """These rows of the matrix, with zeros for those that lie outside."""
    count, length = matrix.shape
    if (rows == _OUTSIDE).any():
        # As one long row, since a Pad spends 300 instructions on each.
        matrix = shaping.pad(reshaped(matrix, [-1]), [(0, length)]).reshape([count + 1, length])
    indices = np.where(rows == _OUTSIDE, count, rows).astype(np.int32).ravel()
    return matrix.apply(layers.Gather(0), matrix.builder.constant(indices))
