"""Finds the tensors in which the last bit matters, so that rewrites and backends keep the source's rounding there.

A mask that is summed, divided and compared with 1 is right only if every bit is. So is a black region under a root.
Two analyses find such tensors. Backward, `sensitivity` tells what a tensor reaches before trained weights blur it.
Forward, `is_blurred` tells whether it has been through such weights, and so meets a discontinuity only by chance.

Two more tell whether a function needs its digits: `is_noisy` of its operand, and `small_values_matter` of its result.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, InputSlot, Layer, OutputSlot, analyses
from armconv.ir.layers import ActivationFunction, BinaryOperation, MathOperation, UnaryOperation
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.ordering import Listing
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.lowering.idioms import LARGE_OFFSET
from armconv.ir.lowering.matching import data_operands, expands_weights, has_operation
from armconv.ir.lowering.value_ranges import ordinary_range
from armconv.ir.runtime import decode

# A filter that somebody wrote down has no more magnitudes than this, or one sign, or whole numbers.
_MAX_HANDMADE_MAGNITUDES = 8
_WEIGHTS_SAMPLED = 2048
# A smaller epsilon is no more than the square of a rounding error, and so does not keep one from a pole.
_MIN_EPSILON = 1e-8
# A smaller divisor lifts the rounding error of a sum that cancels above the limit for a layer.
_SMALL_DIVISOR = 1e-3

# A sum of this many products is rounded so often that no two frameworks agree on its last bits.
_MIN_NOISY_TERMS = 16
# A signal that can fall this far below 0 is no tail of a function, such as GELU's.
_SWAMPING_SIZE = 0.5

_PRODUCTS = (Weighted, layers.BatchMatMul, LstmFamily, layers.Gru)
_ROUNDING_FUNCTIONS = (UnaryOperation.Ceil, MathOperation.Round, MathOperation.Sign)
_POLE_AT_ZERO = (UnaryOperation.Sqrt, UnaryOperation.Rsqrt, UnaryOperation.Log)
_DOMAIN_ENDS_AT_ONE = (
    MathOperation.Acos,
    MathOperation.Acosh,
    MathOperation.Asin,
    MathOperation.Atanh,
    MathOperation.Log1p,
)
_NEVER_NEGATIVE = (
    ActivationFunction.Abs,
    ActivationFunction.ReLu,
    ActivationFunction.Sigmoid,
    ActivationFunction.Square,
)


class Sensitivity(IntEnum):
    """The most demanding thing that a tensor reaches before trained weights blur it, or 8 bits round it."""

    NONE = 0
    # An output, where a small value should keep its digits.
    OUTPUT = 1
    # A pole that an epsilon guards, as long as what cannot be negative stays so.
    GUARDED_POLE = 2
    # A root, a logarithm or a divisor that can be zero. A zero must stay zero, and a small value keep its digits.
    POLE = 3
    # A comparison, a rounding, or a difference that leaves only the last digits. Every bit counts.
    DISCONTINUITY = 4


def keeps_source_rounding(tensor: OutputSlot) -> bool:
    """Whether the tensor must be rounded as in the source, because it can lie right on a discontinuity or a pole."""
    return not is_blurred(tensor) and sensitivity(tensor) >= Sensitivity.POLE


def needs_every_bit(tensor: OutputSlot) -> bool:
    """Whether a result that is exact in the source, such as the mean of ones, must be exact here too."""
    return not is_blurred(tensor) and sensitivity(tensor) is Sensitivity.DISCONTINUITY


def is_blurred(tensor: OutputSlot) -> bool:
    """Whether the tensor holds trained weights, or was computed from some with no discontinuity since."""
    return analyses.forward(tensor.owner, is_blurred, _gives_blurred_values)


def _gives_blurred_values(layer: Layer) -> bool:
    if isinstance(layer.kind, layers.Constant):
        return _looks_trained(layer.kind)
    operands = list(map(is_blurred, data_operands(layer)))
    if not operands or is_discontinuous(layer):
        return False
    if isinstance(layer.kind, layers.Concat | layers.Stack):
        return all(operands)
    return any(operands)


def _looks_trained(constant: layers.Constant) -> bool:
    if constant.value.size <= _MAX_HANDMADE_MAGNITUDES:
        return False
    # From one place, as weights may be a map of their file, which each read brings into memory.
    start = max(constant.value.size - _WEIGHTS_SAMPLED, 0) // 2
    stored = constant.value.flat[start : start + _WEIGHTS_SAMPLED]
    values = stored * constant.info.quantization.scale if constant.info.is_per_axis else decode(stored, constant.info)
    # The first few mostly settle it, and are quicker to look at.
    return _are_varied(values[: 4 * _MAX_HANDMADE_MAGNITUDES]) or _are_varied(values)


def _are_varied(values: Array) -> bool:
    """Whether they have both signs, fractions, and more magnitudes than a handmade filter."""
    if values.dtype.kind != "f" or not values.min() < 0 < values.max() or (values == np.rint(values)).all():
        return False
    # Not np.unique, whose first call imports numpy.ma.
    return len(set(np.abs(values).tolist())) > _MAX_HANDMADE_MAGNITUDES


def has_trained_weights(layer: Layer) -> bool:
    """Whether the layer is a product with constant weights that look trained, as opposed to a box or a Sobel filter."""
    if not isinstance(layer.kind, _PRODUCTS):
        return False
    matrices = [slot.source for slot in layer.inputs if slot.source.info.rank > 1]
    constants = [each for each in matrices if is_constant_once_loaded(each.owner) or expands_weights(each.owner)]
    return any(map(is_blurred, constants))


def sensitivity(tensor: OutputSlot) -> Sensitivity:
    """What the tensor's readers, and theirs, make of an error in it. For a layer with several outputs, of any."""
    return analyses.backward(tensor.owner, sensitivity, _of_readers, _readers_that_pass_errors)


