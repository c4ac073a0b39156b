"""TensorFlow 2's TensorLists and TensorFlow 1's TensorArrays.

A TensorArray has a handle and a flow, a number that only orders its reads and writes. Here the flow is the list.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Shape
from armconv.ir.lowering import Tensor, indexing, shaping
from armconv.parsers.tensorflow.op import TensorflowOp, data_type, operator
from armconv.parsers.tensorflow.tensor_list import TensorList, unwritten

list_operator = functools.partial(operator, takes_8_bit=True, takes_lists=True)
StatedShape = tuple[int | None, ...] | None


def _list(x: Tensor) -> TensorList:
    if not isinstance(x, TensorList):
        raise ConversionError("its list does not come from a TensorList or TensorArray operator")
    return x


def _item(x: Tensor) -> Tensor:
    require(not isinstance(x, TensorList), "lists of lists are not supported")
    return x


def _shape(stated: Tensor | StatedShape) -> Shape | None:
    """The shape of a list's items, if all of it is known."""
    if isinstance(stated, Tensor):
        stated = tuple(stated.ints()) if stated.rank else None
    if stated is None:
        return None
    known = tuple(size for size in stated if size is not None and size >= 0)
    return known if known == stated else None


def _stacked(source: Tensor, indices: Tensor | None, shape: Tensor | StatedShape, dtype: str) -> Tensor:
    """The items at the indices, or all of them, along a new first axis."""
    items = _list(source)
    if indices is not None and not indices.has_value:
        return indexing.gather(_stacked(source, None, shape, dtype), indices)
    positions = range(len(items.items)) if indices is None else indices.ints()
    if not positions:
        one = shaping.unsqueeze(items.zeros(_shape(shape), data_type(dtype).numpy), [0])
        return shaping.index(one, slice(0))
    return shaping.stack(items.read(positions, _shape(shape), data_type(dtype).numpy), 0)


def _read(source: Tensor, index: Tensor, shape: Tensor | StatedShape, dtype: str) -> Tensor:
    if not index.has_value:
        return _stacked(source, index.reshape([]), shape, dtype)
    return _list(source).read([int(index.item())], _shape(shape), data_type(dtype).numpy)[0]


def _scattered(target: Tensor, indices: Tensor, x: Tensor, can_grow: bool) -> TensorList:
    return _list(target).written(indices.ints(), shaping.unstack(_item(x), 0), can_grow)


def _count(op: TensorflowOp, numbers: int | Sequence[int], dtype: type = np.int32) -> Tensor:
    return op.builder.constant(np.array(numbers, dtype))


def _joined(op: TensorflowOp, source: Tensor) -> tuple[Tensor, Tensor]:
    """All items joined along their first axis, and the length of each."""
    items = list(filter(None, _list(source).items))
    require(0 < len(items) == len(_list(source).items), "it joins a list that is empty, or not wholly written")
    return shaping.concat(items, 0), _count(op, [item.shape[0] for item in items], np.int64)


@list_operator("TensorListReserve", "EmptyTensorList")
def reserve(op: TensorflowOp, shape: Tensor, count: Tensor) -> Tensor:
    """A list of `count` unwritten items, or an empty one that may grow to that many."""
    return TensorList(op.builder, unwritten(int(count.item()) if op.type == "TensorListReserve" else 0), _shape(shape))


@list_operator("TensorListFromTensor")
def from_tensor(op: TensorflowOp, x: Tensor, shape: Tensor) -> Tensor:
    """The slices of x along its first axis."""
    return TensorList(op.builder, shaping.unstack(_item(x), 0), x.shape[1:])


@list_operator("TensorListScatter", "TensorListScatterV2")
def scatter_into_new(
    op: TensorflowOp, x: Tensor, indices: Tensor, shape: Tensor, count: Tensor | None = None
) -> Tensor:
    """A new list of at least `count` items, with the slices of x at the indices."""
    empty = TensorList(op.builder, unwritten(max(int(count.item()), 0) if count else 0), x.shape[1:])
    return _scattered(empty, indices, x, can_grow=True)


