"""Lowers the random operators of every format. Arm NN has no random numbers, so each reads a new input."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from armconv.base.errors import require
from armconv.base.frozen import frozen
from armconv.ir.graph import DataType, TensorInfo
from armconv.ir.graph.record import Distribution
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, arithmetic, logic, reduction, shaping
from armconv.ir.lowering.padded.tensor import data_of, sizes_of, with_sizes
from armconv.parsers.registry import Handler, Op, Registry
from armconv.parsers.source import Node


@frozen
class RandomOp(Op):
    """The random operator that is being lowered."""

    # The type that the model declares for its output, if it does.
    declared_type: DataType | None
    # Adds the input, given its tensor info, the distribution and its two parameters.
    draw: Callable[[TensorInfo, Distribution, tuple[float, float]], Tensor]


# The domain is the source's format.
_OPERATORS: Registry[None] = Registry()
# Seeds mean nothing here, and types show in the tensors.
_IGNORED_ATTRIBUTES = frozenset({"seed", "seed2", "T", "Tout"})
_UNIT = (0.0, 1.0)


def _operator(source_format: str, *types: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    return _OPERATORS.register(types, None, source_format)


def find_random_operator(source_format: str, node: Node) -> Handler[None] | None:
    """The function that lowers this node, if it is a random operator."""
    return _OPERATORS.find(node.operator, source_format)


def random_operator_names(source_format: str) -> list[str]:
    """The format's random operators, spelled as in a model."""
    return [name for domain, name in _OPERATORS.operators() if domain == source_format]


def random_attributes(source_format: str, node: Node) -> dict[str, Any]:
    """The attributes that its function is called with."""
    attributes: Mapping[str, Any] = {}
    if source_format == "onnx":
        from onnx.helper import get_attribute_value

        attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.record.attribute}
    elif source_format == "tensorflow":
        stated = node.record.attributes.items()
        attributes = {name: value for name, value in stated if name not in ("dtype", "output_dtype") and name[0] != "_"}
    return {name: value for name, value in attributes.items() if name not in _IGNORED_ATTRIBUTES}


def _floats(op: RandomOp, shape: Sequence[int], distribution: Distribution, first: float, second: float) -> Tensor:
    spread = second - first if distribution is Distribution.UNIFORM else second
    require(math.isfinite(first + second) and spread >= 0, f"{first:g} and {second:g} are no {distribution} parameters")
    return op.draw(TensorInfo(shape), distribution, (first, second))


def _like(x: Tensor, drawn: Tensor) -> Tensor:
    """The start of the drawn numbers, in x's sizes if those depend on the data."""
    return with_sizes(drawn, sizes_of(x), like=drawn)


def _onnx_type(element_type: int) -> DataType:
    from armconv.parsers.onnx.tensors import computed_type

    return computed_type(element_type)


def _check_onnx_floats(element_type: int | None) -> None:
    require(element_type is None or _onnx_type(element_type).is_float, "its dtype is not a float type")


@_operator("onnx", "RandomNormal")
def _normal(op: RandomOp, *, shape: list[int], mean: float = 0, scale: float = 1, dtype: int | None = None) -> Tensor:
    _check_onnx_floats(dtype)
    return _floats(op, shape, Distribution.NORMAL, mean, scale)


@_operator("onnx", "RandomNormalLike")
def _normal_like(op: RandomOp, x: Tensor, *, mean: float = 0, scale: float = 1, dtype: int | None = None) -> Tensor:
    return _like(x, _normal(op, shape=list(data_of(x).shape), mean=mean, scale=scale, dtype=dtype))


@_operator("onnx", "RandomUniform")
def _uniform(op: RandomOp, *, shape: list[int], low: float = 0, high: float = 1, dtype: int | None = None) -> Tensor:
    _check_onnx_floats(dtype)
    return _floats(op, shape, Distribution.UNIFORM, low, high)


@_operator("onnx", "RandomUniformLike")
def _uniform_like(op: RandomOp, x: Tensor, *, low: float = 0, high: float = 1, dtype: int | None = None) -> Tensor:
    return _like(x, _uniform(op, shape=list(data_of(x).shape), low=low, high=high, dtype=dtype))


@_operator("onnx", "Bernoulli")
def _bernoulli(op: RandomOp, probability: Tensor, *, dtype: int | None = None) -> Tensor:
    """1 where a uniform number is below the probability."""
    uniform = _floats(op, probability.shape, Distribution.UNIFORM, *_UNIT)
    is_one = logic.compare(uniform, ComparisonOperation.Less, probability)
    return arithmetic.cast(is_one, DataType.Float32 if dtype is None else _onnx_type(dtype))


@_operator("onnx", "Multinomial")
def _multinomial(op: RandomOp, logits: Tensor, *, sample_size: int = 1, dtype: int | None = None) -> Tensor:
    """For each uniform number, the first class whose cumulative probability is above it."""
    require(dtype is None or _onnx_type(dtype).is_integer, "its dtype is not an integer type")
    require(logits.rank == 2, f"its logits have the shape {list(logits.shape)}, and must have two axes")
    batch, classes = logits.shape
    if classes == 1:
        return arithmetic.cast(op.builder.full((batch, sample_size), 0), DataType.Signed32)
    uniform = _floats(op, (batch, sample_size), Distribution.UNIFORM, *_UNIT)
    cumulative = reduction.cumsum(reduction.softmax(arithmetic.to_float(logits)), 1)
    # The rounded total is not quite 1, and must leave no room for a last class of probability 0.
    thresholds = uniform * shaping.along(cumulative, 1, slice(-1, None))
    bounds = shaping.along(cumulative, 1, slice(None, -1)).reshape((batch, 1, classes - 1))
    passed = logic.compare(bounds, ComparisonOperation.LessOrEqual, thresholds.reshape((batch, sample_size, 1)))
    count = reduction.reduce_sum(arithmetic.cast(passed, DataType.Float32), [2], keep_dims=False)
    return arithmetic.cast(count, DataType.Signed32)


@_operator("tflite", "MULTINOMIAL")
@_operator("tensorflow", "Multinomial")
def _multinomial_of_count(op: RandomOp, logits: Tensor, count: Tensor) -> Tensor:
    return _multinomial(op, logits, sample_size=int(count.item()))


_STANDARD_DISTRIBUTIONS = {
    **dict.fromkeys(("RANDOM_UNIFORM", "RandomUniform"), Distribution.UNIFORM),
    **dict.fromkeys(("RANDOM_STANDARD_NORMAL", "RandomStandardNormal"), Distribution.NORMAL),
    "TruncatedNormal": Distribution.TRUNCATED_NORMAL,
}


@_operator("tflite", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
@_operator("tensorflow", "RandomUniform", "RandomStandardNormal", "TruncatedNormal")
def _standard(op: RandomOp, shape: Tensor) -> Tensor:
    require(op.declared_type is None or op.declared_type.is_float, "its output is not of a float type")
    return _floats(op, shape.ints(), _STANDARD_DISTRIBUTIONS[op.type], *_UNIT)


@_operator("tensorflow", "RandomUniformInt")
def _uniform_integers(op: RandomOp, shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    require(-(2**31) <= low.item() < high.item() <= 2**31, "its range is empty, or does not fit 32-bit integers")
    return op.draw(TensorInfo(shape.ints(), DataType.Signed32), Distribution.UNIFORM, (low.item(), high.item()))
