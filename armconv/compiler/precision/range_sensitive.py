"""Finds the layers that need float32's range whatever the samples show: masks, variances and indices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from armconv.compiler.precision.predicates import float_inputs, is_activation, is_compute_heavy
from armconv.ir import layers
from armconv.ir.graph import Array, Kind, Layer, Network
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation, UnaryOperation
from armconv.ir.lowering.matching import has_operation, sqrt_of, square_of

_SATURATING = (Function.Sigmoid, Function.TanH)


def constants_of(layer: Layer) -> Iterator[Array]:
    """The float numbers that a layer computes with: its constant inputs, and those in its descriptor."""
    for slot in float_inputs(layer):
        if slot.source.constant is not None:
            yield slot.source.constant
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        for number in (kind.a, kind.b):
            # A clamp's large bound does no harm where it overflows: it then clamps nothing.
            if not kind.bounds or abs(number) < 1:
                yield np.array(number)
    elif isinstance(kind, layers.Pad):
        yield np.array(kind.value)


def peak(values: Array) -> float:
    """The largest magnitude, or NaN if any value is NaN."""
    return max(float(values.max()), -float(values.min()))


def mask_layers(network: Network, threshold: float) -> set[Layer]:
    """The layers with a constant as large as `threshold`, and those after them up to a function that saturates."""
    found: set[Layer] = set()
    with_large_output: set[Layer] = set()
    for layer in network.topological_order():
        if is_compute_heavy(layer) or not layer.outputs:
            continue
        has_large_input = any(slot.source.owner in with_large_output for slot in float_inputs(layer))
        if has_large_input or _has_large_constant(layer, threshold):
            found.add(layer)
            if not _saturates(layer.kind):
                with_large_output.add(layer)
    return found


def variance_layers(network: Network) -> set[Layer]:
    """The layers on each path from a square to the root, logarithm or division that undoes it.

    Their values span twice as many orders of magnitude as the data.
    """
    order = network.topological_order()
    squared: set[Layer] = set()
    for layer in order:
        sources = _activation_producers(layer)
        reads_only_squares = sources and all(source in squared and not _divides(source) for source in sources)
        if _squares(layer) or (reads_only_squares and not is_compute_heavy(layer)):
            squared.add(layer)
    found: set[Layer] = set()
    for layer in reversed(order):
        undoes_square = _is_root_or_log(layer) or _divides(layer)
        if layer in found or (undoes_square and layer.producers[-1] in squared):
            found.add(layer)
            if not _squares(layer):
                found.update(squared.intersection(layer.producers))
    return found


def integer_layers(network: Network) -> set[Layer]:
    """The layers that compute only with integers that were cast to float, and those that count towards an index."""
    found: set[Layer] = set()
    for layer in network.topological_order():
        sources = _activation_producers(layer)
        casts_integers = isinstance(layer.kind, layers.Cast) and layer.input_infos[0].dtype.is_integer
        reads_only_integers = sources and found.issuperset(sources)
        if casts_integers or (reads_only_integers and not is_compute_heavy(layer)):
            found.add(layer)
    return found | _intermediates_before_indices(network)


def _intermediates_before_indices(network: Network) -> set[Layer]:
    """The layers between the source's last tensors and a cast to integers, or a sort or a suppression."""
    found: set[Layer] = set()
    for layer in reversed(network.topological_order()):
        casts_to_integers = isinstance(layer.kind, layers.Cast) and layer.output.info.dtype.is_integer
        if layer in found or casts_to_integers or isinstance(layer.kind, layers.DetectionPostProcess):
            found.update(
                source for source in _activation_producers(layer) if source.inputs and source.holds.is_intermediate
            )
    return found


def _activation_producers(layer: Layer) -> list[Layer]:
    return [slot.source.owner for slot in layer.inputs if is_activation(slot.source)]


def _has_large_constant(layer: Layer, threshold: float) -> bool:
    """Whether the layer computes with a constant as large as `threshold`, or with a NaN."""
    return not all(peak(values) < threshold for values in constants_of(layer))


def _saturates(kind: Kind) -> bool:
    if isinstance(kind, layers.Activation):
        return kind.function in _SATURATING
    return isinstance(kind, layers.Softmax) or kind == layers.ElementwiseUnary(UnaryOperation.Exp)


def _squares(layer: Layer) -> bool:
    is_square = bool(layer.outputs) and square_of(layer.output) is not None
    return is_square or has_operation(layer, BinaryOperation.SqDiff, BinaryOperation.Power)


def _is_root_or_log(layer: Layer) -> bool:
    is_root = bool(layer.outputs) and sqrt_of(layer.output) is not None
    return is_root or has_operation(layer, UnaryOperation.Rsqrt, UnaryOperation.Log)


def _divides(layer: Layer) -> bool:
    return has_operation(layer, BinaryOperation.Div) and is_activation(layer.inputs[1].source)
