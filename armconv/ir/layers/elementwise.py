"""Layers that work on each element by itself, broadcasting as NumPy does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from enum import IntEnum

import numpy as np

from armconv.base.errors import ValidationError, require
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.ir.layers.rules import broadcast_shapes, expect_numbers, expect_same_type


class UnaryOperation(IntEnum):
    """The functions of `ElementwiseUnary`. Rsqrt is 1 / sqrt(x), and Log is the natural logarithm."""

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
    """The functions of `ElementwiseBinary`.

    SqDiff is (a - b) ** 2. Div truncates integers towards zero, and FloorDiv rounds down.
    """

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
    """The tests of `Comparison`. Greater is a > b."""

    Equal = 0
    Greater = 1
    GreaterOrEqual = 2
    Less = 3
    LessOrEqual = 4
    NotEqual = 5


class LogicalBinaryOperation(IntEnum):
    """The functions of `LogicalBinary`."""

    LogicalAnd = 0
    LogicalOr = 1


def _divide(a: Array, b: Array) -> Array:
    """Integer division truncates, as in C."""
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    """NumPy raises integers exactly, but only to powers that are not negative."""
    return np.asarray(np.power(a, b if b.dtype.kind == "f" or (b >= 0).all() else b.astype(float)))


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
    BinaryOperation.Power: _power,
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


@frozen
class Elementwise(Kind):
    """The base of the kinds that treat each element alike, whatever the shape and the order of the axes."""

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return self


@frozen
class Broadcasting(Elementwise):
    """The base of the elementwise kinds with two inputs of one type, which broadcast as in NumPy."""

    @property
    def input_names(self) -> Sequence[str]:
        return ("a", "b")

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_same_type(a, b)
        return a.with_shape(broadcast_shapes(a.shape, b.shape))


@frozen
class ElementwiseUnary(Elementwise):
    """Applies `operation` to each element. LogicalNot takes Booleans, and the others take numbers."""

    operation: UnaryOperation
    # 20.08 has it in the schema, but its loader throws.
    since = "20.11"

    def infer(self, x: TensorInfo) -> TensorInfo:
        takes_boolean = self.operation is UnaryOperation.LogicalNot
        is_boolean = x.dtype is DataType.Boolean
        if is_boolean != takes_boolean:
            raise ValidationError(f"it reads {x}, but {self.operation.name} does not take {x.dtype.name}")
        return x

    def compute(self, x: Array) -> Array:
        return _UNARY[self.operation](x)


@frozen
class Floor(Elementwise):
    """Rounds each element down to a whole number."""

    since = "20.08"

    def compute(self, x: Array) -> Array:
        return np.asarray(np.floor(x))


@frozen
class ElementwiseBinary(Broadcasting):
    """Applies `operation` to each pair of elements of a and b, which have one type and broadcast."""

    operation: BinaryOperation
    since = "23.05"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_numbers(a)
        return super().infer(a, b)

    def compute(self, a: Array, b: Array) -> Array:
        if self.operation in (BinaryOperation.Div, BinaryOperation.FloorDiv) and b.dtype.kind == "i":
            require(b.all(), "an integer is divided by zero")
        return _BINARY[self.operation](a, b)


@frozen
class Comparison(Broadcasting):
    """Compares each pair of elements of a and b, which have one type and broadcast. The output is Boolean."""

    operation: ComparisonOperation
    since = "20.08"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        return super().infer(a, b).with_type(DataType.Boolean)

    def compute(self, a: Array, b: Array) -> Array:
        return _COMPARISONS[self.operation](a, b)


@frozen
class LogicalBinary(Broadcasting):
    """The logical and, or the logical or, of two Boolean tensors, which broadcast."""

    operation: LogicalBinaryOperation
    since = "20.11"

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        if a.dtype is not DataType.Boolean:
            raise ValidationError(f"it reads {a}, but {self.operation.name} takes only Boolean values")
        return super().infer(a, b)

    def compute(self, a: Array, b: Array) -> Array:
        return np.asarray(a & b if self.operation is LogicalBinaryOperation.LogicalAnd else a | b)


# Each of these older kinds is one operation of a kind above, and every release reads it.


@frozen
class Addition(ElementwiseBinary):
    """Computes a + b, with broadcasting."""

    operation: BinaryOperation = field(default=BinaryOperation.Add, init=False)
    since = "20.08"


@frozen
class Subtraction(ElementwiseBinary):
    """Computes a - b, with broadcasting."""

    operation: BinaryOperation = field(default=BinaryOperation.Sub, init=False)
    since = "20.08"


@frozen
class Multiplication(ElementwiseBinary):
    """Computes a * b, with broadcasting."""

    operation: BinaryOperation = field(default=BinaryOperation.Mul, init=False)
    since = "20.08"


@frozen
class Division(ElementwiseBinary):
    """Computes a / b, with broadcasting. Integers are truncated towards zero."""

    operation: BinaryOperation = field(default=BinaryOperation.Div, init=False)
    since = "20.08"


@frozen
class Maximum(ElementwiseBinary):
    """The larger of a and b for each element, with broadcasting."""

    operation: BinaryOperation = field(default=BinaryOperation.Maximum, init=False)
    since = "20.08"


@frozen
class Minimum(ElementwiseBinary):
    """The smaller of a and b for each element, with broadcasting."""

    operation: BinaryOperation = field(default=BinaryOperation.Minimum, init=False)
    since = "20.08"


@frozen
class Abs(ElementwiseUnary):
    """The absolute value of each element."""

    operation: UnaryOperation = field(default=UnaryOperation.Abs, init=False)
    since = "20.08"


@frozen
class Rsqrt(ElementwiseUnary):
    """Computes 1 / sqrt(x) for each element."""

    operation: UnaryOperation = field(default=UnaryOperation.Rsqrt, init=False)
    since = "20.08"


@frozen
class Equal(Comparison):
    """Computes a == b, with broadcasting. The output is Boolean."""

    operation: ComparisonOperation = field(default=ComparisonOperation.Equal, init=False)
    since = "20.08"


@frozen
class Greater(Comparison):
    """Computes a > b, with broadcasting. The output is Boolean."""

    operation: ComparisonOperation = field(default=ComparisonOperation.Greater, init=False)
    since = "20.08"
