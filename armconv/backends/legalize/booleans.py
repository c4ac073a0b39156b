"""Booleans, which Arm NN can make, combine and reshape, but neither store as constants nor cast."""

from __future__ import annotations

from armconv import layers
from armconv.backends.legalize.queries import is_refused
from armconv.backends.legalize.types import type_before_cast
from armconv.errors import ConversionError, require
from armconv.graph import DataType, Kind, TensorInfo
from armconv.layers import ComparisonOperation as Operation
from armconv.layers import LogicalBinaryOperation, UnaryOperation
from armconv.lowering import Tensor, arithmetic, logic
from armconv.rewrite import MatchContext, Replacement, rule


def _number(x: Tensor) -> Tensor:
    return arithmetic.cast(x, DataType.Float32)


def _is_true(number: Tensor) -> Tensor:
    return logic.compare(number, Operation.NotEqual, 0)


@rule(layers.Cast)
def lower_boolean_cast(context: MatchContext[layers.Cast]) -> Replacement:
    """Leaves only casts from Boolean to Float32, and those only where they cannot be avoided."""
    x = context.x
    if context.info.dtype is DataType.Boolean:
        return x if x.dtype is DataType.Boolean else _is_true(_number(x) if x.dtype.is_quantized else x)
    if x.dtype is not DataType.Boolean:
        return None
    if context.info.dtype is not DataType.Float32:
        return context.rebuild(_number(x))
    if x.is_constant:
        return context.rebuild()
    if isinstance(x.kind, layers.Reshape) and (
        1 <= x.operands[0].rank <= 4 or not context.target.has(layers.Reinterpret)
    ):
        return _number(x.operands[0]).reshape(x.shape)
    if x.kind == layers.Comparison(Operation.NotEqual):
        number, other = x.operands
        if number.info == context.info and other.is_filled_with(0) and type_before_cast(number) is DataType.Boolean:
            return number
    return _by_arithmetic(x) if not context.target.has(layers.Reinterpret) else None


def _by_arithmetic(x: Tensor) -> Tensor:
    """A Boolean tensor's numbers, worked out from what it was made of."""
    match x.kind:
        case layers.ElementwiseUnary(UnaryOperation.LogicalNot):
            return arithmetic.linear(_number(x.operands[0]), -1, 1)
        case layers.LogicalBinary(operation):
            a, b = map(_number, x.operands)
            return a * b if operation is LogicalBinaryOperation.LogicalAnd else arithmetic.maximum(a, b)
        case layers.Comparison(operation):
            require(x.operands[0].slot is not x.operands[1].slot, "a test for NaN needs Arm NN 23.08")
            limit = arithmetic.FLOAT_MAX
            a, b = (
                arithmetic.activation(arithmetic.to_float(side), layers.ActivationFunction.BoundedReLu, limit, -limit)
                for side in x.operands
            )
            difference = b - a if operation in (Operation.Less, Operation.GreaterOrEqual) else a - b
            either_way = operation in (Operation.Equal, Operation.NotEqual)
            strict = arithmetic.is_positive(arithmetic.absolute(difference) if either_way else difference)
            negated = operation in (Operation.Equal, Operation.GreaterOrEqual, Operation.LessOrEqual)
            return arithmetic.linear(strict, -1, 1) if negated else strict
    raise ConversionError("turning a Boolean input into a number needs Arm NN 23.08")


@rule(layers.Cast)
def boolean_as_number(context: MatchContext[layers.Cast]) -> Replacement:
    """Reads the bytes as a quantized tensor. True is 1 on CpuRef and 255 on CpuAcc, hence the clamp."""
    if context.x.dtype is not DataType.Boolean:
        return None
    # Optimize would remove a Reshape, and put its tensor info in place of the override.
    negated = isinstance(context.x.kind, layers.Reshape)
    x = logic.logical_not(context.x) if negated else context.x
    number = arithmetic.clip(
        arithmetic.dequantize(x.apply(layers.Reinterpret(TensorInfo(x.shape, DataType.QAsymmU8)))), 0, 1
    )
    return arithmetic.linear(number, -1, 1) if negated else number


@rule(layers.LogicalBinary, layers.ElementwiseUnary)
def logic_by_arithmetic(context: MatchContext[Kind]) -> Replacement:
    if context.info.dtype is not DataType.Boolean or not is_refused(context):
        return None
    return _is_true(_by_arithmetic(context.rebuild()))


@rule(Kind)
def compute_boolean_constant(context: MatchContext[Kind]) -> Replacement:
    """As a comparison of float constants, which must not be folded again."""

    def computed(x: Tensor) -> Tensor:
        number = _number(x).reshape([-1])
        return context.builder.place(
            layers.Comparison(Operation.NotEqual), number, number.constant_like(0).with_rank(1)
        )[0].reshape(x.shape)

    stored = [x.dtype is DataType.Boolean and x.is_constant for x in context.inputs]
    if not any(stored):
        return None
    inputs = [computed(x) if constant else x for x, constant in zip(context.inputs, stored, strict=True)]
    return inputs[0] if isinstance(context.kind, layers.Output) else context.builder.add_multiple(context.kind, *inputs)


@rule(layers.Comparison)
def compare_booleans_as_numbers(context: MatchContext[layers.Comparison]) -> Replacement:
    """Two stored values for true may differ."""
    return context.rebuild(*map(_number, context.inputs)) if context.x.dtype is DataType.Boolean else None


RULES = (lower_boolean_cast, compare_booleans_as_numbers, logic_by_arithmetic, compute_boolean_constant)
