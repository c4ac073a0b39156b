"""What TensorFlow's operators do where a size depends on the data. `parsers.padded_rules` says when a rule applies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.graph import Shape
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Size, data_of, indexing, reduction, shaping, sizes, sizes_of, slicing
from armconv.ir.lowering.padded.tensor import NEEDS_FIXED_SIZES, elementwise
from armconv.ir.lowering.padded.tracking import fold_if_fixed, sizes_in
from armconv.parsers.padded_rules import PaddedRules
from armconv.parsers.registry import Handler
from armconv.parsers.tensorflow.op import OPERATORS, TensorflowOp
from armconv.parsers.tensorflow.reductions import REDUCTIONS

RULES = PaddedRules()
rule = RULES.rule

# Elementwise operators that take any finite values.
_TOTAL = """Abs Add AddN AddV2 Cast Ceil ClipByValue Equal Floor Greater GreaterEqual Less LessEqual LogicalAnd
    LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual Relu Relu6 Rint Round SelectV2 Sigmoid Sign Square Sub
    Tanh""".split()  # noqa: SIM905
# The others are all defined on ones.
_PARTIAL = "Div Exp FloorDiv FloorMod Log Pow RealDiv Reciprocal Rsqrt Sqrt SquaredDifference".split()  # noqa: SIM905


def lower(
    handler: Handler[Any], op: TensorflowOp, inputs: Sequence[Tensor], attributes: Mapping[str, Any]
) -> list[Any]:
    """Lower a node by its rule if its inputs call for one, and otherwise by its own handler."""
    results = (RULES.find(op.type, inputs) or handler)(op, inputs, attributes)
    return [fold_if_fixed(result) if isinstance(result, Tensor) else result for result in results]


@rule(*_TOTAL, *_PARTIAL)
def function_of_elements(op: TensorflowOp, x: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    """An elementwise operator, on the padding too."""
    handler = OPERATORS.find(op.type)
    assert handler is not None
    padding = 1 if op.type in _PARTIAL else None
    return elementwise(lambda *data: handler(op, data, attributes)[0], x, *others, padding=padding)


@rule("Shape")
def shape_of(op: TensorflowOp, x: Tensor, *, out_type: str = "int32") -> Tensor:
    """The sizes of x's axes."""
    return shaping.shape_tensor(op.builder, sizes_of(x))


@rule("Size", "Rank")
def count(op: TensorflowOp, x: Tensor, *, out_type: str = "int32") -> Tensor:
    """The number of elements or of axes."""
    size = sizes.product(sizes_of(x)) if op.type == "Size" else Size(data_of(x).rank)
    return size.tensor(op.builder).reshape([])


@rule("Fill", shaped_by=[0], by_data=True)
def fill(op: TensorflowOp, shape: Tensor, value: Tensor) -> Tensor:
    """One value, repeated."""
    return shaping.broadcast_to(value.reshape([]), sizes_in(shape))


@rule("ZerosLike", "OnesLike")
def fill_like(op: TensorflowOp, x: Tensor) -> Tensor:
    """Zeros or ones in x's shape."""
    return shaping.broadcast_to(data_of(x).constant_like(op.type == "OnesLike"), sizes_of(x))


@rule("Range", shaped_by=[0, 1, 2], by_data=True)
def number_range(op: TensorflowOp, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """The numbers from start up to limit."""
    return slicing.arange(start, limit, delta)


@rule("Reshape", shaped_by=[1])
def reshape(op: TensorflowOp, x: Tensor, shape: Tensor) -> Tensor:
    """Give x another shape."""
    return shaping.reshape(x, sizes_in(shape))


@rule("Squeeze")
def squeeze(op: TensorflowOp, x: Tensor, *, squeeze_dims: Shape = ()) -> Tensor:
    """Drop axes of size 1."""
    return shaping.squeeze(x, squeeze_dims)


@rule("ExpandDims")
def expand_dims(op: TensorflowOp, x: Tensor, axis: Tensor) -> Tensor:
    """Insert an axis of size 1."""
    return shaping.unsqueeze(x, axis.ints())


@rule("Transpose")
def transpose(op: TensorflowOp, x: Tensor, order: Tensor) -> Tensor:
    """Reorder the axes."""
    return shaping.transpose(x, order.ints())


@rule("ConcatV2")
def concat(op: TensorflowOp, first: Tensor, *others: Tensor) -> Tensor:
    """Join tensors along the axis that is the last input."""
    *pieces, axis = first, *others
    return shaping.concat(pieces, int(axis.item()))


@rule("Pack")
def pack(op: TensorflowOp, *pieces: Tensor, axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    return shaping.stack(pieces, axis)


@rule("Unpack")
def unpack(op: TensorflowOp, x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    """The slices of x along an axis of a fixed size."""
    return [shaping.squeeze(piece, [axis]) for piece in shaping.split(x, axis, num)]


@rule("Split")
def split(op: TensorflowOp, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    """Split an axis of a fixed size into equal pieces."""
    return shaping.split(x, int(axis.item()), num_split)


@rule("Slice", shaped_by=[1, 2])
def slice_tensor(op: TensorflowOp, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """Slice x by a start and a size for each axis."""
    return slicing.slice_by_size(x, sizes_in(begin), sizes_in(size))


@rule("StridedSlice", shaped_by=[1, 2])
def strided_slice(op: TensorflowOp, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Tensor:
    """Slice x as Python's indexing does."""
    # TensorFlow takes a shrunk axis at its begin, masked or not.
    masks["begin_mask"] = masks.get("begin_mask", 0) & ~masks.get("shrink_axis_mask", 0)
    return slicing.masked_slice(x, sizes_in(begin), sizes_in(end), strides.ints(), **masks)


@rule("Pad", "PadV2", shaped_by=[1])
def pad(op: TensorflowOp, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    """Pad x with a constant, by amounts that may be sizes."""
    amounts = sizes_in(pads)
    return shaping.pad(x, list(zip(amounts[::2], amounts[1::2], strict=True)), value.item() if value else 0)


@rule("Gather", "GatherV2")
def gather(op: TensorflowOp, x: Tensor, indices: Tensor, axis: Tensor | None = None, *, batch_dims: int = 0) -> Tensor:
    """Take slices of x along an axis."""
    require(not batch_dims, f"with batch_dims, {NEEDS_FIXED_SIZES}")
    return indexing.gather(x, indices, int(axis.item()) if axis else 0)


@rule("GatherNd")
def gather_nd(op: TensorflowOp, x: Tensor, indices: Tensor) -> Tensor:
    """Take the slices of x that index tuples point to."""
    return indexing.gather_nd(x, indices)


@rule(*REDUCTIONS)
def reduce(op: TensorflowOp, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """Reduce x over constant axes, without its padding."""
    return reduction.reduce(x, REDUCTIONS[op.type], axes.ints(), keep_dims)


@rule("TopKV2", shaped_by=[1])
def top_k(op: TensorflowOp, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The largest values along the last axis, and their indices."""
    (size,) = sizes_in(count)
    return reduction.top_k(x, size)
