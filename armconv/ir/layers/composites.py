"""Operators that Arm NN has no layer for. They exist only in the graph, until legalization expands them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from armconv.base.errors import ValidationError, require
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.ir.kernels.special import erf, erfc, sigmoid
from armconv.ir.layers.elementwise import Broadcasting, Elementwise
from armconv.ir.layers.layout import DataLayout
from armconv.ir.layers.rules import (
    broadcast_shapes,
    expect_axes,
    expect_numbers,
    expect_rank,
    expect_same_type,
    expect_shape,
    normalize_axis,
    permuted_axis,
)

# The tanh form of GELU is x * sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x**3)).
GELU_CUBIC = 0.044715
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


class MathOperation(Enum):
    """The functions of `MathFunction`. Round takes halves to even, and GeluTanh is the tanh form of GELU."""

    Acos = auto()
    Acosh = auto()
    Asin = auto()
    Asinh = auto()
    Atan = auto()
    Atanh = auto()
    Cos = auto()
    Cosh = auto()
    Erf = auto()
    Erfc = auto()
    Expm1 = auto()
    GeluTanh = auto()
    Log1p = auto()
    Round = auto()
    Sign = auto()
    Sinh = auto()
    Softplus = auto()
    Softsign = auto()
    Tan = auto()


_KERNELS: dict[MathOperation, Callable[[Array], Array]] = {
    MathOperation.Acos: np.arccos,
    MathOperation.Acosh: np.arccosh,
    MathOperation.Asin: np.arcsin,
    MathOperation.Asinh: np.arcsinh,
    MathOperation.Atan: np.arctan,
    MathOperation.Atanh: np.arctanh,
    MathOperation.Cos: np.cos,
    MathOperation.Cosh: np.cosh,
    MathOperation.Erf: erf,
    MathOperation.Erfc: erfc,
    MathOperation.Expm1: np.expm1,
    MathOperation.GeluTanh: lambda x: x * sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x * x * x)),
    MathOperation.Log1p: np.log1p,
    MathOperation.Round: np.rint,
    MathOperation.Sign: np.sign,
    MathOperation.Sinh: np.sinh,
    MathOperation.Softplus: lambda x: np.logaddexp(x, 0),
    MathOperation.Softsign: lambda x: x / (1 + np.abs(x)),
    MathOperation.Tan: np.tan,
}


def _expect_float(x: TensorInfo) -> None:
    if not x.dtype.is_float:
        raise ValidationError(f"it reads {x}, but takes only floats")


@frozen
class Composite(Kind):
    """A kind that no file can hold. Its kernel is the exact result that its expansion is checked against."""


@frozen
class MathFunction(Composite, Elementwise):
    """Applies `operation` to each element of a float tensor."""

    operation: MathOperation

    def infer(self, x: TensorInfo) -> TensorInfo:
        _expect_float(x)
        return x

    def compute(self, x: Array) -> Array:
        return _KERNELS[self.operation](x)


@frozen
class Remainder(Composite, Broadcasting):
    """The remainder of a / b. It has the sign of b if `floored`, and otherwise that of a."""

    floored: bool

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        if not a.is_plain_integer:
            _expect_float(a)
        return super().infer(a, b)

    def compute(self, a: Array, b: Array) -> Array:
        require(b.dtype.kind == "f" or b.all(), "an integer is divided by zero")
        return np.asarray(np.mod(a, b) if self.floored else np.fmod(a, b))


@frozen
class Select(Composite, Elementwise):
    """Takes each element from `a` where the Boolean `condition` is true, and from `b` elsewhere.

    The three inputs broadcast. A NaN or an infinity on the side that is not taken has no effect.
    """

    @property
    def input_names(self) -> Sequence[str]:
        return ("condition", "a", "b")

    def infer(self, condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        if condition.dtype is not DataType.Boolean:
            raise ValidationError(f"its condition is {condition}, but must be Boolean")
        if a.is_scaled or a.dtype is DataType.Boolean:
            raise ValidationError(f"it selects from {a}, but takes only floats and unquantized integers")
        expect_same_type(a, b)
        return a.with_shape(broadcast_shapes(condition.shape, a.shape, b.shape))

    def compute(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@frozen
class CumSum(Composite):
    """Cumulative sums along `axis`, from its end if `reverse`. An `exclusive` sum leaves out its own element."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_numbers(x)
        normalize_axis(self.axis, x.rank)
        return x

    def compute(self, x: Array) -> Array:
        terms = np.flip(x, self.axis) if self.reverse else x
        sums = np.cumsum(terms, self.axis, np.float64 if x.dtype.kind == "f" else np.int64)
        if self.exclusive:
            sums = np.roll(sums, 1, self.axis)
            np.moveaxis(sums, self.axis, 0)[0] = 0
        return np.flip(sums, self.axis) if self.reverse else sums

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=permuted_axis(self.axis, order))


