"""Substitutes for elementwise functions. A quantized layer that has none is left for `types` to make float."""

from __future__ import annotations

from armconv.armnn.precise import powers, tails
from armconv.compiler.composites.functions import spelled_out_gelu
from armconv.compiler.legalize.queries import is_refused, is_too_new
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Mark
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation, UnaryOperation
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.sensitivity import is_noisy, small_values_matter
from armconv.ir.lowering.value_ranges import ordinary_range
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule

_FEW_VALUES = 16
_OLDER_SPELLINGS = {
    kind.operation: kind
    for kind in (
        layers.Addition(),
        layers.Subtraction(),
        layers.Multiplication(),
        layers.Division(),
        layers.Maximum(),
        layers.Minimum(),
    )
}


@rule(layers.Activation)
def spell_out_gelu(context: MatchContext[layers.Activation]) -> Replacement:
    """Build a Gelu that the target lacks from simpler layers, and one whose negative tail matters on any target."""
    if _shows_tail_of_gelu(context):
        context.layer.marks |= Mark.NEEDS_FLOAT32
        return tails.gelu(context.x)
    if not _lacks_gelu(context):
        return None
    coarse = all(map(_rounds_coarsely, context.layer.consumers))
    if coarse:
        # Until it is rounded, the result is not the source's tensor of that name.
        context.layer.become_intermediate()
    return spelled_out_gelu(context.x, coarse=coarse)


@rule(layers.Activation)
def spell_out_coarse_gelu(context: MatchContext[layers.Activation]) -> Replacement:
    """The same for a network that is about to become float16, as its layers between trained weights do."""
    if not _lacks_gelu(context) or not is_noisy(context.x.slot) or _shows_tail_of_gelu(context):
        return None
    context.layer.marks |= Mark.COARSE_GELU
    return spelled_out_gelu(context.x, coarse=True)


@rule(layers.ElementwiseBinary)
def restore_exact_gelu(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Put a Gelu back in the place of a coarse one that has stayed float32 after all."""
    if context.kind.operation is not BinaryOperation.Mul or context.info.dtype is not DataType.Float32:
        return None
    for x, gate in operand_orders(context.inputs):
        is_sigmoid = isinstance(gate.kind, layers.Activation) and gate.kind.function is Function.Sigmoid
        if is_sigmoid and Mark.COARSE_GELU in context.layer.marks & gate.slot.owner.marks:
            return arithmetic.gelu(x)
    return None


def _lacks_gelu(context: MatchContext[layers.Activation]) -> bool:
    return context.kind.function is Function.Gelu and context.x.dtype.is_float and is_refused(context)


def _shows_tail_of_gelu(context: MatchContext[layers.Activation]) -> bool:
    if context.kind.function is not Function.Gelu or context.x.dtype is not DataType.Float32:
        return False
    x = context.x
    values = ordinary_range(x.slot)
    # Among many results of a trained layer there are large ones, beside which the next product hides the tail.
    has_large_results = is_noisy(x.slot) and x.size > _FEW_VALUES and values.high > 1
    may_be_all_tail = not has_large_results and not all(map(_rounds_coarsely, context.layer.consumers))
    return values.low < -1 and (may_be_all_tail or small_values_matter(context.layer.output))


def _rounds_coarsely(reader: Layer) -> bool:
    if not isinstance(reader.kind, layers.Quantize | layers.Cast):
        return False
    result = reader.output.info.dtype
    return result is DataType.Float16 or (result.is_quantized and result.numpy.itemsize == 1)


@rule(layers.ElementwiseUnary)
def substitute_unary(context: MatchContext[layers.ElementwiseUnary]) -> Replacement:
    """Build a unary function that the target lacks from other functions."""
    x = context.x
    if not x.dtype.is_float or not is_refused(context):
        return None
    match context.kind.operation:
        case UnaryOperation.Ceil:
            return arithmetic.ceil(x)
        case UnaryOperation.Abs:
            return arithmetic.absolute(x)
        case UnaryOperation.Neg:
            return arithmetic.linear(x, -1)
        case UnaryOperation.Sqrt:
            return arithmetic.activation(x, Function.Sqrt)
        case UnaryOperation.Rsqrt if not isinstance(context.kind, layers.Rsqrt):
            return x.apply(layers.Rsqrt())
        case UnaryOperation.Exp:
            return arithmetic.sigmoid(x) / arithmetic.sigmoid(arithmetic.linear(x, -1))
    return None


@rule(layers.ElementwiseBinary)
def substitute_binary(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Use the layer that every release has for an operation, or build one that the target lacks from others."""
    a, b = context.inputs
    operation = context.kind.operation
    older = _OLDER_SPELLINGS.get(operation)
    if older is not None:
        return None if type(context.kind) is type(older) else context.rebuild(kind=older)
    if a.dtype.is_quantized or not is_refused(context):
        return None
    if operation is BinaryOperation.SqDiff:
        return arithmetic.square(a - b)
    if operation is BinaryOperation.FloorDiv and a.dtype.is_float:
        return arithmetic.floor(a / b)
    if operation is BinaryOperation.Power and a.dtype is DataType.Float32 and is_too_new(context):
        context.layer.marks |= Mark.NEEDS_FLOAT32
        return powers.power(a, b, powers.must_be_exact(b.slot, context.layer.output))
    return None


RULES = (spell_out_gelu, substitute_unary, substitute_binary)
