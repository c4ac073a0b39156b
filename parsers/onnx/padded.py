"""What ONNX's operators do where a size depends on the data. `parsers.padded_rules` says when a rule applies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from armconv.errors import require
from armconv.layers import ReduceOperation
from armconv.layers.rules import replace_at
from armconv.lowering import Tensor, arithmetic
from armconv.lowering.padded import Size, data_of, indexing, reduction, shaping, sizes, sizes_of
from armconv.lowering.padded.tensor import (
    NEEDS_FIXED_SIZES,
    elementwise,
    filled,
    is_constant,
    stretch,
    variable_axes,
    with_sizes,
)
from armconv.lowering.padded.tracking import sizes_in
from armconv.parsers.onnx.op import OPERATORS, OnnxOp
from armconv.parsers.onnx.operators.shaping import OPEN_ENDS
from armconv.parsers.padded_rules import PaddedRules

Ints = Sequence[int]
RULES = PaddedRules()
rule = RULES.rule

# Elementwise operators that take any finite values.
_TOTAL = """Abs Add And Atan Ceil Clip Cos Elu Equal Erf Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Less LessOrEqual Max Mean Min Mul Neg Not Or PRelu Relu Round Selu Sigmoid Sign Sin Softplus
    Softsign Sub Sum Tanh Where Xor""".split()  # noqa: SIM905
# For the others, a value that each is defined on.
_HARMLESS = {
    **dict.fromkeys(("Acos", "Asin", "Asinh", "Atanh", "Cosh", "Exp", "Sinh", "Tan"), 0),
    **dict.fromkeys(("Acosh", "Log", "Mod", "Pow", "Reciprocal", "Sqrt"), 1),
}
_REDUCTIONS = {
    "ReduceMax": ReduceOperation.Max,
    "ReduceMean": ReduceOperation.Mean,
    "ReduceMin": ReduceOperation.Min,
    "ReduceProd": ReduceOperation.Prod,
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"), ReduceOperation.Sum),
}


def _ordinary(op: OnnxOp, *inputs: Tensor | None, **attributes: Any) -> Sequence[Tensor]:
    """What the operator's own function makes of ordinary tensors."""
    handler = OPERATORS.find(op.type, "", op.opset)
    assert handler is not None
    return handler(op, inputs, attributes)


def _refuse_8_bit(*tensors: Tensor) -> None:
    """ONNX means the stored numbers of such tensors, and lowering their real values."""
    is_8_bit = any(data_of(x).dtype.is_quantized for x in tensors)
    require(not is_8_bit, "it is not supported on 8-bit tensors whose shape depends on the data")


