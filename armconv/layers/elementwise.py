"""Layers that work on each element by itself, broadcasting as NumPy does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from armconv.errors import require
from armconv.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.special import erf, sigmoid
from armconv.layers.rules import broadcast_shapes, expect_numbers, expect_real, expect_same_type


class ActivationFunction(IntEnum):
    Sigmoid = 0
    TanH = 1
    Linear = 2
    ReLu = 3
    BoundedReLu = 4
    SoftReLu = 5
    LeakyReLu = 6
    Abs = 7
    Sqrt = 8
    Square = 9
    Elu = 10
    HardSwish = 11
    Gelu = 12


class UnaryOperation(IntEnum):
    Abs = 0
    Rsqrt = 1
    Sqrt = 2
    Exp = 3
    Neg = 4
    LogicalNot = 5
    Log = 6
    Sin = 7
    Ceil = 8


class BinaryOperation(IntEnum):
    Add = 0
    Div = 1
    Maximum = 2
    Minimum = 3
    Mul = 4
    Sub = 5
    SqDiff = 6
    Power = 7
    FloorDiv = 8


class ComparisonOperation(IntEnum):
    Equal = 0
    Greater = 1
    GreaterOrEqual = 2
    Less = 3
    LessOrEqual = 4
    NotEqual = 5


class LogicalBinaryOperation(IntEnum):
    LogicalAnd = 0
    LogicalOr = 1


def _divide(a: Array, b: Array) -> Array:
    """Integer division truncates, as in C."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


_ACTIVATIONS: dict[ActivationFunction, Callable[[Array, float, float], Array]] = {
    ActivationFunction.Sigmoid: lambda x, a, b: sigmoid(x),
    ActivationFunction.TanH: lambda x, a, b: np.tanh(x) if a == b == 1 else a * np.tanh(b * x),
    ActivationFunction.Linear: lambda x, a, b: x + b if a == 1 else a * x + b,
    ActivationFunction.ReLu: lambda x, a, b: np.maximum(x, 0),
    ActivationFunction.BoundedReLu: lambda x, a, b: np.clip(x, b, a),
    ActivationFunction.SoftReLu: lambda x, a, b: np.logaddexp(x, 0),
    ActivationFunction.LeakyReLu: lambda x, a, b: np.maximum(x, 0) + a * np.minimum(x, 0),
    ActivationFunction.Abs: lambda x, a, b: np.abs(x),
    ActivationFunction.Sqrt: lambda x, a, b: np.sqrt(x),
    ActivationFunction.Square: lambda x, a, b: x * x,
    ActivationFunction.Elu: lambda x, a, b: np.maximum(x, 0) + a * np.expm1(np.minimum(x, 0)),
    ActivationFunction.HardSwish: lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    ActivationFunction.Gelu: lambda x, a, b: 0.5 * x * (1 + erf(x * 0.5**0.5)),
}
# These have a meaning for plain integers.
_WHOLE_ACTIVATIONS = ("Linear", "ReLu", "BoundedReLu", "Abs", "Square")
_UNARY: dict[UnaryOperation, Callable[[Array], Array]] = {
    UnaryOperation.Abs: np.abs,
    UnaryOperation.Rsqrt: lambda x: 1 / np.sqrt(x),
    UnaryOperation.Sqrt: np.sqrt,
    UnaryOperation.Exp: np.exp,
    UnaryOperation.Neg: np.negative,
    UnaryOperation.LogicalNot: np.logical_not,
    UnaryOperation.Log: np.log,
    UnaryOperation.Sin: np.sin,
    UnaryOperation.Ceil: np.ceil,
}
_BINARY: dict[BinaryOperation, Callable[[Array, Array], Array]] = {
    BinaryOperation.Add: np.add,
    BinaryOperation.Div: _divide,
    BinaryOperation.Maximum: np.maximum,
    BinaryOperation.Minimum: np.minimum,
    BinaryOperation.Mul: np.multiply,
    BinaryOperation.Sub: np.subtract,
    BinaryOperation.SqDiff: lambda a, b: np.square(a - b),
    BinaryOperation.Power: lambda a, b: np.power(a, b if b.dtype.kind == "f" else b.astype(float)),
    BinaryOperation.FloorDiv: lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
}
_COMPARISONS: dict[ComparisonOperation, Callable[[Array, Array], Array]] = {
    ComparisonOperation.Equal: np.equal,
    ComparisonOperation.Greater: np.greater,
    ComparisonOperation.GreaterOrEqual: np.greater_equal,
    ComparisonOperation.Less: np.less,
    ComparisonOperation.LessOrEqual: np.less_equal,
    ComparisonOperation.NotEqual: np.not_equal,
}


