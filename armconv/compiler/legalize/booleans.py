"""Booleans, which Arm NN can make, combine and reshape, but neither store as constants nor cast."""

from __future__ import annotations

from armconv.base.errors import ConversionError, require
from armconv.compiler.legalize.queries import is_refused
from armconv.compiler.legalize.ranks import MAX_KERNEL_RANK
from armconv.compiler.legalize.types import type_before_cast
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, TensorInfo
from armconv.ir.layers import ComparisonOperation as Operation
from armconv.ir.layers import LogicalBinaryOperation, UnaryOperation
from armconv.ir.lowering import Tensor, arithmetic, logic
from armconv.ir.rewrite import MatchContext, Replacement, rule


def _as_float(x: Tensor) -> Tensor:
    return arithmetic.cast(x, DataType.Float32)


def _has_kernel_rank(x: Tensor) -> bool:
    return 1 <= x.rank <= MAX_KERNEL_RANK


def _is_true(number: Tensor) -> Tensor:
    return logic.compare(number, Operation.NotEqual, 0)


@rule(layers.Cast)
def lower_boolean_cast(context: MatchContext[layers.Cast]) -> Replacement:
    """Rewrite casts to and from Boolean, leaving only unavoidable ones from Boolean to Float32."""
    x = context.x
    if context.info.dtype is DataType.Boolean:
        return x if x.dtype is DataType.Boolean else _is_true(_as_float(x) if x.dtype.is_quantized else x)
    if x.dtype is not DataType.Boolean:
        return None
    if context.info.dtype is not DataType.Float32:
        return context.rebuild(_as_float(x))
    if x.has_value:
        return context.rebuild()
    if isinstance(x.kind, layers.Reshape) and _has_kernel_rank(x.operands[0]):
        return _as_float(x.operands[0]).reshape(x.shape)
    if x.kind == layers.Comparison(Operation.NotEqual):
        number, other = x.operands
        if number.info == context.info and other.is_filled_with(0) and type_before_cast(number) is DataType.Boolean:
            return number
    return None if context.target.has(layers.Reinterpret) else _by_arithmetic(x)


def _by_arithmetic(x: Tensor) -> Tensor:
    """A Boolean tensor as 0 and 1 in float, computed from the operands of its producer."""
    match x.kind:
        case layers.Reshape():
            return _by_arithmetic(x.operands[0]).reshape(x.shape)
        case layers.ElementwiseUnary(UnaryOperation.LogicalNot):
            return arithmetic.linear(_as_float(x.operands[0]), -1, 1)
        case layers.LogicalBinary(operation):
            a, b = map(_as_float, x.operands)
            return a * b if operation is LogicalBinaryOperation.LogicalAnd else arithmetic.maximum(a, b)
        case layers.Comparison(operation):
            return _comparison_by_arithmetic(operation, *x.operands)
    raise ConversionError("turning a Boolean input into a number needs a later Arm NN")


def _comparison_by_arithmetic(operation: Operation, left: Tensor, right: Tensor) -> Tensor:
    require(left.slot is not right.slot, "a test for NaN needs a later Arm NN")
    a = _finite(left)
    b = _finite(right)
    difference = b - a if operation in (Operation.Less, Operation.GreaterOrEqual) else a - b
    if operation in (Operation.Equal, Operation.NotEqual):
        difference = arithmetic.absolute(difference)
    is_positive = arithmetic.is_positive(difference)
    if operation in (Operation.Equal, Operation.GreaterOrEqual, Operation.LessOrEqual):
        return arithmetic.linear(is_positive, -1, 1)
    return is_positive


def _finite(x: Tensor) -> Tensor:
    """x in float with its infinities clamped, as the difference of two would be NaN."""
    limit = arithmetic.FLOAT_MAX
    return arithmetic.activation(arithmetic.to_float(x), layers.ActivationFunction.BoundedReLu, limit, -limit)


@rule(layers.Cast)
def boolean_as_number(context: MatchContext[layers.Cast]) -> Replacement:
    """Replace a Cast from Boolean by reading its bytes as uint8. True is 1 on CpuRef and 255 on CpuAcc, so clamp."""
    if context.x.dtype is not DataType.Boolean:
        return None
    # Optimize would remove a Reshape, and put its tensor info in place of the override.
    negated = isinstance(context.x.kind, layers.Reshape)
    x = logic.logical_not(context.x) if negated else context.x
    as_bytes = x.apply(layers.Reinterpret(TensorInfo(x.shape, DataType.QAsymmU8)))
    number = arithmetic.clip(arithmetic.dequantize(as_bytes), 0, 1)
    return arithmetic.linear(number, -1, 1) if negated else number


@rule(layers.LogicalBinary, layers.ElementwiseUnary)
def logic_by_arithmetic(context: MatchContext[Kind]) -> Replacement:
    """Compute a logical operation that a backend lacks on 0 and 1 in float."""
    if context.info.dtype is not DataType.Boolean or not is_refused(context):
        return None
    return _is_true(_by_arithmetic(context.rebuild()))


@rule(Kind)
def compute_boolean_constant(context: MatchContext[Kind]) -> Replacement:
    """Replace each Boolean constant that a layer reads with a comparison of float constants."""
    if not any(map(_is_boolean_constant, context.inputs)):
        return None
    inputs = [_as_comparison(x) if _is_boolean_constant(x) else x for x in context.inputs]
    return inputs[0] if isinstance(context.kind, layers.Output) else context.builder.add_multiple(context.kind, *inputs)


def _is_boolean_constant(x: Tensor) -> bool:
    return x.dtype is DataType.Boolean and x.has_value


def _as_comparison(constant: Tensor) -> Tensor:
    number = _as_float(constant if _has_kernel_rank(constant) else constant.reshape([-1]))
    zero = number.constant_like(0).with_rank(number.rank)
    # Unlike `add`, `place` does not fold it back into a constant.
    (comparison,) = constant.builder.place(layers.Comparison(Operation.NotEqual), number, zero)
    return comparison.reshape(constant.shape)


@rule(layers.Comparison)
def compare_booleans_as_numbers(context: MatchContext[layers.Comparison]) -> Replacement:
    """Compare Booleans as 0 and 1 in float, since the stored values for true may differ."""
    return context.rebuild(*map(_as_float, context.inputs)) if context.x.dtype is DataType.Boolean else None


RULES = (lower_boolean_cast, compare_booleans_as_numbers, logic_by_arithmetic, compute_boolean_constant)
