"""Reads a few layers of arithmetic with constants as one formula, however an exporter ordered them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armconv.ir import layers
from armconv.ir.layers import ActivationFunction, BinaryOperation
from armconv.ir.lowering import Tensor, matching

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


def scalar_affine(tensor: Tensor) -> ScalarAffine | None:
    """The tensor's own layer as arithmetic with single numbers, if it is that."""
    found = matching.affine(tensor.slot)
    if found is None or found.scale.size != 1 or found.shift.size != 1:
        return None
    return ScalarAffine(tensor.at(found.x), found.scale.item(), found.shift.item())


def as_scalar_affine(tensor: Tensor) -> ScalarAffine:
    """Look through arithmetic with single numbers, as far as each layer of it has one reader."""
    found = ScalarAffine(tensor, 1.0, 0.0)
    for _ in range(_MAX_DEPTH):
        last = None if found.x.is_shared else scalar_affine(found.x)
        if last is None:
            break
        found = ScalarAffine(last.x, found.slope * last.slope, found.slope * last.shift + found.shift)
    return found


def as_polynomial(tensor: Tensor, x: Tensor, depth: int = _MAX_DEPTH) -> np.polynomial.Polynomial | None:
    """The tensor as a polynomial in x, if it is one."""
    if tensor.slot is x.slot:
        return np.polynomial.Polynomial([0, 1])
    if not depth or tensor.shape != x.shape:
        return None
    if last := scalar_affine(tensor):
        inner = as_polynomial(last.x, x, depth - 1)
        return None if inner is None else inner * last.slope + last.shift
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


def has_coefficients(polynomial: np.polynomial.Polynomial | None, *expected: float) -> bool:
    """Whether these are its coefficients, the lowest power first."""
    if polynomial is None or len(polynomial.coef) != len(expected):
        return False
    return all(map(is_about, polynomial.coef.astype(float).tolist(), expected))
