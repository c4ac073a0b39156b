"""The functions whose small results a framework may itself lose, in float64, by their names in lower case."""

import math

import numpy as np

erfc = np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha=1.0):
    return np.where(x < 0, alpha * np.expm1(x), x)


def gelu(x):
    return x * erfc(-x / math.sqrt(2)) / 2


def gelu_by_tanh(x):
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


DEFINITIONS = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "bnll": softplus,
    "celu": elu,
    "cos": np.cos,
    "cosh": np.cosh,
    "elu": elu,
    "erf": np.vectorize(math.erf),
    "erfc": erfc,
    "exp": np.exp,
    "expm1": np.expm1,
    "gelu": gelu,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": sigmoid,
    "mish": lambda x: x * np.tanh(softplus(x)),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "sigmoid": sigmoid,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": softplus,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "tan": np.tan,
    "tanh": np.tanh,
}


@np.errstate(all="ignore")
def defined(operator, x, approximate=False):
    """The operator's result, rounded to float32, or None if it has no definition here."""
    definition = gelu_by_tanh if approximate else DEFINITIONS.get(operator.lower().replace("_", ""))
    return None if definition is None else definition(x.astype(float)).astype(np.float32)
