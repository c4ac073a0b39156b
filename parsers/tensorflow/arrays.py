"""Constants, and the operators that pass on, rearrange, cut or join tensors."""

from __future__ import annotations

import math

import numpy as np

from armconv.errors import require
from armconv.graph import Array
from armconv.lowering import Tensor, indexing, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.tensorflow.graph_def import StoredTensor
from armconv.parsers.tensorflow.op import Op, converts, converts_any_type

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@converts("Const")
def constant(op: Op) -> Tensor:
    require(isinstance(op.get("value"), StoredTensor), "its value is no tensor")
    return op.builder.constant(op.get("value").decode())


@converts_any_type("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "EnsureShape")
def identity(_: Op, x: Tensor) -> Tensor:
    return x


@converts_any_type("IdentityN")
def identities(_: Op, *tensors: Tensor) -> tuple[Tensor, ...]:
    return tensors


@converts_any_type("PlaceholderWithDefault")
def default(op: Op, x: Tensor) -> Tensor:
    op.builder.note(f"The placeholder {op.name!r} takes its default; --input-name makes it an input.")
    return x


@converts_any_type("Switch")
def switch(_: Op, x: Tensor, predicate: Tensor) -> list[Tensor | None]:
    require(predicate.is_constant, "Arm NN has no branches; freeze the graph with a constant for this predicate")
    return [None, x] if predicate.item() else [x, None]


@converts_any_type("Merge")
def merge(_: Op, *live: Tensor) -> Tensor:
    require(len(live) == 1, "more than one of its branches can run, and Arm NN has no branches")
    return live[0]


def _integers(op: Op, values: int | tuple[int, ...]) -> Tensor:
    return op.builder.constant(np.array(values, np.int64 if op.get("out_type", "int32") == "int64" else np.int32))


@converts_any_type("Shape", "ShapeN")
def shapes(op: Op, *tensors: Tensor) -> list[Tensor]:
    return [_integers(op, x.shape) for x in tensors]


@converts_any_type("Size", "Rank")
def count(op: Op, x: Tensor) -> Tensor:
    return _integers(op, x.size if op.type == "Size" else x.rank)


@converts_any_type("Fill")
def fill(op: Op, shape: Tensor, value: Tensor) -> Tensor:
    require(min(shape.ints(), default=0) >= 0, f"{shape.ints()} is no shape")
    return op.builder.full(shape.ints(), value.value) if value.is_constant else broadcast_to(op, value, shape)


@converts_any_type("ZerosLike", "OnesLike")
def fill_like(op: Op, x: Tensor) -> Tensor:
    return op.builder.full(x.shape, np.array(op.type == "OnesLike", x.dtype.numpy))


@converts("Range")
def number_range(op: Op, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    length = math.ceil((limit.value - start.value).item() / delta.item())
    require(length >= 0, "its delta leads away from its limit")
    check_size([length], itemsize=8)
    values: Array = start.value + np.arange(length, dtype=start.dtype.numpy) * delta.value
    return op.builder.constant(values)


@converts_any_type("Reshape")
def reshape(_: Op, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape(shape.ints())


@converts_any_type("Squeeze")
def squeeze(op: Op, x: Tensor) -> Tensor:
    return shaping.squeeze(x, op.get("squeeze_dims", []) or None)


@converts_any_type("ExpandDims")
def expand_dims(_: Op, x: Tensor, axis: Tensor) -> Tensor:
    return shaping.unsqueeze(x, [int(axis.item())])


@converts_any_type("Transpose")
def transpose(_: Op, x: Tensor, order: Tensor) -> Tensor:
    return x.transpose(order.ints())


@converts_any_type("Concat", "ConcatV2")
def concat(op: Op, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    parts = [first, second, *others]
    axis = parts.pop(0 if op.type == "Concat" else -1)
    return shaping.concat(parts, int(axis.item()))


@converts_any_type("Pack", "Stack")
def pack(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    """Stack is the name that Arm NN's own parser also took."""
    return shaping.stack([first, *others], op.get("axis", 0))


@converts_any_type("Unpack")
def unpack(op: Op, x: Tensor) -> list[Tensor]:
    axis = x.axis(op.get("axis", 0))
    require(x.shape[axis] == op.get("num"), f"axis {axis} of {list(x.shape)} does not have {op.get('num')} entries")
    return shaping.unstack(x, axis)


@converts_any_type("Split")
def split(op: Op, axis: Tensor, x: Tensor) -> list[Tensor]:
    return shaping.split(x, int(axis.item()), op.get("num_split"))


@converts_any_type("SplitV")
def split_by_sizes(op: Op, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    require(sizes.size == op.get("num_split"), f"it has {sizes.size} sizes for {op.get('num_split')} parts")
    return shaping.split(x, int(axis.item()), sizes.ints())


@converts_any_type("Slice")
def slice_tensor(_: Op, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    axes = zip(begin.ints(), size.ints(), x.shape, strict=True)
    kept = [range(start, full if length == -1 else start + length) for start, length, full in axes]
    inside = all(0 <= cells.start <= cells.stop <= full for cells, full in zip(kept, x.shape, strict=True))
    require(inside, f"a slice of {size.ints()} at {begin.ints()} lies outside {list(x.shape)}")
    return shaping.slice_ranges(x, kept)


@converts_any_type("StridedSlice")
def strided_slice(op: Op, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    masks = {name: op.get(name, 0) for name in _MASKS}
    # TensorFlow takes a shrunk axis at its begin, masked or not.
    masks["begin_mask"] &= ~masks["shrink_axis_mask"]
    return shaping.masked_slice(x, begin.ints(), end.ints(), strides.ints(), **masks)


@converts_any_type("ReverseV2")
def reverse(_: Op, x: Tensor, axes: Tensor) -> Tensor:
    return shaping.flip(x, axes.ints())


@converts_any_type("Gather", "GatherV2")
def gather(op: Op, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor:
    batch_dims = op.get("batch_dims", 0)
    batch_dims += indices.rank * (batch_dims < 0)
    return indexing.gather(x, indices, int(axis.item()) if axis else 0, batch_dims)


@converts_any_type("GatherNd")
def gather_nd(_: Op, x: Tensor, indices: Tensor) -> Tensor:
    return indexing.gather_nd(x, indices)


@converts("OneHot")
def one_hot(op: Op, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    return indexing.one_hot(indices, int(depth.item()), on, off, op.get("axis", -1))


@converts_any_type("Pad", "PadV2")
def pad(_: Op, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    return shaping.pad(x, pads.value.tolist(), value.item() if value else 0)


@converts_any_type("MirrorPad")
def mirror_pad(op: Op, x: Tensor, pads: Tensor) -> Tensor:
    return shaping.pad(x, pads.value.tolist(), mode=op.choice("mode", "REFLECT", "SYMMETRIC").lower())


@converts_any_type("Tile")
def tile(_: Op, x: Tensor, multiples: Tensor) -> Tensor:
    return shaping.tile(x, multiples.ints())


@converts_any_type("BroadcastTo")
def broadcast_to(_: Op, x: Tensor, shape: Tensor) -> Tensor:
    return shaping.broadcast_to(x, shape.ints())
