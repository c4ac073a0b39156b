"""StableHLO's reduction of sliding windows, which exporters write for pooling and for running sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import tflite

from armconv.base.errors import ConversionError, require
from armconv.base.frozen import frozen
from armconv.ir.layers import PoolingAlgorithm, ReduceOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, pooling, reduction, shaping
from armconv.ir.lowering.pooling import Windows
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite import regions
from armconv.parsers.tflite.op import Reading, TfliteOp, operator
from armconv.parsers.tflite.operators.shaping import pad_with
from armconv.parsers.tflite.storage import vector

# A longer window is gathered and reduced, in place of a slice for each tap.
_MAX_SLICES = 8
_FUNCTIONS = {
    tflite.ReduceWindowFunction.ADD: ReduceOperation.Sum,
    tflite.ReduceWindowFunction.MUL: ReduceOperation.Prod,
    tflite.ReduceWindowFunction.MINIMUM: ReduceOperation.Min,
    tflite.ReduceWindowFunction.MAXIMUM: ReduceOperation.Max,
    tflite.ReduceWindowFunction.ALL: ReduceOperation.Min,
    tflite.ReduceWindowFunction.ANY: ReduceOperation.Max,
}
_COMBINERS = {
    ReduceOperation.Sum: Tensor.__add__,
    ReduceOperation.Prod: Tensor.__mul__,
    ReduceOperation.Max: arithmetic.maximum,
    ReduceOperation.Min: arithmetic.minimum,
}
_IDENTITIES = {
    ReduceOperation.Sum: 0.0,
    ReduceOperation.Prod: 1.0,
    ReduceOperation.Max: -math.inf,
    ReduceOperation.Min: math.inf,
}


@frozen
class _Geometry:
    """For each axis, the window, and how the input is first spaced out and padded. A negative pad crops."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    spacings: Sequence[int]
    pads: Sequence[Sequence[int]]

    def check(self, rank: int) -> None:
        """Refuse lists that do not fit a tensor of this rank."""
        for numbers in (self.sizes, self.strides, self.dilations, self.spacings):
            fits = len(numbers) == rank and min(numbers, default=0) > 0
            require(fits, f"its window needs a positive number for each of {rank} axes, not {list(numbers)}")
        require(len(self.pads) == rank, f"it has {len(self.pads)} pairs of pads for {rank} axes")


@operator("STABLEHLO_REDUCE_WINDOW", reading=Reading.COPIED)
def stablehlo_reduce_window(op: TfliteOp) -> Tensor:
    """Combine an initial value with the elements of each window. That value also fills the padding."""
    options = op.options(tflite.StablehloReduceWindowOptions)
    ones = [1] * op.stored(0).rank
    geometry = _Geometry(
        sizes=vector(options.WindowDimensionsAsNumpy()).tolist(),
        strides=vector(options.WindowStridesAsNumpy()).tolist() or ones,
        dilations=vector(options.WindowDilationsAsNumpy()).tolist() or ones,
        spacings=vector(options.BaseDilationsAsNumpy()).tolist() or ones,
        pads=vector(options.PaddingAsNumpy()).reshape(-1, 2).tolist() or [[0, 0]] * len(ones),
    )
    operation = regions.operation_of(op, options.BodySubgraphIndex())
    if operation is None:
        raise ConversionError("its body has no operator")
    return _reduce(op, operation, geometry)


@operator("REDUCE_WINDOW", reading=Reading.COPIED)
def reduce_window(op: TfliteOp) -> Tensor:
    """The first version of STABLEHLO_REDUCE_WINDOW: no padding, and the window as inputs."""
    function = op.options(tflite.ReduceWindowOptions).ReduceFunction()
    require(function in _FUNCTIONS, f"its function {function} is unknown")
    is_logical = function in (tflite.ReduceWindowFunction.ALL, tflite.ReduceWindowFunction.ANY)
    require(not is_logical or op.input_record(0).type == "BOOL", "ALL and ANY are only supported for Booleans")
    rank = op.stored(0).rank
    return _reduce(op, _FUNCTIONS[function], _Geometry(op.ints(2), op.ints(3), op.ints(4), [1] * rank, [(0, 0)] * rank))