@list_operator("TensorListScatterIntoExistingList")
def scatter(op: TensorflowOp, target: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    """The list with the slices of x at the indices."""
    return _scattered(target, indices, x, can_grow=True)


@list_operator("TensorListSetItem")
def set_item(
    op: TensorflowOp,
    target: Tensor,
    index: Tensor,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> Tensor:
    """The list with one item replaced."""
    return _list(target).written([int(index.item())], [_item(item)], resize_if_index_out_of_bounds)


@list_operator("TensorListPushBack")
def push(op: TensorflowOp, target: Tensor, item: Tensor) -> Tensor:
    """The list with one more item."""
    return _list(target).written([len(_list(target).items)], [_item(item)], can_grow=True)


@list_operator("TensorListPopBack")
def pop(op: TensorflowOp, source: Tensor, shape: Tensor, *, element_dtype: str) -> tuple[Tensor, Tensor]:
    """The list without its last item, and that item."""
    items = _list(source).items
    return _list(source).with_items(items[:-1]), _read(source, _count(op, len(items) - 1), shape, element_dtype)


@list_operator("TensorListResize")
def resize(op: TensorflowOp, source: Tensor, count: Tensor) -> Tensor:
    """The list cut off at a length, or filled up to it with unwritten items."""
    room = unwritten(int(count.item()))
    return _list(source).with_items([*_list(source).items, *room][: len(room)])


@list_operator("TensorListGetItem")
def get_item(op: TensorflowOp, source: Tensor, index: Tensor, shape: Tensor, *, element_dtype: str) -> Tensor:
    """One item. Its index may be computed."""
    return _read(source, index, shape, element_dtype)


@list_operator("TensorListGather")
def gather(op: TensorflowOp, source: Tensor, indices: Tensor, shape: Tensor, *, element_dtype: str) -> Tensor:
    """The items at the indices, along a new first axis."""
    return _stacked(source, indices, shape, element_dtype)


@list_operator("TensorListStack")
def stack(op: TensorflowOp, source: Tensor, shape: Tensor, *, element_dtype: str, num_elements: int = -1) -> Tensor:
    """All items, along a new first axis."""
    count = len(_list(source).items)
    require(num_elements in (-1, count), f"it expects {num_elements} items, but the list has {count}")
    return _stacked(source, None, shape, element_dtype)


@list_operator("TensorListConcatV2")
def concat(op: TensorflowOp, source: Tensor, shape: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """All items joined along their first axis, and the length of each."""
    return _joined(op, source)


@list_operator("TensorListLength")
def length(op: TensorflowOp, source: Tensor) -> Tensor:
    """The number of items, as a constant."""
    return _count(op, len(_list(source).items))


@list_operator("TensorArrayV3")
def new_array(
    op: TensorflowOp, count: Tensor, *, element_shape: StatedShape = None, dynamic_size: bool = False
) -> tuple[Tensor, Tensor]:
    """The handle and the flow of an array of unwritten items."""
    array = TensorList(op.builder, unwritten(int(count.item())), _shape(element_shape), dynamic_size)
    return array, array


@list_operator("TensorArrayWriteV3")
def write_array(op: TensorflowOp, handle: Tensor, index: Tensor, item: Tensor, flow: Tensor) -> Tensor:
    """The flow after one item is written."""
    return _list(flow).written([int(index.item())], [_item(item)])


@list_operator("TensorArrayScatterV3")
def scatter_array(op: TensorflowOp, handle: Tensor, indices: Tensor, x: Tensor, flow: Tensor) -> Tensor:
    """The flow after the slices of x are written at the indices."""
    return _scattered(flow, indices, x, can_grow=False)


@list_operator("TensorArrayReadV3")
def read_array(op: TensorflowOp, handle: Tensor, index: Tensor, flow: Tensor, *, dtype: str) -> Tensor:
    """One item. Its index may be computed."""
    return _read(flow, index, None, dtype)


@list_operator("TensorArrayGatherV3")
def gather_array(
    op: TensorflowOp, handle: Tensor, indices: Tensor, flow: Tensor, *, dtype: str, element_shape: StatedShape = None
) -> Tensor:
    """The items at the indices, along a new first axis."""
    return _stacked(flow, indices, element_shape, dtype)


@list_operator("TensorArrayConcatV3")
def concat_array(
    op: TensorflowOp, handle: Tensor, flow: Tensor, *, element_shape_except0: StatedShape = None
) -> tuple[Tensor, Tensor]:
    """All items joined along their first axis, and the length of each."""
    return _joined(op, flow)


@list_operator("TensorArraySizeV3")
def array_size(op: TensorflowOp, handle: Tensor, flow: Tensor) -> Tensor:
    """The number of items, as a constant."""
    return length(op, flow)
