"""Comparisons, Boolean operations and selection."""

from __future__ import annotations

import math

import numpy as np

from armconv import layers as kinds
from armconv.errors import require
from armconv.graph import DataType, Layer
from armconv.layers import ActivationFunction, BinaryOperation, ComparisonOperation, UnaryOperation
from armconv.layers.convolution import Weighted
from armconv.layers.rules import broadcast_shapes
from armconv.lowering import arithmetic, shaping
from armconv.lowering.tensor import Operand, Tensor, check_size

_NAN_SEARCH_LAYERS = 32
_MAKE_NAN = (
    *(UnaryOperation.Log, UnaryOperation.Sqrt, UnaryOperation.Rsqrt, UnaryOperation.Exp),
    *(BinaryOperation.Div, BinaryOperation.FloorDiv, BinaryOperation.Power),
)


def compare(a: Tensor, operation: ComparisonOperation, b: Operand) -> Tensor:
    return a.combine(kinds.Comparison(operation), b)


def logical_and(a: Tensor, b: Operand) -> Tensor:
    return a.combine(kinds.LogicalBinary(kinds.LogicalBinaryOperation.LogicalAnd), b)


def logical_or(a: Tensor, b: Operand) -> Tensor:
    return a.combine(kinds.LogicalBinary(kinds.LogicalBinaryOperation.LogicalOr), b)


def logical_not(x: Tensor) -> Tensor:
    return arithmetic.unary(x, UnaryOperation.LogicalNot)


def is_nan(x: Tensor) -> Tensor:
    return compare(x, ComparisonOperation.NotEqual, x)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """np.where. Infinities and the extreme floats pass unchanged, and the side that is not selected does no harm."""
    require(condition.dtype is DataType.Boolean, f"a condition must be Boolean, not {condition.dtype.name}")
    shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    check_size(shape)
    if condition.is_constant:
        if condition.value.all() or not condition.value.any():
            return shaping.broadcast_to(a if condition.value.all() else b, shape)
        if a.is_constant and b.is_constant:
            return max(a, b, key=lambda x: x.dtype.numpy.itemsize).like(np.where(condition.value, a.value, b.value))
    if a.dtype is DataType.Boolean:
        return logical_or(logical_and(condition, a), logical_and(logical_not(condition), b))
    if a.info.is_scaled:
        return arithmetic.convert_to(select(condition, arithmetic.to_float(a), arithmetic.to_float(b)), a.info)
    if a.dtype.is_integer:
        chosen = arithmetic.cast(condition, DataType.Signed32)
        return chosen * a + (1 - chosen) * b
    if _tests_for_nan(condition) or _may_be_nan(a) or _may_be_nan(b):
        return _select_by_gather(condition, a, b)
    # A gate of +inf lets a value through Minimum; one of -inf makes it lose in Maximum.
    gate = arithmetic.linear(arithmetic.cast(condition, a.dtype), 2, -1) * math.inf
    return arithmetic.maximum(arithmetic.minimum(a, gate), arithmetic.minimum(b, -gate))


def _tests_for_nan(condition: Tensor) -> bool:
    return any(
        isinstance(layer.kind, kinds.Comparison) and layer.inputs[0].source is layer.inputs[1].source
        for layer in _upstream(condition.layer)
    )


def _may_be_nan(x: Tensor) -> bool:
    return bool(np.isnan(x.value).any()) if x.is_constant else may_leave_finite_range(x.layer)


def may_leave_finite_range(end: Layer) -> bool:
    """Whether a layer's values come of a function with a pole or a limited domain, such as models guard against."""
    for layer in _upstream(end):
        match layer.kind:
            case kinds.Constant(value) if value.dtype.kind == "f" and value.size == 1 and np.isnan(value).any():
                return True
            case kinds.Activation(ActivationFunction.Sqrt):
                return True
            case kinds.Division() if isinstance(divisor := layer.producers[1].kind, kinds.Constant):
                if not divisor.value.all():
                    return True
            case kinds.ElementwiseUnary(operation) | kinds.ElementwiseBinary(operation):
                if any(operation is risky for risky in _MAKE_NAN):
                    return True
    return False


def _upstream(end: Layer) -> list[Layer]:
    """The nearest layers before this one, as far back as the last matrix product, convolution or softmax."""
    found = [end]
    for layer in found:
        if len(found) < _NAN_SEARCH_LAYERS and not isinstance(layer.kind, kinds.BatchMatMul | kinds.Softmax | Weighted):
            found += [producer for producer in layer.producers if producer not in found]
    return found


def _select_by_gather(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Slower than arithmetic, but it never touches the value that it leaves."""
    require(a.size + b.size <= 2**24, "a selection that guards against NaN is limited to 2**24 elements")
    in_a = condition.builder.constant(np.arange(a.size, dtype=np.float32).reshape(a.shape))
    in_b = condition.builder.constant(np.arange(a.size, a.size + b.size, dtype=np.float32).reshape(b.shape))
    indices = arithmetic.cast(in_b + arithmetic.cast(condition, DataType.Float32) * (in_a - in_b), DataType.Signed32)
    both = shaping.concat([a.reshape([-1]), b.reshape([-1])], 0)
    return both.then(kinds.Gather(0), indices.reshape([-1])).reshape(indices.shape)