def _reduce(op: TfliteOp, operation: ReduceOperation, geometry: _Geometry) -> Tensor:
    geometry.check(op.stored(0).rank)
    x = regions.operand(op, 0, operation)
    initial = regions.operand(op, 1, operation).reshape([])
    is_extreme = operation in (ReduceOperation.Max, ReduceOperation.Min)
    is_identity = initial.is_filled_with(_IDENTITIES[operation])
    pads = geometry.pads
    # Padding counts for nothing if its value is the identity, or in an extreme, where that value takes part anyway.
    may_skip_padding = x.dtype.is_float and (is_identity or is_extreme) and max(geometry.spacings) == 1
    pads_are_narrow = all(0 <= pad < size for pair, size in zip(pads, geometry.sizes, strict=True) for pad in pair)
    if not (may_skip_padding and pads_are_narrow and max(geometry.dilations) == 1):
        x = pad_with(x, initial, pads, geometry.spacings)
        pads = [(0, 0)] * x.rank
    windows = pooling.windows(x.shape, geometry.sizes, geometry.strides, pads, geometry.dilations)
    x = _reduce_axes(x, operation, windows)
    is_covered = is_identity or (is_extreme and _is_type_limit(op, operation))
    return regions.result(op, x if is_covered else _COMBINERS[operation](x, initial), operation)


def _is_type_limit(op: TfliteOp, operation: ReduceOperation) -> bool:
    """Whether the initial value of an extreme of integers is the one that never wins."""
    initial = op.stored(1)
    if not initial.has_value or initial.dtype.numpy.kind not in "iu":
        return False
    limits = np.iinfo(op.stored(0).dtype.numpy)
    return initial.item() <= limits.min if operation is ReduceOperation.Max else initial.item() >= limits.max


def _reduce_axes(x: Tensor, operation: ReduceOperation, windows: Sequence[Windows]) -> Tensor:
    """Reduce the windows an axis at a time, or two neighbouring ones where a pooling layer can."""
    pending = [axis for axis, along in enumerate(windows) if along.taps > 1 or along.stride > 1]
    poolable = [axis for axis in pending if _can_pool(x, operation, windows[axis])]
    while pending:
        axis = pending.pop(0)
        if axis not in poolable:
            x = _reduce_axis(x, operation, axis, windows[axis])
            continue
        last = pending.pop(0) if axis + 1 in poolable else axis
        x = _pool(x, operation, axis, windows[axis : last + 1])
    return x


def _is_running(along: Windows) -> bool:
    """Whether the windows are the prefixes of the axis, or its suffixes."""
    is_whole = along.taps == along.length > 1 and along.stride == along.dilation == 1
    return is_whole and sorted(along.pads) == [0, along.length - 1]


def _can_pool(x: Tensor, operation: ReduceOperation, along: Windows) -> bool:
    is_plain = along.dilation == 1 and not _is_running(along)
    return x.dtype.is_float and operation is not ReduceOperation.Prod and is_plain


def _pool(x: Tensor, operation: ReduceOperation, first: int, windows: Sequence[Windows]) -> Tensor:
    """Pool over one axis, or two, from `first` on."""
    before = x.shape[:first]
    after = x.shape[first + len(windows) :]
    lengths = [along.length for along in windows]
    # Pooling layers work on many channels at once, so without any after the windows, those before them serve.
    channels_first = bool(before) and not after
    if channels_first:
        image = x.reshape([math.prod(before[:-1]), before[-1], *lengths])
    else:
        image = x.reshape([math.prod(before), *lengths, math.prod(after)])
    if operation is ReduceOperation.Sum:
        average = pooling.pool_windows(image, PoolingAlgorithm.Average, windows, True, channels_first)
        pooled = arithmetic.linear(average, math.prod(along.taps for along in windows))
    else:
        sign = 1 if operation is ReduceOperation.Max else -1
        largest = pooling.pool_windows(
            arithmetic.linear(image, sign), PoolingAlgorithm.Max, windows, False, channels_first
        )
        pooled = arithmetic.linear(largest, sign)
    return pooled.reshape([*before, *(along.count for along in windows), *after])


def _reduce_axis(x: Tensor, operation: ReduceOperation, axis: int, along: Windows) -> Tensor:
    """Reduce the windows of one axis, without a pooling layer."""
    identity = _IDENTITIES[operation]
    if _is_running(along):
        reverse = not along.before
        if operation is ReduceOperation.Sum:
            return reduction.cumsum(x, axis, reverse=reverse)
        return reduction.scan(x, axis, _COMBINERS[operation], identity, reverse=reverse)
    if any(along.pads):
        x = shaping.pad(x, replace_at([(0, 0)] * x.rank, axis, along.pads), identity)
    if along.taps <= _MAX_SLICES:
        return functools.reduce(_COMBINERS[operation], along.slices(x, axis))
    check_size([along.count, along.taps], 8)
    taps = np.add.outer(np.arange(along.count) * along.stride, np.arange(along.taps) * along.dilation)
    return reduction.reduce(indexing.gather(x, x.builder.constant(taps), axis), operation, [axis + 1])