def _readers_that_pass_errors(layer: Layer) -> list[Layer]:
    return [reader for reader in layer.consumers if not _hides_errors(reader)]


def _hides_errors(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Quantize) or has_trained_weights(layer)


def _of_readers(layer: Layer) -> Sensitivity:
    slots = [slot for output in layer.outputs for slot in output.connections if not _hides_errors(slot.owner)]
    return max(map(_of_input, slots), default=Sensitivity.NONE)


def _of_input(slot: InputSlot) -> Sensitivity:
    reader = slot.owner
    if isinstance(reader.kind, layers.Output):
        return Sensitivity.OUTPUT
    if is_discontinuous(reader) or _keeps_only_last_digits(slot):
        return Sensitivity.DISCONTINUITY
    return max(_passed_back(reader), Sensitivity.POLE if _is_magnified(slot) else _of_pole(slot))


def _is_magnified(slot: InputSlot) -> bool:
    """Whether the slot is a dividend whose divisor can come near zero, so that its own zeros must stay exact."""
    if slot.index or not has_operation(slot.owner, BinaryOperation.Div):
        return False
    divisor = slot.owner.inputs[1].source
    values = ordinary_range(divisor)
    return divisor.constant is None and values.low < _SMALL_DIVISOR and values.high > -_SMALL_DIVISOR


def is_discontinuous(layer: Layer) -> bool:
    """Whether the layer's result can jump when its operands barely move."""
    if isinstance(layer.kind, layers.ArgMinMax):
        return layer.input_infos[0].size > layer.output.info.size
    return isinstance(layer.kind, layers.Comparison | layers.Remainder | Listing) or rounds_to_whole_numbers(layer)


def rounds_to_whole_numbers(layer: Layer) -> bool:
    """Whether the layer is a Floor or the like, or a Cast of floats to integers."""
    match layer.kind:
        case layers.ElementwiseBinary(operation):
            return operation is BinaryOperation.FloorDiv
        case layers.ElementwiseUnary(operation) | layers.MathFunction(operation):
            return operation in _ROUNDING_FUNCTIONS
        case layers.Cast():
            return layer.input_infos[0].dtype.is_float and not layer.output.info.dtype.is_float
    return isinstance(layer.kind, layers.Floor)


def _keeps_only_last_digits(slot: InputSlot) -> bool:
    """Whether the slot's layer takes a large offset off it, or whole turns off a large angle."""
    match slot.owner.kind:
        case layers.Activation(ActivationFunction.Linear, _, shift):
            return abs(shift) >= LARGE_OFFSET
        case layers.ElementwiseBinary(BinaryOperation.Add | BinaryOperation.Sub):
            offset = slot.owner.inputs[1 - slot.index].source.constant
            # A mask is large too, but has zeros.
            return offset is not None and offset.dtype.kind == "f" and bool(np.abs(offset).min() >= LARGE_OFFSET)
        case layers.ElementwiseUnary(UnaryOperation.Sin) | layers.MathFunction(MathOperation.Cos | MathOperation.Tan):
            return ordinary_range(slot.source).magnitude >= LARGE_OFFSET
    return False


def _passed_back(layer: Layer) -> Sensitivity:
    """What the sensitivity of the layer's result means for its operands."""
    result = sensitivity(layer.output)
    if result is Sensitivity.GUARDED_POLE and _is_never_negative(layer):
        return Sensitivity.OUTPUT
    if result is Sensitivity.POLE and may_cancel(layer):
        return Sensitivity.DISCONTINUITY
    return result