@frozen
class Standardize(Composite):
    """(x - mean) / sqrt(variance + epsilon) over the axes. Unless `centred`, the mean counts as 0, as in RMSNorm."""

    axes: Shape
    epsilon: float
    centred: bool = True

    def infer(self, x: TensorInfo) -> TensorInfo:
        _expect_float(x)
        expect_axes(x, self.axes)
        return x

    def compute(self, x: Array) -> Array:
        if self.centred:
            x = x - x.mean(self.axes, keepdims=True)
            # What the rounding of a large mean left.
            x -= x.mean(self.axes, keepdims=True)
        variance = np.mean(x * x, self.axes, keepdims=True)
        return np.asarray(x / np.sqrt(variance + self.epsilon))

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


@frozen
class Preprocess(Composite):
    """Turns a dequantized frame into a picture: channel c is channel `order[c]` of (x + shift) * scale."""

    order: Shape
    # One for each channel of the frame. No scale is 0.
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    # The difference between two neighbouring levels of x.
    step: float
    layout: DataLayout = DataLayout.NHWC

    def infer(self, x: TensorInfo) -> TensorInfo:
        _expect_float(x)
        channels = self.layout.split(x)[2]
        if sorted(self.order) != list(range(channels)) or not len(self.scale) == len(self.shift) == channels:
            raise ValidationError(f"it needs a place, a scale and a shift for each channel of {x}")
        return x

    def compute(self, x: Array) -> Array:
        picture = (self.layout.to_channels_last(x) + np.array(self.shift)) * self.scale
        return self.layout.from_channels_last(picture.astype(np.float32).take(self.order, -1))


@frozen
class Gru(Composite):
    """The recurrent part of a gated recurrent unit, with Sigmoid gates and a TanH candidate, as ONNX defines it.

    The inputs are what each time step's input adds to the update gate, the reset gate and the candidate, as
    [time, batch, 3 * units]; the hidden state [batch, units]; and two constants, the recurrent weights
    [3 * units, units] and their bias. The output is the hidden state after each time step.
    """

    linear_before_reset: bool = False

    @property
    def input_names(self) -> Sequence[str]:
        return "from_input", "hidden_state", "weights", "bias"

    def infer(self, from_input: TensorInfo, hidden: TensorInfo, weights: TensorInfo, bias: TensorInfo) -> TensorInfo:
        _expect_float(from_input)
        expect_rank(from_input, 3)
        expect_rank(hidden, 2, role="hidden state")
        batch, units = hidden.shape
        expect_shape(from_input, [from_input.shape[0], batch, 3 * units], "input")
        expect_shape(weights, [3 * units, units], "weights")
        expect_shape(bias, [3 * units], "bias")
        return from_input.with_shape([from_input.shape[0], batch, units])

    def compute(self, from_input: Array, hidden: Array, weights: Array, bias: Array) -> Array:
        gates = slice(2 * hidden.shape[1])
        rest = slice(gates.stop, None)
        outputs = []
        for frame in from_input:
            update, reset = np.split(sigmoid(frame[:, gates] + hidden @ weights[gates].T + bias[gates]), 2, 1)
            if self.linear_before_reset:
                recalled = reset * (hidden @ weights[rest].T + bias[rest])
            else:
                recalled = (reset * hidden) @ weights[rest].T + bias[rest]
            candidate = np.tanh(frame[:, rest] + recalled)
            hidden = candidate + update * (hidden - candidate)
            outputs.append(hidden)
        return np.stack(outputs)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return inputs[0].size * output.shape[2]
