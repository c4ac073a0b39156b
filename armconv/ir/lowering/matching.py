"""Tells what a tensor is made of. Each function returns None, or False, for a tensor that is made otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, Kind, Layer, OutputSlot, Shape
from armconv.ir.layers import ActivationFunction, BinaryOperation, ReduceOperation, UnaryOperation
from armconv.ir.layers.slicing import Slicing
from armconv.ir.runtime import decode

_ONE = np.ones((), np.float32)
_ZERO = np.zeros((), np.float32)
# The reciprocal of a smaller divisor comes near float32's overflow.
MIN_DIVISOR = 1e-30
_PERMUTING = (
    layers.Reshape,
    layers.Transpose,
    layers.Permute,
    layers.ChannelShuffle,
    layers.SpaceToDepth,
    layers.DepthToSpace,
)
_MOVING = (*_PERMUTING, Slicing, layers.Concat, layers.Stack, layers.Tile, layers.Gather)


def operands(layer: Layer) -> list[OutputSlot]:
    """The tensors that the layer reads."""
    return [slot.source for slot in layer.inputs]


def data_operands(layer: Layer) -> list[OutputSlot]:
    """The tensors whose values the layer reads, as opposed to its indices."""
    return [slot.source for slot in layer.inputs if slot.index not in layer.kind.index_inputs]


def has_operation(layer: Layer, *operations: BinaryOperation | UnaryOperation) -> bool:
    """Whether the layer is an elementwise one with one of these operations."""
    kind = layer.kind
    if not isinstance(kind, layers.ElementwiseBinary | layers.ElementwiseUnary):
        return False
    # By identity, as the two enums share their numbers.
    return any(kind.operation is operation for operation in operations)


def binary(tensor: OutputSlot, operation: BinaryOperation) -> list[OutputSlot] | None:
    """The two operands, if the tensor is the result of this operation."""
    return operands(tensor.owner) if has_operation(tensor.owner, operation) else None


def constant_values(tensor: OutputSlot) -> Array | None:
    """The values of a constant, or of dequantized weights."""
    if isinstance(tensor.owner.kind, layers.Dequantize):
        (stored,) = operands(tensor.owner)
        return None if stored.constant is None else decode(stored.constant, stored.info)
    return tensor.constant


def scalar(tensor: OutputSlot) -> float | None:
    """The value of a float constant of one element."""
    values = constant_values(tensor) if tensor.info.size == 1 and tensor.info.dtype.is_float else None
    return None if values is None else float(values.item())


class Affine(NamedTuple):
    """A tensor written as `x * scale + shift`, with a constant scale and shift."""

    x: OutputSlot
    scale: Array
    shift: Array


def affine(tensor: OutputSlot) -> Affine | None:
    """The tensor's layer as an affine function, if its constants are finite and do not enlarge x."""
    layer = tensor.owner
    found: Affine | None
    match layer.kind:
        case layers.Activation(ActivationFunction.Linear, slope, shift):
            found = Affine(layer.inputs[0].source, _ONE * slope, _ONE * shift)
        case layers.ElementwiseUnary(UnaryOperation.Neg):
            found = Affine(layer.inputs[0].source, -_ONE, _ZERO)
        case layers.ElementwiseBinary(operation):
            found = _binary_as_affine(operation, *operands(layer))
        case _:
            return None
    if found is None or found.x.info.shape != tensor.info.shape:
        return None
    return found if np.isfinite(found.scale).all() and np.isfinite(found.shift).all() else None


def _binary_as_affine(operation: BinaryOperation, a: OutputSlot, b: OutputSlot) -> Affine | None:
    first = constant_values(a)
    x, constant = (a, constant_values(b)) if first is None else (b, first)
    if constant is None:
        return None
    match operation:
        case BinaryOperation.Add:
            return Affine(x, _ONE, constant)
        case BinaryOperation.Sub:
            return Affine(x, _ONE, -constant) if first is None else Affine(x, -_ONE, constant)
        case BinaryOperation.Mul:
            return Affine(x, constant, _ZERO)
        case BinaryOperation.Div if first is None and (np.abs(constant) > MIN_DIVISOR).all():
            return Affine(x, 1 / constant, _ZERO)
    return None


def square_of(tensor: OutputSlot) -> OutputSlot | None:
    """x, if the tensor is x * x."""
    match tensor.owner.kind:
        case layers.Activation(ActivationFunction.Square) | layers.ElementwiseBinary(BinaryOperation.Mul):
            factors = operands(tensor.owner)
            return factors[0] if factors[0] is factors[-1] else None
    return None