@dataclass(frozen=True)
class Elementwise(Kind):
    """A kind that cares neither about the order of the axes nor about how they are grouped."""

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return self


@dataclass(frozen=True)
class Broadcasting(Elementwise):
    @property
    def input_names(self) -> Sequence[str]:
        return ("a", "b")

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_same_type(a, b)
        return a.with_shape(broadcast_shapes(a.shape, b.shape))


@dataclass(frozen=True)
class Activation(Elementwise):
    """Linear is a*x + b; TanH a*tanh(b*x); BoundedReLu min(a, max(b, x)); LeakyReLu and Elu take their slope from a."""

    function: ActivationFunction
    a: float = 0.0
    b: float = 0.0
    since = "20.08"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest value, if the function only clamps."""
        if self.function is ActivationFunction.BoundedReLu:
            return self.b, self.a
        return (0.0, np.inf) if self.function is ActivationFunction.ReLu else None

    def infer(self, x: TensorInfo) -> TensorInfo:
        (expect_numbers if self.function.name in _WHOLE_ACTIVATIONS else expect_real)(x)
        return x

    def compute(self, x: Array) -> Array:
        return _ACTIVATIONS[self.function](x, float(self.a), float(self.b))


@dataclass(frozen=True)
class ElementwiseUnary(Elementwise):
    operation: UnaryOperation
    # 20.08 has it in the schema, but its loader throws.
    since = "20.11"

    def infer(self, x: TensorInfo) -> TensorInfo:
        logical = self.operation is UnaryOperation.LogicalNot
        expect(logical == (x.dtype is DataType.Boolean), f"{self.operation.name} does not take {x.dtype.name}")
        return x

    def compute(self, x: Array) -> Array:
        return _UNARY[self.operation](x)


@dataclass(frozen=True)
class Floor(Elementwise):
    since = "20.08"

    def compute(self, x: Array) -> Array:
        return np.asarray(np.floor(x))


@dataclass(frozen=True)
class ElementwiseBinary(Broadcasting):
    operation: BinaryOperation
    since = "23.05"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_numbers(a)
        return super().infer(a, b)

    def compute(self, a: Array, b: Array) -> Array:
        if self.operation in (BinaryOperation.Div, BinaryOperation.FloorDiv) and b.dtype.kind == "i":
            require(b.all(), "an integer is divided by zero")
        return _BINARY[self.operation](a, b)


@dataclass(frozen=True)
class Comparison(Broadcasting):
    operation: ComparisonOperation
    since = "20.08"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        return super().infer(a, b).with_type(DataType.Boolean)

    def compute(self, a: Array, b: Array) -> Array:
        return _COMPARISONS[self.operation](a, b)


@dataclass(frozen=True)
class LogicalBinary(Broadcasting):
    operation: LogicalBinaryOperation
    since = "20.11"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect(a.dtype is DataType.Boolean, f"{self.operation.name} does not take {a.dtype.name}")
        return super().infer(a, b)

    def compute(self, a: Array, b: Array) -> Array:
        return np.asarray(a & b if self.operation is LogicalBinaryOperation.LogicalAnd else a | b)


@dataclass(frozen=True)
class Prelu(Broadcasting):
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "alpha")

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_numbers(a)
        return super().infer(a, b)

    def compute(self, x: Array, alpha: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + alpha * np.minimum(x, 0))


# The format's older spellings: each is one operation of a kind above, and every release reads it.


@dataclass(frozen=True)
class Addition(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Add, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Subtraction(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Sub, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Multiplication(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Mul, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Division(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Div, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Maximum(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Maximum, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Minimum(ElementwiseBinary):
    operation: BinaryOperation = field(default=BinaryOperation.Minimum, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Abs(ElementwiseUnary):
    operation: UnaryOperation = field(default=UnaryOperation.Abs, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Rsqrt(ElementwiseUnary):
    operation: UnaryOperation = field(default=UnaryOperation.Rsqrt, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Equal(Comparison):
    operation: ComparisonOperation = field(default=ComparisonOperation.Equal, init=False)
    since = "20.08"


@dataclass(frozen=True)
class Greater(Comparison):
    operation: ComparisonOperation = field(default=ComparisonOperation.Greater, init=False)
    since = "20.08"
