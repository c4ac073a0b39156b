"""Forward value-range analysis: what each tensor can hold, so that a fast form is used only where it is exact.

Results are cached on the layers, and dropped when something upstream changes. A kind without a rule here can give
anything that its output's type holds.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Network, OutputSlot, TensorInfo, analyses
from armconv.ir.graph.record import InputRange
from armconv.ir.layers import (
    ActivationFunction,
    BinaryOperation,
    MathOperation,
    ReduceOperation,
    ScatterNdFunction,
    UnaryOperation,
)
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.ordering import Listing
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import idioms, intervals
from armconv.ir.lowering.intervals import ANYTHING, ZERO, ValueRange
from armconv.ir.runtime import decode

_FLOAT_MAX = float(np.finfo(np.float32).max)
_GIVE_WHOLE = (UnaryOperation.Ceil, MathOperation.Round, MathOperation.Sign)
_KEEP_WHOLE_ACTIVATIONS = (
    ActivationFunction.Linear,
    ActivationFunction.ReLu,
    ActivationFunction.BoundedReLu,
    ActivationFunction.Abs,
    ActivationFunction.Square,
)


class _Inputs(Enum):
    ANY = auto()
    ORDINARY = auto()


def assume_ranges(network: Network, ranges: Mapping[str, InputRange]) -> None:
    """Record that these inputs lie in these ranges, and forget what was worked out without them."""
    network.record = dataclasses.replace(network.record, ranges={**network.record.ranges, **ranges})
    for layer in network:
        layer.analyses.clear()
        layer.backward_analyses.clear()


def value_range(tensor: OutputSlot) -> ValueRange:
    """What the tensor can hold, for any inputs within the network's recorded ranges. Proofs rest on this one."""
    return _analyse(tensor, _Inputs.ANY)


def ordinary_range(tensor: OutputSlot) -> ValueRange:
    """What the tensor can hold if the inputs are finite, and no sum or product overflows.

    An infinity or NaN in this range is the model's own doing: a constant, a pole, an exponential or a limited domain.
    """
    return _analyse(tensor, _Inputs.ORDINARY)


@np.errstate(all="ignore")
def unsaturated_range(layer: Layer) -> ValueRange:
    """What the layer's real results can be, whatever the network is fed, before its output's type limits them."""
    operands = [value_range(slot.source) for slot in layer.inputs]
    return _infer(layer, operands, _Inputs.ANY) or ANYTHING


def real_range(layer: Layer, operands: Sequence[ValueRange]) -> ValueRange | None:
    """The layer's results for operands in these ranges, before its type rounds or wraps them. None if unknown."""
    return _infer(layer, operands, _Inputs.ANY)


@np.errstate(all="ignore")
def _analyse(tensor: OutputSlot, inputs: _Inputs) -> ValueRange:
    def infer(layer: Layer) -> list[ValueRange]:
        operands = [slot.source.owner.analyses[inputs][slot.source.index] for slot in layer.inputs]
        return _output_ranges(layer, operands, inputs)

    return analyses.forward(tensor.owner, inputs, infer)[tensor.index]


def _output_ranges(layer: Layer, operands: Sequence[ValueRange], inputs: _Inputs) -> list[ValueRange]:
    is_constant = isinstance(layer.kind, layers.Constant)
    from_constant = is_constant or any(operand.has_constant_infinity for operand in operands)
    result = _infer(layer, operands, inputs)
    if result is None:
        is_ordinary = inputs is _Inputs.ORDINARY and all(operand.is_finite for operand in operands)
        result = ValueRange(-_FLOAT_MAX, _FLOAT_MAX, may_be_nan=False) if is_ordinary else ANYTHING
    stored = [_as_stored(result, info, inputs) for info in layer.output_infos]
    if from_constant and result.may_be_infinite:
        return [dataclasses.replace(each, has_constant_infinity=each.may_be_infinite) for each in stored]
    return stored


