"""Constants, and the operators that pass on, rearrange, cut or join tensors."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array, Shape
from armconv.ir.lowering import Tensor, indexing, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tensorflow.op import TensorflowOp, check_choice, operator


@operator("Const")
def constant(op: TensorflowOp, *, value: Tensor) -> Tensor:
    """The tensor that the node stores."""
    return value


@operator(
    "Identity",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
    "CheckNumerics",
    "EnsureShape",
    takes_8_bit=True,
    takes_lists=True,
)
def identity(op: TensorflowOp, x: Tensor) -> Tensor:
    """The input itself. Checks and gradients mean nothing in inference."""
    return x


@operator("IdentityN", takes_8_bit=True, takes_lists=True)
def identities(op: TensorflowOp, *tensors: Tensor) -> tuple[Tensor, ...]:
    """The inputs themselves."""
    return tensors


@operator("PlaceholderWithDefault", takes_8_bit=True)
def default(op: TensorflowOp, x: Tensor) -> Tensor:
    """The default of a placeholder that the user has not made an input."""
    op.builder.note(f"The placeholder {op.name!r} takes its default; --input-name makes it an input.")
    return x


@operator("Switch", takes_8_bit=True, takes_lists=True)
def switch(op: TensorflowOp, x: Tensor, predicate: Tensor) -> list[Tensor | None]:
    """Pass x to output 1 if the constant predicate is true, and otherwise to output 0."""
    require(predicate.has_value, "Arm NN has no branches; freeze the graph with a constant for this predicate")
    return [None, x] if predicate.item() else [x, None]


@operator("Merge", takes_8_bit=True, takes_lists=True)
def merge(op: TensorflowOp, *live: Tensor) -> Tensor:
    """The one input that is left after dead branches were removed."""
    require(len(live) == 1, "more than one of its branches can run, and Arm NN has no branches")
    return live[0]


@operator("Shape", "ShapeN", takes_8_bit=True)
def shapes(op: TensorflowOp, *tensors: Tensor, out_type: str = "int32") -> list[Tensor]:
    """The shape of each input, as a constant."""
    return [_integers(op, x.shape, out_type) for x in tensors]


@operator("Size", "Rank", takes_8_bit=True)
def count(op: TensorflowOp, x: Tensor, *, out_type: str = "int32") -> Tensor:
    """The number of elements or of axes, as a constant."""
    return _integers(op, x.size if op.type == "Size" else x.rank, out_type)


def _integers(op: TensorflowOp, values: int | Shape, out_type: str) -> Tensor:
    return op.builder.constant(np.array(values, np.int64 if out_type == "int64" else np.int32))


@operator("Fill", takes_8_bit=True)
def fill(op: TensorflowOp, shape: Tensor, value: Tensor) -> Tensor:
    """A tensor of this shape, filled with one value."""
    require(min(shape.ints(), default=0) >= 0, f"{shape.ints()} is no shape")
    return op.builder.full(shape.ints(), value.value) if value.has_value else broadcast_to(op, value, shape)


@operator("ZerosLike", "OnesLike", takes_8_bit=True)
def fill_like(op: TensorflowOp, x: Tensor) -> Tensor:
    """Zeros or ones of x's shape and type."""
    return op.builder.full(x.shape, np.array(1 if op.type == "OnesLike" else 0, x.dtype.numpy))


