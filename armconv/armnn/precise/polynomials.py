"""Fits polynomials, and evaluates them with layers. A fit takes a millisecond, so callers cache it at first use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from armconv.ir.graph import Array
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.arithmetic import linear, square


def fit(function: Callable[[Array], Array], degree: int, high: float) -> list[float]:
    """The coefficients of a polynomial that follows the function from 0 to `high`, the lowest power first."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[0, high])
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef))


def fit_odd(function: Callable[[Array], Array], terms: int, high: float) -> list[float]:
    """The coefficients for `odd_polynomial` that follow an odd function up to `high`, with a small relative error."""
    return fit(lambda squared: function(np.sqrt(squared)) / np.sqrt(squared), terms - 1, high**2)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """A polynomial of x.

    The coefficients are those of 1, x, x**2 and so on.

    The inner stages take ratios of neighbours, as the small coefficients themselves would vanish in float16.
    """
    first, *others = coefficients
    term = x
    for lower, higher in reversed(list(itertools.pairwise(others))):
        term = linear(term, higher / lower, 1) * x
    return linear(term, others[0], first)


def odd_polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """An odd polynomial of x. The coefficients are those of x, x**3, x**5 and so on."""
    return polynomial(square(x), coefficients) * x
