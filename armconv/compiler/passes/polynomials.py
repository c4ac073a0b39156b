"""Reads a few layers of arithmetic with constants as one formula, however an exporter ordered them."""

from __future__ import annotations

import math
from typing import NamedTuple

from numpy.polynomial import Polynomial

from armconv.ir import layers
from armconv.ir.layers import ActivationFunction, BinaryOperation, UnaryOperation
from armconv.ir.lowering import Tensor

_MAX_DEPTH = 8
# Exporters round their constants to float32, and some to fewer digits.
_CONSTANT_TOLERANCE = 2e-6


class ScalarAffine(NamedTuple):
    """A tensor written as `slope * x + shift`."""

    x: Tensor
    slope: float
    shift: float


def is_about(number: float, expected: float) -> bool:
    """Whether a model's constant stands for this one."""
    return math.isclose(number, expected, rel_tol=_CONSTANT_TOLERANCE)


def scalar_of(tensor: Tensor) -> float | None:
    """The value of a finite constant of one element."""
    return tensor.item() if tensor.is_constant and tensor.size == 1 and math.isfinite(tensor.item()) else None


def _one_affine_step(tensor: Tensor) -> ScalarAffine | None:
    match tensor.kind:
        case layers.Activation(ActivationFunction.Linear, slope, shift):
            return ScalarAffine(tensor.operands[0], slope, shift)
        case layers.ElementwiseUnary(UnaryOperation.Neg):
            return ScalarAffine(tensor.operands[0], -1, 0)
        case layers.ElementwiseBinary(operation):
            a, b = tensor.operands
            is_first = scalar_of(a) is not None
            x, number = (b, scalar_of(a)) if is_first else (a, scalar_of(b))
            if number is None or x.shape != tensor.shape:
                return None
            if operation is BinaryOperation.Add:
                return ScalarAffine(x, 1, number)
            if operation is BinaryOperation.Sub:
                return ScalarAffine(x, -1, number) if is_first else ScalarAffine(x, 1, -number)
            if operation is BinaryOperation.Mul:
                return ScalarAffine(x, number, 0)
            if operation is BinaryOperation.Div and number and not is_first:
                return ScalarAffine(x, 1 / number, 0)
    return None


def as_scalar_affine(tensor: Tensor) -> ScalarAffine:
    """Look through arithmetic with single numbers, as far as each layer of it has one reader."""
    found = ScalarAffine(tensor, 1.0, 0.0)
    for _ in range(_MAX_DEPTH):
        step = None if found.x.is_shared else _one_affine_step(found.x)
        if step is None:
            break
        found = ScalarAffine(step.x, found.slope * step.slope, found.slope * step.shift + found.shift)
    return found


def as_polynomial(tensor: Tensor, x: Tensor, depth: int = _MAX_DEPTH) -> Polynomial | None:
    """The tensor as a polynomial in x, if it is one."""
    if tensor.slot is x.slot:
        return Polynomial([0, 1])
    if not depth or tensor.shape != x.shape:
        return None
    if step := _one_affine_step(tensor):
        inner = as_polynomial(step.x, x, depth - 1)
        return None if inner is None else inner * step.slope + step.shift
    match tensor.kind:
        case layers.Activation(ActivationFunction.Square):
            inner = as_polynomial(tensor.operands[0], x, depth - 1)
            return None if inner is None else inner * inner
        case layers.ElementwiseBinary(BinaryOperation.Add | BinaryOperation.Mul as operation):
            a, b = (as_polynomial(operand, x, depth - 1) for operand in tensor.operands)
            if a is None or b is None:
                return None
            return a + b if operation is BinaryOperation.Add else a * b
    return None


def has_coefficients(polynomial: Polynomial | None, *expected: float) -> bool:
    """Whether these are its coefficients, the lowest power first."""
    if polynomial is None or len(polynomial.coef) != len(expected):
        return False
    return all(map(is_about, polynomial.coef.astype(float).tolist(), expected))