@rule(*_TOTAL, *_HARMLESS)
def function_of_elements(op: OnnxOp, x: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    """An elementwise operator, on the padding too."""
    return elementwise(lambda *data: _ordinary(op, *data, **attributes)[0], x, *others, padding=_HARMLESS.get(op.type))


@rule("Clip", since=11)
def clip(op: OnnxOp, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """Limit x to a range."""
    return with_sizes(_ordinary(op, data_of(x), low, high)[0], sizes_of(x))


@rule("Div")
def divide(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """a / b, with ones as the divisor's padding."""
    return elementwise(lambda *data: _ordinary(op, *data)[0], a, b, padding=None if is_constant(b) else 1)


@rule("Cast", "CastLike")
def cast(op: OnnxOp, x: Tensor, like: Tensor | None = None, **attributes: Any) -> Tensor:
    """Convert x to another type."""
    return with_sizes(_ordinary(op, data_of(x), like and data_of(like), **attributes)[0], sizes_of(x))


@rule("QuantizeLinear", "DequantizeLinear")
def requantize(op: OnnxOp, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, **attributes: Any) -> Tensor:
    """Quantize or dequantize with one scale. CpuRef aborts on quantizing NaN, which the padding may hold."""
    require(scale.size == 1, NEEDS_FIXED_SIZES)
    data = filled(x, 0) if op.type == "QuantizeLinear" else data_of(x)
    return with_sizes(_ordinary(op, data, scale, zero_point, **attributes)[0], sizes_of(x))


@rule("Shape")
def shape_of(op: OnnxOp, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The sizes of x's axes from `start` to `end`."""
    return shaping.shape_tensor(op.builder, sizes_of(x)[start:end])


@rule("Size")
def size_of(op: OnnxOp, x: Tensor) -> Tensor:
    """The number of x's elements."""
    return sizes.product(sizes_of(x)).tensor(op.builder).reshape([])


@rule("ConstantOfShape", shaped_by=[0])
def constant_of_shape(op: OnnxOp, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    """One value, repeated."""
    return shaping.broadcast_to(op.builder.full([], 0.0 if value is None else value.value), sizes_in(shape))


@rule("Range", shaped_by=[0, 1])
def arange(op: OnnxOp, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """The whole numbers from start up to limit."""
    return shaping.arange(start, limit, int(delta.item()))


@rule("Reshape", shaped_by=[1])
def reshape(op: OnnxOp, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """Give x another shape. A constant size of 0 is copied from x, unless `allowzero` is set."""
    listed = enumerate(sizes_in(shape))
    return shaping.reshape(x, [size if allowzero or size != Size(0) else sizes_of(x)[axis] for axis, size in listed])


@rule("Flatten")
def flatten(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix with the axes before `axis` as its rows, and the others as its columns."""
    require(abs(axis) <= data_of(x).rank, f"the axis {axis} is outside the {data_of(x).rank} axes of its input")
    return shaping.reshape(x, [sizes.product(sizes_of(x)[:axis]), sizes.product(sizes_of(x)[axis:])])


@rule("Squeeze", "Unsqueeze")
def change_rank(op: OnnxOp, x: Tensor, axes_input: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    """Drop or insert axes of size 1."""
    function = shaping.squeeze if op.type == "Squeeze" else shaping.unsqueeze
    return function(x, axes if axes_input is None else axes_input.ints())


@rule("Transpose")
def transpose(op: OnnxOp, x: Tensor, *, perm: Ints = ()) -> Tensor:
    """Reorder the axes, by default into the reverse order."""
    return shaping.transpose(x, perm or reversed(range(data_of(x).rank)))


@rule("Expand", shaped_by=[1])
def expand(op: OnnxOp, x: Tensor, shape: Tensor) -> Tensor:
    """Broadcast x against a shape."""
    return shaping.broadcast_to(x, sizes_in(shape))


@rule("Tile", shaped_by=[1])
def tile(op: OnnxOp, x: Tensor, repeats: Tensor) -> Tensor:
    """Repeat x along each axis."""
    for axis, (size, count) in enumerate(zip(sizes_of(x), sizes_in(repeats), strict=True)):
        if count != Size(1):
            require(size.is_fixed, "it repeats an axis whose size depends on the data")
            apart = shaping.unsqueeze(x, [axis])
            copies = shaping.broadcast_to(apart, replace_at(sizes_of(apart), axis, count))
            x = shaping.reshape(copies, replace_at(sizes_of(x), axis, size * count))
    return x


@rule("Concat")
def concat(op: OnnxOp, *parts: Tensor, axis: int) -> Tensor:
    """Join tensors along an axis."""
    if not all(data_of(part).info.same_encoding(data_of(parts[0]).info) for part in parts):
        _refuse_8_bit(*parts)
    return shaping.concat(parts, axis)


@rule("Split", shaped_by=[1])
def split_parts(
    op: OnnxOp, x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, **attributes: Any
) -> list[Tensor]:
    """Split x along an axis. One whose size depends on the data needs the lengths as an input."""
    axis = data_of(x).axis(axis)
    if sizes_of(x)[axis].is_fixed and (lengths is None or lengths.is_constant):
        parts = _ordinary(op, data_of(x), lengths, axis=axis, **attributes)
        return [with_sizes(part, replace_at(sizes_of(x), axis, Size(part.shape[axis]))) for part in parts]
    require(lengths is not None, "it splits an axis whose size depends on the data, and has no input for the lengths")
    assert lengths is not None
    listed = sizes_in(lengths)
    x = stretch(x, axis, sum(listed, Size(0)))
    results = []
    start = Size(0)
    for length in listed:
        results.append(shaping.window(x, axis, start, length))
        start += length
    return results


@rule("Slice")
def slice_by_attributes(op: OnnxOp, x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Tensor:
    """Slice as before opset 10, where the bounds are attributes."""
    return _slice(x, list(map(Size, starts)), list(map(Size, ends)), axes, ())


@rule("Slice", shaped_by=[1, 2], since=10)
def slice_by_inputs(
    op: OnnxOp, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """Slice x by starts and ends that may be sizes."""
    return _slice(x, sizes_in(starts), sizes_in(ends), axes.ints() if axes else (), steps.ints() if steps else ())


def _slice(x: Tensor, starts: Sequence[Size], ends: Sequence[Size], axes: Ints, steps: Ints) -> Tensor:
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        if step < 0:
            # Unlike Python, ONNX moves a start before the first element to it even when it steps backwards.
            start = sizes.maximum(start, sizes.minimum(sizes_of(x)[axis] * -1, Size(-1)))
        x = shaping.slice_axis(x, axis, start, None if end.is_fixed and end.constant in OPEN_ENDS else end, step)
    return x


@rule("Pad", shaped_by=[1], since=11)
def pad(
    op: OnnxOp,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Pad x with a constant, by amounts that may be sizes."""
    require(mode == "constant", f"in the mode {mode!r}, {NEEDS_FIXED_SIZES}")
    _refuse_8_bit(x)
    data = data_of(x)
    amounts = sizes_in(pads)
    listed = axes.ints() if axes else range(data.rank)
    require(len(amounts) == 2 * len(listed), f"{len(amounts)} pads do not fit {len(listed)} axes")
    pairs = [(Size(0), Size(0))] * data.rank
    for position, axis in enumerate(listed):
        pairs[data.axis(axis)] = (amounts[position], amounts[position + len(listed)])
    return shaping.pad(x, pairs, value.item() if value and value.size else 0)


@rule("Gather")
def gather(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take slices of x along an axis."""
    return indexing.gather(x, indices, axis)


@rule("GatherElements")
def gather_elements(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take one element of x for each index along an axis."""
    return indexing.gather_elements(x, indices, axis)


@rule("GatherND")
def gather_nd(op: OnnxOp, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Take the slices of x that index tuples point to."""
    require(not batch_dims, f"with batch_dims, {NEEDS_FIXED_SIZES}")
    return indexing.gather_nd(x, indices)


@rule("ScatterND")
def scatter_nd(op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, **attributes: Any) -> Tensor:
    """Write or combine slices into x at index tuples."""
    _refuse_8_bit(x)
    replaces = attributes.get("reduction", "none") == "none"
    return indexing.scatter_nd(x, indices, updates, lambda *data: _ordinary(op, *data, **attributes)[0], replaces)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, **attributes: Any
) -> Tensor:
    """Write or combine one element into x for each index along an axis."""
    _refuse_8_bit(x)
    return indexing.scatter_elements(
        x, indices, updates, axis, lambda *data: _ordinary(op, *data, axis=axis, **attributes)[0]
    )


@rule(*_REDUCTIONS)
def reduce(
    op: OnnxOp,
    x: Tensor,
    axes_input: Tensor | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """Reduce x over the axes, without its padding."""
    _refuse_8_bit(x)
    listed = axes if axes_input is None else axes_input.ints()
    reduced = listed if listed or noop_with_empty_axes else range(data_of(x).rank)
    operation = _REDUCTIONS[op.type]
    if operation is ReduceOperation.Mean:
        return reduction.reduce(x, operation, reduced, bool(keepdims))

    def compute(data: Tensor) -> Tensor:
        return _ordinary(op, data, axes=listed, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)[0]

    return reduction.reduce_with(compute, x, reduced, reduction.neutral_element(x, operation), bool(keepdims))


@rule("ArgMax", "ArgMin")
def arg_extreme(op: OnnxOp, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The index of the maximum or minimum along an axis."""
    _refuse_8_bit(x)
    is_variable = data_of(x).axis(axis) in variable_axes(x)
    require(not (select_last_index and is_variable), f"with select_last_index, {NEEDS_FIXED_SIZES}")

    def compute(data: Tensor) -> Tensor:
        return _ordinary(op, data, axis=axis, keepdims=keepdims, select_last_index=select_last_index)[0]

    neutral = reduction.neutral_element(x, ReduceOperation[op.type.removeprefix("Arg")])
    return reduction.reduce_with(compute, x, [axis], neutral, bool(keepdims))


@rule("TopK", shaped_by=[1])
def top_k(
    op: OnnxOp, x: Tensor, count: Tensor | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values along an axis, and their indices."""
    _refuse_8_bit(x)
    (size,) = [Size(k)] if count is None else sizes_in(count)
    return reduction.top_k(x, size, axis, bool(largest))


@rule("CumSum")
def cumsum(op: OnnxOp, x: Tensor, axis: Tensor, **attributes: Any) -> Tensor:
    """Running sums along an axis."""
    _refuse_8_bit(x)
    return with_sizes(_ordinary(op, filled(x, 0, axis.ints()), axis, **attributes)[0], sizes_of(x))


@rule("LogSoftmax", "Softmax")
def softmax(op: OnnxOp, x: Tensor, **attributes: Any) -> Tensor:
    """Softmax or LogSoftmax, in which the padding has no weight."""
    return with_sizes(_ordinary(op, filled(x, -arithmetic.FLOAT_MAX), **attributes)[0], sizes_of(x))


@rule("MatMul")
def matmul(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """The product of rows, whose number may depend on the data, and a matrix."""
    require(sizes_of(a)[-1].is_fixed and b.rank == 2, NEEDS_FIXED_SIZES)
    return with_sizes(_ordinary(op, filled(a, 0), b)[0], [*sizes_of(a)[:-1], Size(b.shape[1])])


@rule("Gemm")
def gemm(op: OnnxOp, a: Tensor, b: Tensor, c: Tensor | None = None, *, transA: int = 0, **attributes: Any) -> Tensor:
    """A fully connected layer on rows whose number depends on the data."""
    require(variable_axes(a) == [0] and not transA and (c is None or math.prod(c.shape[:-1]) == 1), NEEDS_FIXED_SIZES)
    (product,) = _ordinary(op, filled(a, 0), b, c, **attributes)
    return with_sizes(product, [sizes_of(a)[0], Size(product.shape[1])])