def _as_stored(real: ValueRange, info: TensorInfo, inputs: _Inputs) -> ValueRange:
    """The range once the values are rounded to the tensor's type."""
    if info.dtype.is_float:
        low = _rounded_bound(real.low, info.dtype, inputs)
        high = _rounded_bound(real.high, info.dtype, inputs)
        return ValueRange(low, high, real.may_be_nan, real.is_whole)
    everything = intervals.of_type(info)
    may_wrap = not real.is_finite or real.low < everything.low or real.high > everything.high
    if info.is_scaled or may_wrap:
        return everything
    return ValueRange(math.floor(real.low), math.ceil(real.high), may_be_nan=False, is_whole=True)


def _rounded_bound(bound: float, dtype: DataType, inputs: _Inputs) -> float:
    limits = np.finfo(dtype.numpy)
    if inputs is _Inputs.ORDINARY and math.isfinite(bound):
        bound = min(max(bound, float(limits.min)), float(limits.max))
    rounded = float(dtype.numpy.type(bound))
    # Backends may flush subnormal numbers to zero, so such a bound does not keep a divisor away from it.
    return 0.0 if abs(rounded) < limits.smallest_normal else rounded


def _infer(layer: Layer, operands: Sequence[ValueRange], inputs: _Inputs) -> ValueRange | None:
    """The range of the layer's real results, or None if there is no rule for it."""
    kind = layer.kind
    if operands and layer.outputs and layer.output.info.is_plain_integer and (whole := _of_integers(layer, operands)):
        return whole
    match kind:
        case layers.Input() if recorded := layer.network.record.ranges.get(layer.name):
            return ValueRange(recorded.low, recorded.high, may_be_nan=False)
        case layers.Constant():
            return intervals.of_values(decode(kind.value, kind.info))
        case layers.Cast() if layer.input_infos[0].is_scaled:
            limits = np.iinfo(layer.input_infos[0].dtype.numpy)
            return ValueRange(limits.min, limits.max, may_be_nan=False, is_whole=True)
        case layers.Cast() | layers.Dequantize() | layers.Gather() | layers.GatherNd() | layers.ReverseV2():
            return operands[0]
        case layers.Quantize():
            return operands[0]
        case layers.Reinterpret() if layer.output.info.same_encoding(layer.input_infos[0]):
            return operands[0]
        case layers.Concat() | layers.Stack():
            return intervals.union(*operands)
        case layers.Pad():
            return intervals.union(operands[0], intervals.of_values(np.array(kind.value)))
        case layers.SpaceToBatchNd():
            return intervals.union(operands[0], ZERO)
        case layers.SpaceToDepth() | layers.DepthToSpace() | layers.BatchToSpaceNd() | layers.ChannelShuffle():
            return operands[0]
        case layers.Tile() | layers.Splitter():
            return operands[0]
        case layers.ArgMinMax():
            return ValueRange(0, layer.input_infos[0].shape[kind.axis] - 1, may_be_nan=False, is_whole=True)
        case Listing():
            return ValueRange(0, layer.input_infos[-1].size, may_be_nan=False, is_whole=True)
        case layers.Select():
            return _of_select(layer, operands[1], operands[2])
        case layers.Floor():
            return intervals.image(np.floor, operands[0], is_whole=True)
        case layers.Activation():
            return _of_activation(kind, operands[0])
        case layers.ElementwiseUnary() | layers.MathFunction() if layer.output.info.dtype is not DataType.Boolean:
            return _of_unary(kind, operands[0])
        case layers.ElementwiseBinary():
            return _of_binary(layer, kind, operands[0], operands[1])
        case layers.Prelu():
            return intervals.image(kind.compute, *operands)
        case layers.Softmax():
            return _of_softmax(layer, kind, operands[0], inputs)
    if kind.copies_bytes:
        return operands[0]
    return _of_summation(layer, operands, inputs)