def _is_never_negative(layer: Layer) -> bool:
    """Whether that holds whatever the layer reads."""
    match layer.kind:
        case layers.Activation(function):
            bounds = layer.kind.bounds
            return bounds[0] >= 0 if bounds else function in _NEVER_NEGATIVE
        case layers.ElementwiseUnary(operation):
            return operation in (UnaryOperation.Abs, UnaryOperation.Exp)
        case layers.ElementwiseBinary(BinaryOperation.Mul):
            return layer.inputs[0].source is layer.inputs[1].source
        case layers.ElementwiseBinary(operation):
            return operation is BinaryOperation.SqDiff
    return False


def may_cancel(layer: Layer) -> bool:
    """Whether the layer subtracts, so that an operand's last bit can be all of its result."""
    match layer.kind:
        case layers.ElementwiseBinary(BinaryOperation.Sub | BinaryOperation.SqDiff):
            return True
        case layers.ElementwiseBinary(BinaryOperation.Add):
            return any(ordinary_range(slot.source).low < 0 for slot in layer.inputs)
        case layers.Activation(ActivationFunction.Linear, slope, shift):
            return bool(shift) and (min(slope, shift) < 0 or ordinary_range(layer.inputs[0].source).low < 0)
    return False


def _of_pole(slot: InputSlot) -> Sensitivity:
    """The sensitivity that the slot's own layer gives it by a pole, or by the end of its domain."""
    match slot.owner.kind, slot.index:
        case layers.MathFunction(operation), 0 if operation in _DOMAIN_ENDS_AT_ONE:
            values = ordinary_range(slot.source)
            reaches_end = values.includes(-1) or (values.includes(1) and operation is not MathOperation.Log1p)
            return Sensitivity.DISCONTINUITY if reaches_end else Sensitivity.NONE
        case layers.L2Normalization(), 0:
            return Sensitivity.POLE
    if not _has_pole_at_zero(slot):
        return Sensitivity.NONE
    values = ordinary_range(slot.source)
    is_guarded = values.low >= _MIN_EPSILON or values.high <= -_MIN_EPSILON
    return Sensitivity.GUARDED_POLE if is_guarded else Sensitivity.POLE


def _has_pole_at_zero(slot: InputSlot) -> bool:
    match slot.owner.kind, slot.index:
        case layers.ElementwiseUnary(operation), 0:
            return operation in _POLE_AT_ZERO
        case layers.Activation(ActivationFunction.Sqrt), 0:
            return True
        case (layers.ElementwiseBinary(BinaryOperation.Div), 1) | (layers.ElementwiseBinary(BinaryOperation.Power), 0):
            return True
    return False


def is_noisy(tensor: OutputSlot) -> bool:
    """Whether its last bits depend on the order of a sum of products, so that a function of it has none to keep."""
    return analyses.forward(tensor.owner, is_noisy, _gives_noisy_values)


def _gives_noisy_values(layer: Layer) -> bool:
    operands = data_operands(layer)
    if not operands or is_discontinuous(layer):
        return False
    if isinstance(layer.kind, layers.Concat | layers.Stack):
        return all(map(is_noisy, operands))
    return any(map(is_noisy, operands)) or _adds_rounded_products(layer)


def _adds_rounded_products(layer: Layer) -> bool:
    if not isinstance(layer.kind, _PRODUCTS):
        return False
    terms = layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) // layer.output.info.size
    if terms > 1 and has_trained_weights(layer):
        return True
    # Whole factors may only pick or count.
    return terms >= _MIN_NOISY_TERMS and not any(ordinary_range(slot.source).is_whole for slot in layer.inputs[:2])


def small_values_matter(tensor: OutputSlot) -> bool:
    """Whether a tiny value can reach an output, a pole or a discontinuity before a trained signal swamps it."""
    return analyses.backward(tensor.owner, small_values_matter, _shows_small_values, _readers_that_pass_errors)


def _shows_small_values(layer: Layer) -> bool:
    slots = [slot for output in layer.outputs for slot in output.connections if not _hides_errors(slot.owner)]
    return any(map(_input_shows_small_values, slots))


def _input_shows_small_values(slot: InputSlot) -> bool:
    reader = slot.owner
    if isinstance(reader.kind, layers.Output) or is_discontinuous(reader) or _of_pole(slot) is not Sensitivity.NONE:
        return True
    match reader.kind:
        case layers.ElementwiseBinary(BinaryOperation.Add | BinaryOperation.Sub):
            other = reader.inputs[1 - slot.index].source
            if is_blurred(other) and (other.owner.is_constant or ordinary_range(other).includes(-_SWAMPING_SIZE)):
                return False
    return bool(reader.outputs) and small_values_matter(reader.output)
