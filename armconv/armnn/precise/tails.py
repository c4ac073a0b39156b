"""Functions whose small results a plain form loses, as it takes them for a difference from 1."""

from __future__ import annotations

import functools
import math

import numpy as np

from armconv.armnn.precise.logarithms import log1p_near_zero
from armconv.armnn.precise.polynomials import fit, polynomial
from armconv.ir.graph import Array
from armconv.ir.kernels import special
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.arithmetic import absolute, clip, exp, linear, minimum, relu, square, tanh

# From here on erfc is 0 in float32.
_LAST_OF_ERFC = 10.5
_BEND_OF_ERFC = 2.5


def _smooth_part_of_erfc(share: Array) -> Array:
    """erfc(x) * exp(x * x) * (1 + x / bend), as a function of x / (x + bend)."""
    x = _BEND_OF_ERFC * share / (1 - share)
    return np.asarray(special.erfc(x) * np.exp(x * x) / (1 - share))


@functools.cache
def _erfc_coefficients() -> list[float]:
    """The polynomial that follows `_smooth_part_of_erfc`."""
    return fit(_smooth_part_of_erfc, 8, _LAST_OF_ERFC / (_LAST_OF_ERFC + _BEND_OF_ERFC))


def expm1(x: Tensor) -> Tensor:
    """exp(x) - 1."""
    return tanh(linear(x, 0.5)) * linear(exp(x), 1, 1)


def elu(x: Tensor, alpha: float) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return relu(x) + linear(expm1(minimum(x, 0)), alpha)


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return relu(x) + log1p_near_zero(exp(linear(absolute(x), -1)))


def erfc_of_size(size: Tensor) -> Tensor:
    """erfc of numbers that are not negative."""
    bounded = clip(size, 0, _LAST_OF_ERFC)
    divisor = linear(bounded, 1, _BEND_OF_ERFC)
    smooth = polynomial(bounded / divisor, [_BEND_OF_ERFC * coefficient for coefficient in _erfc_coefficients()])
    return smooth / divisor * exp(linear(square(size), -1))


def gelu(x: Tensor) -> Tensor:
    """x * Phi(x), which is relu(x) - |x| * Phi(-|x|)."""
    size = linear(absolute(x), math.sqrt(0.5))
    return relu(x) - linear(clip(size, 0, _LAST_OF_ERFC), math.sqrt(0.5)) * erfc_of_size(size)