@operator("Range")
def number_range(op: TensorflowOp, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """The numbers from start up to limit, as a constant."""
    length = math.ceil((limit.value - start.value).item() / delta.item())
    require(length >= 0, f"its delta {delta.item()} leads away from its limit {limit.item()}")
    check_size([length], itemsize=8)
    values: Array = start.value + np.arange(length, dtype=start.dtype.numpy) * delta.value
    return op.builder.constant(values)


@operator("Reshape", takes_8_bit=True)
def reshape(op: TensorflowOp, x: Tensor, shape: Tensor) -> Tensor:
    """Give x a constant shape."""
    return x.reshape(shape.ints())


@operator("Squeeze", takes_8_bit=True)
def squeeze(op: TensorflowOp, x: Tensor, *, squeeze_dims: Shape = ()) -> Tensor:
    """Drop the listed axes, or all of size 1."""
    return shaping.squeeze(x, squeeze_dims or None)


@operator("ExpandDims", takes_8_bit=True)
def expand_dims(op: TensorflowOp, x: Tensor, axis: Tensor) -> Tensor:
    """Insert an axis of size 1."""
    return shaping.unsqueeze(x, [int(axis.item())])


@operator("Transpose", takes_8_bit=True)
def transpose(op: TensorflowOp, x: Tensor, order: Tensor) -> Tensor:
    """Reorder the axes."""
    return x.transpose(order.ints())


@operator("Concat", "ConcatV2", takes_8_bit=True)
def concat(op: TensorflowOp, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    """Join tensors. The axis is the first input of Concat, and the last of ConcatV2."""
    pieces = [first, second, *others]
    axis = pieces.pop(0 if op.type == "Concat" else -1)
    return shaping.concat(pieces, int(axis.item()))


@operator("Pack", "Stack", takes_8_bit=True)
def pack(op: TensorflowOp, first: Tensor, *others: Tensor, axis: int = 0) -> Tensor:
    """Join tensors along a new axis. Stack is the name that Arm NN's own parser also took."""
    return shaping.stack([first, *others], axis)


@operator("Unpack", takes_8_bit=True)
def unpack(op: TensorflowOp, x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    """The slices of x along an axis."""
    require(x.shape[x.axis(axis)] == num, f"axis {axis} of {list(x.shape)} does not have {num} entries")
    return shaping.unstack(x, axis)


@operator("Split", takes_8_bit=True)
def split(op: TensorflowOp, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    """Split x into equal pieces."""
    return shaping.split(x, int(axis.item()), num_split)


@operator("SplitV", takes_8_bit=True)
def split_by_sizes(op: TensorflowOp, x: Tensor, sizes: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    """Split x into pieces of these sizes."""
    require(sizes.size == num_split, f"it has {sizes.size} sizes for {num_split} pieces")
    return shaping.split(x, int(axis.item()), sizes.ints())


@operator("Slice", takes_8_bit=True)
def slice_tensor(op: TensorflowOp, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """Slice x by a start and a size for each axis."""
    return shaping.slice_by_size(x, begin.ints(), size.ints())


@operator("StridedSlice", takes_8_bit=True)
def strided_slice(
    op: TensorflowOp,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Slice x as Python's indexing does."""
    return shaping.masked_slice(
        x,
        begin.ints(),
        end.ints(),
        strides.ints(),
        # TensorFlow takes a shrunk axis at its begin, masked or not.
        begin_mask=begin_mask & ~shrink_axis_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@operator("ReverseV2", takes_8_bit=True)
def reverse(op: TensorflowOp, x: Tensor, axes: Tensor) -> Tensor:
    """Reverse x along the axes."""
    return shaping.flip(x, axes.ints())


@operator("ReverseSequence", takes_8_bit=True)
def reverse_sequence(op: TensorflowOp, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """Reverse the first `length` time steps of each sequence of the batch."""
    return indexing.reverse_sequences(x, lengths, batch_dim, seq_dim)


@operator("Gather", "GatherV2", takes_8_bit=True)
def gather(op: TensorflowOp, x: Tensor, indices: Tensor, axis: Tensor | None = None, *, batch_dims: int = 0) -> Tensor:
    """Take slices of x along an axis."""
    if batch_dims < 0:
        batch_dims += indices.rank
    return indexing.gather(x, indices, int(axis.item()) if axis else 0, batch_dims)


@operator("GatherNd", takes_8_bit=True)
def gather_nd(op: TensorflowOp, x: Tensor, indices: Tensor) -> Tensor:
    """Take the slices of x that index tuples point to."""
    return indexing.gather_nd(x, indices)


@operator("OneHot")
def one_hot(op: TensorflowOp, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    """A new axis with `on` at each index, and `off` elsewhere."""
    return indexing.one_hot(indices, int(depth.item()), on, off, axis)


@operator("Pad", "PadV2", takes_8_bit=True)
def pad(op: TensorflowOp, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    """Pad x with a constant value."""
    return shaping.pad(x, pads.value.tolist(), value.item() if value else 0)


@operator("MirrorPad", takes_8_bit=True)
def mirror_pad(op: TensorflowOp, x: Tensor, pads: Tensor, *, mode: str = "REFLECT") -> Tensor:
    """Pad x with its mirror image."""
    check_choice("mode", mode, "REFLECT", "SYMMETRIC")
    return shaping.pad(x, pads.value.tolist(), mode=mode.lower())


@operator("Tile", takes_8_bit=True)
def tile(op: TensorflowOp, x: Tensor, multiples: Tensor) -> Tensor:
    """Repeat x along each axis."""
    return shaping.tile(x, multiples.ints())


@operator("BroadcastTo", takes_8_bit=True)
def broadcast_to(op: TensorflowOp, x: Tensor, shape: Tensor) -> Tensor:
    """Broadcast x to a constant shape."""
    return shaping.broadcast_to(x, shape.ints())
