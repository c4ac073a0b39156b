"""Comparisons, Boolean operations and selection."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, UnaryOperation
from armconv.ir.layers.rules import broadcast_shapes, replace_at
from armconv.ir.lowering import arithmetic, shaping
from armconv.ir.lowering.tensor import Operand, Tensor, check_size


def compare(a: Tensor, operation: ComparisonOperation, b: Operand) -> Tensor:
    """Compare each pair of elements, giving Booleans."""
    return a.combine(layers.Comparison(operation), b)


def logical_and(a: Tensor, b: Operand) -> Tensor:
    """Where both are true."""
    return a.combine(layers.LogicalBinary(layers.LogicalBinaryOperation.LogicalAnd), b)


def logical_or(a: Tensor, b: Operand) -> Tensor:
    """Where either is true."""
    return a.combine(layers.LogicalBinary(layers.LogicalBinaryOperation.LogicalOr), b)


def logical_not(x: Tensor) -> Tensor:
    """Where x is false."""
    return arithmetic.unary(x, UnaryOperation.LogicalNot)


def is_nan(x: Tensor) -> Tensor:
    """Where x is NaN, the one value that differs from itself."""
    return compare(x, ComparisonOperation.NotEqual, x)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where the condition holds and `b` elsewhere, as np.where."""
    require(condition.dtype is DataType.Boolean, f"a condition must be Boolean, not {condition.dtype.name}")
    shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    check_size(shape)
    if condition.has_value:
        if condition.value.all() or not condition.value.any():
            return shaping.broadcast_to(a if condition.value.all() else b, shape)
        if a.has_value and b.has_value:
            wider = max(a, b, key=lambda x: x.dtype.numpy.itemsize)
            return wider.constant_like(np.where(condition.value, a.value, b.value))
    if a.dtype is DataType.Boolean:
        return logical_or(logical_and(condition, a), logical_and(logical_not(condition), b))
    if a.info.is_scaled:
        return arithmetic.convert_to(select(condition, arithmetic.to_float(a), arithmetic.to_float(b)), a.info)
    return condition.builder.add(layers.Select(), *(x.with_rank(len(shape)) for x in (condition, a, b)))


def select_rows(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """As `select`, but a vector chooses along the first axis, as in TensorFlow's and TFLite's first Select."""
    if condition.rank == 1:
        condition = condition.reshape(replace_at((1,) * a.rank, 0, -1) if a.rank else [])
    return select(condition, a, b)
