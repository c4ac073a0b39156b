"""Stretches of layers that need float32's range whatever the samples show: masks, variances and indices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from armconv import layers
from armconv.graph import Array, Kind, Layer, Network
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation, UnaryOperation
from armconv.quantizer.partition import float_inputs, gains_most, is_activation

_SATURATING = (Function.Sigmoid, Function.TanH)


def constants_of(layer: Layer) -> Iterator[Array]:
    """The float numbers that a layer computes with: its constant inputs, and those in its descriptor."""
    for slot in float_inputs(layer):
        if isinstance(constant := slot.source.owner.kind, layers.Constant):
            yield constant.value
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        # A bound far out is no bound, in any type.
        yield from (np.array(number) for number in (kind.a, kind.b) if not kind.bounds or abs(number) < 1)
    elif isinstance(kind, layers.Pad):
        yield np.array(kind.value)


def peak(values: Array) -> float:
    """The largest magnitude; NaN if there is one."""
    return max(float(values.max()), -float(values.min()))


def masks(network: Network, huge: float) -> set[Layer]:
    """Layers with a constant of this size or more, and those after them up to the one that brings it back."""
    found: set[Layer] = set()
    carriers: set[Layer] = set()
    for layer in network.topological_order():
        if gains_most(layer) or not layer.outputs:
            continue
        carries = any(slot.source.owner in carriers for slot in float_inputs(layer))
        if carries or any(not peak(values) < huge for values in constants_of(layer)):
            found.add(layer)
            if not _saturates(layer.kind):
                carriers.add(layer)
    return found


def _saturates(kind: Kind) -> bool:
    if isinstance(kind, layers.Activation):
        return kind.function in _SATURATING
    return isinstance(kind, layers.Softmax) or _is_unary(kind, UnaryOperation.Exp)


def variances(network: Network) -> set[Layer]:
    """Each way from a square to the root, logarithm or division that undoes it. It spans twice the data's decades."""
    order = network.topological_order()
    squared: set[Layer] = set()
    for layer in order:
        sources = [slot.source.owner for slot in layer.inputs if is_activation(slot.source)]
        follows = sources and all(source in squared and not _divides(source) for source in sources)
        if _squares(layer) or (follows and not gains_most(layer)):
            squared.add(layer)
    found: set[Layer] = set()
    for layer in reversed(order):
        undoes = _takes_root(layer.kind) or _divides(layer)
        if layer in found or (undoes and layer.producers[-1] in squared):
            found.add(layer)
            if not _squares(layer):
                found.update(squared.intersection(layer.producers))
    return found


def whole_numbers(network: Network) -> set[Layer]:
    """Layers that only move or combine integers held as floats, such as indices: nothing else comes into them."""
    whole: set[Layer] = set()
    for layer in network.topological_order():
        sources = [slot.source.owner for slot in layer.inputs if is_activation(slot.source)]
        starts = isinstance(layer.kind, layers.Cast) and layer.input_infos[0].dtype.is_integer
        if starts or (sources and whole.issuperset(sources) and not gains_most(layer)):
            whole.add(layer)
    return whole


def _is_unary(kind: Kind, *operations: UnaryOperation) -> bool:
    return isinstance(kind, layers.ElementwiseUnary) and kind.operation in operations


def _is_binary(kind: Kind, *operations: BinaryOperation) -> bool:
    return isinstance(kind, layers.ElementwiseBinary) and kind.operation in operations


def _squares(layer: Layer) -> bool:
    if isinstance(layer.kind, layers.Activation):
        return layer.kind.function is Function.Square
    if _is_binary(layer.kind, BinaryOperation.Mul):
        return layer.inputs[0].source is layer.inputs[1].source
    return _is_binary(layer.kind, BinaryOperation.SqDiff, BinaryOperation.Power)


def _takes_root(kind: Kind) -> bool:
    if isinstance(kind, layers.Activation):
        return kind.function is Function.Sqrt
    return _is_unary(kind, UnaryOperation.Sqrt, UnaryOperation.Rsqrt, UnaryOperation.Log)


def _divides(layer: Layer) -> bool:
    return _is_binary(layer.kind, BinaryOperation.Div) and is_activation(layer.inputs[1].source)