def _of_integers(layer: Layer, operands: Sequence[ValueRange]) -> ValueRange | None:
    """The rules that hold for integers only. They are never divided by zero."""
    a, b = operands[0], operands[-1]
    match layer.kind:
        case layers.Cast() if layer.input_infos[0].dtype.is_float:
            # No source defines what NaN is cast to.
            return dataclasses.replace(a, may_be_nan=False)
        case layers.Remainder(floored=True):
            return ValueRange(min(b.low + 1, 0), max(b.high - 1, 0), may_be_nan=False, is_whole=True)
        case layers.Remainder():
            largest = max(b.magnitude - 1, 0)
            return ValueRange(-min(max(-a.low, 0), largest), min(max(a.high, 0), largest), False, is_whole=True)
        case layers.ElementwiseBinary(BinaryOperation.Power):
            return intervals.product_of(a, b.high)
        case layers.ElementwiseBinary(BinaryOperation.Div | BinaryOperation.FloorDiv as operation):
            return intervals.whole_quotient(a, b, np.floor if operation is BinaryOperation.FloorDiv else np.trunc)
        case layers.Reduce(ReduceOperation.Prod):
            return intervals.product_of(a, layer.input_infos[0].size // layer.output.info.size)
        case layers.ScatterNd(ScatterNdFunction.Add | ScatterNdFunction.Sub as function, input_enabled=True):
            indices = layer.input_infos[1]
            term = b if function is ScatterNdFunction.Add else intervals.image(np.negative, b, is_whole=True)
            return intervals.add(a, intervals.sum_of(term, indices.size // indices.shape[-1]))
        case layers.ScatterNd(input_enabled=True):
            return intervals.union(a, b)
    return None


def _of_select(layer: Layer, a: ValueRange, b: ValueRange) -> ValueRange:
    condition, _, otherwise = (slot.source for slot in layer.inputs)
    if idioms.tested_for_nan(condition) is otherwise:
        b = dataclasses.replace(b, may_be_nan=False)
    return intervals.union(a, b)


def _of_activation(kind: layers.Activation, x: ValueRange) -> ValueRange:
    has_whole_parameters = intervals.of_values(np.array([kind.a, kind.b])).is_whole
    is_whole = x.is_whole and has_whole_parameters and kind.function in _KEEP_WHOLE_ACTIVATIONS
    return intervals.image(kind.compute, x, is_whole=is_whole)


def _of_unary(kind: layers.ElementwiseUnary | layers.MathFunction, x: ValueRange) -> ValueRange:
    operation = kind.operation
    if operation in (UnaryOperation.Sin, MathOperation.Cos):
        return ValueRange(-1, 1, may_be_nan=not x.is_finite)
    if operation is MathOperation.Tan:
        return ValueRange(may_be_nan=not x.is_finite)
    keeps_whole = operation in (UnaryOperation.Abs, UnaryOperation.Neg)
    return intervals.image(kind.compute, x, is_whole=operation in _GIVE_WHOLE or (keeps_whole and x.is_whole))


def _of_binary(layer: Layer, kind: layers.ElementwiseBinary, a: ValueRange, b: ValueRange) -> ValueRange:
    both_whole = a.is_whole and b.is_whole
    match kind.operation:
        case BinaryOperation.Mul if layer.inputs[0].source is layer.inputs[1].source:
            return intervals.image(np.square, a, is_whole=both_whole)
        case BinaryOperation.SqDiff:
            return intervals.image(np.square, intervals.image(np.subtract, a, b), is_whole=both_whole)
        case BinaryOperation.Sub if idioms.subtracts_own_maximum(layer):
            return dataclasses.replace(intervals.image(np.subtract, a, b, is_whole=both_whole), high=0)
        case BinaryOperation.Power if a.low < 0:
            return ValueRange(may_be_nan=a.may_be_nan or b.may_be_nan or not b.is_whole)
        case BinaryOperation.Power | BinaryOperation.Div:
            is_whole = False
        case BinaryOperation.FloorDiv:
            is_whole = True
        case _:
            is_whole = both_whole or idioms.is_excess_over_whole_floats(layer)
    result = intervals.image(kind.compute, a, b, is_whole=is_whole)
    count = idioms.normalized_count(layer)
    if count is None:
        return result
    # No element exceeds the root of the sum of all the squares.
    limit = math.sqrt(count)
    return ValueRange(max(result.low, -limit), min(result.high, limit), result.may_be_nan)


def _of_softmax(layer: Layer, kind: layers.Softmax, scores: ValueRange, inputs: _Inputs) -> ValueRange:
    may_be_nan = scores.may_be_nan or scores.high == math.inf or kind.beta <= 0
    if scores.low == -math.inf and not may_be_nan:
        may_be_nan = not _has_open_rows(layer.inputs[0].source, kind.axis, inputs)
    return ValueRange(0, 1, may_be_nan)


def _has_open_rows(scores: OutputSlot, axis: int, inputs: _Inputs) -> bool:
    """Whether a constant mask, such as a causal one, leaves a finite score in every row."""
    masking = idioms.constant_mask(scores)
    if masking is None:
        return False
    unmasked, is_open = masking
    # The producers of the scores are analysed already, so this goes no deeper.
    magnitude = _analyse(unmasked, inputs).magnitude
    stays_finite = magnitude < (idioms.MODERATE if inputs is _Inputs.ANY else math.inf)
    return stays_finite and bool(np.broadcast_to(is_open, scores.info.shape).any(axis).all())


def _of_summation(layer: Layer, operands: Sequence[ValueRange], inputs: _Inputs) -> ValueRange | None:
    """The rules for layers that reduce, pool, interpolate or multiply matrices."""

    def sum_of(term: ValueRange, count: int) -> ValueRange:
        # Partial sums that overflow in both directions give NaN.
        term = _as_stored(term, TensorInfo(()), inputs)
        partial = _as_stored(intervals.sum_of(term, max(count, 1)), TensorInfo(()), inputs)
        return intervals.sum_of(partial, 1)

    def mean_of(term: ValueRange, count: int) -> ValueRange:
        total = sum_of(term, count)
        bounds = term if total.is_finite else total
        return dataclasses.replace(bounds, is_whole=False)

    kind = layer.kind
    if not operands:
        return None
    x = operands[0]
    shape = layer.input_infos[0].shape
    match kind:
        case layers.Reduce(ReduceOperation.Max | ReduceOperation.Min):
            return x
        case layers.Reduce(ReduceOperation.Sum | ReduceOperation.Mean):
            count = math.prod(shape[axis] for axis in kind.reduced_axes(len(shape)))
            return sum_of(x, count) if kind.operation is ReduceOperation.Sum else mean_of(x, count)
        case layers.CumSum():
            return sum_of(x, shape[kind.axis])
        case Pooling() if kind.algorithm is layers.PoolingAlgorithm.Max:
            return intervals.union(x, ZERO)
        case Pooling():
            cells = intervals.union(x, ZERO) if any(map(any, kind.pads)) else x
            if kind.algorithm is layers.PoolingAlgorithm.Average:
                return mean_of(cells, math.prod(kind.size))
            return intervals.image(np.sqrt, mean_of(intervals.image(np.square, cells), math.prod(kind.size)))
        case layers.Resize() if kind.method is layers.ResizeMethod.NearestNeighbor:
            return x
        case layers.Resize() if x.is_finite:
            return mean_of(intervals.union(x, ZERO), 4)
        case layers.Standardize():
            count = math.prod(shape[axis] for axis in kind.axes)
            if kind.epsilon <= 0:
                return ANYTHING
            return ValueRange(-math.sqrt(count), math.sqrt(count), may_be_nan=not sum_of(x, 2 * count).is_finite)
        case layers.BatchMatMul(adjoint_x=False, adjoint_y=False):
            count = kind.multiply_accumulates(layer.input_infos, layer.output.info) // layer.output.info.size
            return sum_of(intervals.multiply(x, operands[1]), count)
        case Weighted():
            count = layer.input_infos[1].size // layer.output.info.shape[kind.output_channel_axis]
            total = sum_of(intervals.multiply(intervals.union(x, ZERO), operands[1]), count)
            return intervals.add(total, operands[2]) if len(operands) > 2 else total
    return None
