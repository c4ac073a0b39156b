"""Backward analysis of integers that index a table: the source fails unless they lie within it."""

from __future__ import annotations

import math

from armconv.base.frozen import frozen
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Layer, OutputSlot, analyses
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering.value_ranges import value_range

# Wider bounds say too little to be of use.
_MAX_BOUND = 2**30
_KEEP_EVERY_ELEMENT = (layers.Reshape, layers.Transpose, layers.Tile, layers.Concat, layers.Stack, layers.Pad)


@frozen
class IndexRange:
    """The values that indices can have without leaving their table."""

    low: int
    high: int
    # Otherwise the bounds hold only for the elements that are used at all.
    bounds_every_element: bool = True

    @property
    def magnitude(self) -> int:
        """The largest absolute value."""
        return max(abs(self.low), abs(self.high))


def index_range(tensor: OutputSlot) -> IndexRange | None:
    """What the tensor's values lie within, if they become indices into a table."""
    if not tensor.info.is_plain_integer:
        return None
    return analyses.backward(tensor.owner, index_range, _infer, _integer_readers)[tensor.index]


def _integer_readers(layer: Layer) -> list[Layer]:
    return [reader for reader in layer.consumers if _gives_integers(reader)]


def _gives_integers(layer: Layer) -> bool:
    return len(layer.outputs) == 1 and layer.output.info.is_plain_integer


def _infer(layer: Layer) -> list[IndexRange | None]:
    return [_combined([_required(reader) for reader in tensor.connections]) for tensor in layer.outputs]


def _combined(by_reader: list[IndexRange | None]) -> IndexRange | None:
    known = [each for each in by_reader if each]
    if binding := [each for each in known if each.bounds_every_element]:
        low = max(each.low for each in binding)
        high = min(each.high for each in binding)
        return IndexRange(low, high) if low <= high else None
    if not known or len(known) < len(by_reader):
        return None
    return IndexRange(min(each.low for each in known), max(each.high for each in known), bounds_every_element=False)


def _required(slot: InputSlot) -> IndexRange | None:
    """What one reader needs of a tensor."""
    layer = slot.owner
    kind = layer.kind
    if slot.index in kind.index_inputs:
        return _of_table(slot)
    result: IndexRange | None = layer.backward_analyses[index_range][0] if _gives_integers(layer) else None
    if result is None:
        return None
    if isinstance(kind, _KEEP_EVERY_ELEMENT):
        return result
    if kind.copies_bytes or isinstance(kind, layers.Gather):
        return IndexRange(result.low, result.high, bounds_every_element=False)
    return _of_operand(slot, kind.operation, result) if isinstance(kind, layers.ElementwiseBinary) else None


def _of_table(slot: InputSlot) -> IndexRange | None:
    layer = slot.owner
    match layer.kind, slot.index:
        case layers.Gather(axis=axis), 1:
            return IndexRange(0, layer.input_infos[0].shape[axis] - 1)
        case layers.ScatterNd(), 1:
            longest = max(layer.output.info.shape[: slot.source.info.shape[-1]])
            return IndexRange(-longest, longest - 1)
    return None


def _of_operand(slot: InputSlot, operation: BinaryOperation, result: IndexRange) -> IndexRange | None:
    other = value_range(slot.owner.inputs[1 - slot.index].source)
    match operation, slot.index:
        case BinaryOperation.Add, _:
            low, high = result.low - other.high, result.high - other.low
        case BinaryOperation.Sub, 0:
            low, high = result.low + other.low, result.high + other.high
        case BinaryOperation.Sub, 1:
            low, high = other.low - result.high, other.high - result.low
        case BinaryOperation.Mul, _ if other.low >= 1:
            low, high = min(result.low / other.low, 0), max(result.high / other.low, 0)
        case _:
            return None
    if max(-low, high) > _MAX_BOUND:
        return None
    return IndexRange(math.ceil(low), math.floor(high), result.bounds_every_element)
