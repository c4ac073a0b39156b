"""The activations that recurrent and fused operators name in an attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from armconv.base.errors import require
from armconv.ir.layers import ActivationFunction
from armconv.ir.lowering import Tensor, arithmetic

# Applies an activation, with its parameters already chosen.
ActivationBuilder = Callable[[Tensor], Tensor]

# Each function, with the defaults of the parameters that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (arithmetic.linear, (1.0, 0.0)),
    "clip": (arithmetic.clip, (-arithmetic.FLOAT_MAX, arithmetic.FLOAT_MAX)),
    "elu": (lambda x, alpha: arithmetic.activation(x, ActivationFunction.Elu, alpha), (1.0,)),
    "hardsigmoid": (arithmetic.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: arithmetic.activation(x, ActivationFunction.LeakyReLu, alpha), (0.01,)),
    "relu": (arithmetic.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: arithmetic.activation(x, ActivationFunction.TanH, alpha, beta), (1.0, 1.0)),
    "sigmoid": (arithmetic.sigmoid, ()),
    "softplus": (arithmetic.softplus, ()),
    "softsign": (arithmetic.softsign, ()),
    "tanh": (arithmetic.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: x * arithmetic.is_positive(x - alpha), (1.0,)),
}


def named_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[ActivationBuilder]:
    """The functions for these names. Each that takes an alpha or a beta uses up the next one."""
    supplies = [list(alphas), list(betas)]
    activations = []
    # The most parameters that any of the functions takes.
    taken = 0
    for name in names:
        require(name.lower() in _FUNCTIONS, f"the activation {name!r} is not supported")
        function, defaults = _FUNCTIONS[name.lower()]
        parameters = [supply.pop(0) if supply else default for supply, default in zip(supplies, defaults, strict=False)]
        activations.append(_bound(function, parameters))
        taken = max(taken, len(defaults))
    require(
        not any(supplies[:taken]), "it has more alphas or betas than its activations take, so their order is unclear"
    )
    return activations


def _bound(function: Callable[..., Tensor], parameters: Sequence[float]) -> ActivationBuilder:
    return lambda x: function(x, *parameters)