def sqrt_of(tensor: OutputSlot) -> OutputSlot | None:
    """x, if the tensor is sqrt(x)."""
    match tensor.owner.kind:
        case layers.ElementwiseUnary(UnaryOperation.Sqrt) | layers.Activation(ActivationFunction.Sqrt):
            return tensor.owner.inputs[0].source
    return None


def rsqrt_of(tensor: OutputSlot) -> OutputSlot | None:
    """x, if the tensor is 1 / sqrt(x)."""
    if isinstance(tensor.owner.kind, layers.Reshape):
        # Tuning takes the roots of a column as one row.
        row = rsqrt_of(operands(tensor.owner)[0])
        column = operands(row.owner)[0] if row and isinstance(row.owner.kind, layers.Reshape) else None
        return column if column and column.info.shape == tensor.info.shape else None
    if has_operation(tensor.owner, UnaryOperation.Rsqrt):
        return tensor.owner.inputs[0].source
    quotient = binary(tensor, BinaryOperation.Div)
    return sqrt_of(quotient[1]) if quotient and scalar(quotient[0]) == 1 else None


def mean_of(tensor: OutputSlot) -> tuple[OutputSlot, Shape] | None:
    """x and the axes, if the tensor is a mean of x that keeps them."""
    match tensor.owner.kind:
        case layers.Reduce(ReduceOperation.Mean, keep_dims=True) as kind:
            x = tensor.owner.inputs[0].source
            return x, kind.reduced_axes(x.info.rank)
    return None


def centred_of(tensor: OutputSlot, axes: Shape) -> OutputSlot | None:
    """x, if the tensor is x less its mean over these axes."""
    difference = binary(tensor, BinaryOperation.Sub)
    return difference[0] if difference and mean_of(difference[1]) == (difference[0], axes) else None


class Normalizer(NamedTuple):
    """A tensor written as `mean(squares) + epsilon` over some axes, under the root of a normalization."""

    squares: OutputSlot
    axes: Shape
    epsilon: float


def normalizer(radicand: OutputSlot | None) -> Normalizer | None:
    """The mean that the tensor adds a positive epsilon to."""
    total = affine(radicand) if radicand else None
    if total is None or total.shift.size != 1 or (total.scale != 1).any() or total.shift.item() <= 0:
        return None
    mean = mean_of(total.x)
    return Normalizer(*mean, total.shift.item()) if mean else None


def normalizations(tensor: OutputSlot) -> list[tuple[OutputSlot, Normalizer]]:
    """Each way to read the tensor as some x, divided by the root of a normalizer."""
    if quotient := binary(tensor, BinaryOperation.Div):
        candidates = [(quotient[0], sqrt_of(quotient[1]))]
    elif factors := binary(tensor, BinaryOperation.Mul):
        candidates = [(x, rsqrt_of(factor)) for x, factor in (factors, factors[::-1])]
    else:
        return []
    return [(x, found) for x, radicand in candidates if (found := normalizer(radicand))]


def moves_values(kind: Kind) -> bool:
    """Whether each element of its output is one of its data operands', from a place that their values do not decide."""
    return isinstance(kind, _MOVING)


def permutes_values(kind: Kind) -> bool:
    """Whether its output has every element of its input once."""
    return isinstance(kind, _PERMUTING)


def has_fixed_places(layer: Layer) -> bool:
    """Whether the layer moves values, and any indices are constant, so that `trace_positions` can follow it."""
    indices = [layer.inputs[index].source for index in layer.kind.index_inputs]
    return moves_values(layer.kind) and all(each.constant is not None for each in indices)


def trace_positions(layer: Layer, positions: Sequence[Array]) -> Array:
    """Run a layer that `has_fixed_places` on numbers that stand for the elements of its data operands."""
    indices = [layer.inputs[index].source.constant for index in layer.kind.index_inputs]
    return np.asarray(layer.kind.compute(*positions, *indices)).reshape(layer.output.info.shape)


def was_quantized(layer: Layer) -> bool:
    """Whether it is a float Constant with steps. It fits 8 bits in the file while rewrites only move and scale it."""
    return isinstance(layer.kind, layers.Constant) and layer.kind.steps is not None


def expands_weights(layer: Layer) -> bool:
    """Whether it dequantizes all of a constant in each inference, which it gets as the only entry of a table."""
    if not isinstance(layer.kind, layers.Dequantize):
        return False
    look_up = layer.producers[0]
    return (
        look_up.kind == layers.Gather(0) and look_up.producers[0].is_constant and look_up.input_infos[0].shape[0] == 1
    )
