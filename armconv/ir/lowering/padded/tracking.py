"""Follows sizes through a model's shape arithmetic.

That arithmetic is lowered like any other. This analysis reads the layers, and says which `Size` each element holds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.layers import BinaryOperation, ComparisonOperation, ReduceOperation
from armconv.ir.lowering import arithmetic, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.sizes import Size, tracked_tensors
from armconv.ir.lowering.padded.tensor import Padded
from armconv.ir.lowering.tensor import Builder, Tensor
from armconv.ir.lowering.value_ranges import value_range

# A larger tensor is data, and not a shape.
_MAX_ELEMENTS = 64
_Function = Callable[[Size, Size], Size | None]


def _quotient(a: Size, b: Size) -> Size | None:
    """Rounding down and rounding toward zero agree where nothing is negative."""
    return a // b.constant if b.is_fixed and b.constant > 0 and a.low >= 0 else None


_BINARY: dict[BinaryOperation, _Function] = {
    BinaryOperation.Add: operator.add,
    BinaryOperation.Sub: operator.sub,
    BinaryOperation.Mul: operator.mul,
    BinaryOperation.Div: _quotient,
    BinaryOperation.FloorDiv: _quotient,
    BinaryOperation.Minimum: sizes.minimum,
    BinaryOperation.Maximum: sizes.maximum,
}
_REDUCTIONS: dict[ReduceOperation, _Function] = {
    ReduceOperation.Sum: operator.add,
    ReduceOperation.Prod: operator.mul,
    ReduceOperation.Min: sizes.minimum,
    ReduceOperation.Max: sizes.maximum,
}


def depends_on_sizes(x: Tensor) -> bool:
    """Whether x is shape arithmetic on a size that is not fixed."""
    return _analyse(x) is not None


def has_sizes_from_data(builder: Builder) -> bool:
    """Whether any size in the network is a number that the model computes."""
    tracked = [entries for entries in tracked_tensors(builder).values() if entries is not None]
    return any(size.is_from_data for entries in tracked for size in entries.flat)


def follow(x: Tensor) -> None:
    """From now on, take computed integers that decide a shape for sizes, and so all that they are computed from."""
    known = tracked_tensors(x.builder)
    pending = [] if isinstance(x, Padded) or not _may_hold_sizes(x.info) else [x]
    seen = set()
    while pending:
        tensor = pending.pop()
        if tensor.slot in seen or tensor.has_value or known.get(tensor.slot) is not None:
            continue
        seen.add(tensor.slot)
        if tensor.operands and all(_may_hold_sizes(operand.info) for operand in tensor.operands):
            known.pop(tensor.slot, None)
            pending += tensor.operands
        else:
            known[tensor.slot] = _unknown_sizes(tensor)


def sizes_in(x: Tensor) -> list[Size]:
    """The elements of an integer tensor, as a flat list. Refuses one that is neither constant nor tracked."""
    entries = _analyse(x)
    return list(map(Size, x.ints()) if entries is None else entries.flat)


def fold_if_fixed(x: Tensor) -> Tensor:
    """x as a constant if it holds only fixed sizes, as the 4 that is taken from the shape [n, 4] does."""
    entries = _analyse(x)
    if entries is None or not all(size.is_fixed for size in entries.flat):
        return x
    dtype = np.bool_ if x.dtype is DataType.Boolean else np.int64
    return x.builder.constant(np.array([size.constant for size in entries.flat], dtype).reshape(x.shape))


def _may_hold_sizes(info: TensorInfo) -> bool:
    is_whole = info.dtype is DataType.Boolean or (info.dtype.is_integer and not info.is_scaled)
    return is_whole and info.size <= _MAX_ELEMENTS


def _analyse(x: Tensor) -> Array | None:
    """The size in each element, or None if x is not computed from one."""
    known = tracked_tensors(x.builder)
    if not known or isinstance(x, Padded):
        return None
    pending = [x]
    while pending:
        tensor = pending.pop()
        if tensor.slot in known:
            continue
        operands = tensor.operands if _may_hold_sizes(tensor.info) else []
        waiting = [operand for operand in operands if operand.slot not in known]
        if waiting:
            pending += [tensor, *waiting]
        elif all(known[operand.slot] is None for operand in operands):
            known[tensor.slot] = None
        else:
            known[tensor.slot] = _with_variables(tensor, _evaluate(tensor, operands), any(map(_has_data, operands)))
    return known[x.slot]


def _has_data(x: Tensor) -> bool:
    """Whether an analysed tensor holds numbers that are neither constants nor the sizes of tensors."""
    entries = tracked_tensors(x.builder)[x.slot]
    return not x.has_value if entries is None else any(size.is_from_data for size in entries.flat)


def _evaluate(x: Tensor, operands: Sequence[Tensor]) -> Array | None:
    """Compute x's layer on sizes. None stands for the whole, or for an element, where there is no rule."""
    if not all(_may_hold_sizes(operand.info) for operand in operands):
        return None
    entries = list(map(_entries, operands))
    match kind := x.kind:
        case layers.Cast() if x.dtype.is_integer:
            return entries[0]
        case layers.Reshape() | layers.Transpose() | layers.Slice() | layers.StridedSlice() | layers.Tile():
            return np.asarray(kind.compute(entries[0]))
        case layers.Concat():
            return np.concatenate(entries, kind.axis)
        case layers.Gather() if operands[1].has_value:
            return np.asarray(kind.compute(entries[0], operands[1].value))
        case layers.Select() if operands[0].has_value:
            return np.where(operands[0].value, entries[1], entries[2])
        case layers.ElementwiseBinary() if kind.operation in _BINARY:
            return np.asarray(np.frompyfunc(_BINARY[kind.operation], 2, 1)(*entries))
        case layers.Comparison():
            return np.asarray(np.frompyfunc(lambda a, b: _compare(a, kind.operation, b), 2, 1)(*entries))
        case layers.Reduce() if kind.operation in _REDUCTIONS:
            result = entries[0]
            for axis in kind.reduced_axes(result.ndim):
                result = np.frompyfunc(_REDUCTIONS[kind.operation], 2, 1).reduce(result, axis, keepdims=True)
            return result
    return None


def _compare(a: Size, operation: ComparisonOperation, b: Size) -> Size | None:
    """1 or 0 if the bounds settle the comparison."""
    difference = a - b
    signs = np.arange(np.sign(difference.low), np.sign(difference.high) + 1)
    outcomes = set(layers.Comparison(operation).compute(signs, np.array(0)).tolist())
    return Size(int(outcomes.pop())) if len(outcomes) == 1 else None


def _entries(x: Tensor) -> Array:
    if x.has_value:
        return np.array(list(map(Size, x.ints())), object).reshape(x.shape)
    entries = tracked_tensors(x.builder)[x.slot]
    return _unknown_sizes(x) if entries is None else entries


def _unknown_sizes(x: Tensor) -> Array:
    return x.builder.once(("unknown sizes", x.slot), lambda: _with_variables(x, None, is_from_data=True))


def _with_variables(x: Tensor, entries: Array | None, is_from_data: bool) -> Array:
    """The entries in x's shape, with a new variable for each that is unknown."""
    found = [None] * x.size if entries is None else list(entries.flat)
    complete = [size or _variable(x, index, is_from_data) for index, size in enumerate(found)]
    return np.array(complete, object).reshape(x.shape)


def _variable(x: Tensor, index: int, is_from_data: bool) -> Size:
    bounds = value_range(x.slot)
    element = shaping.index(arithmetic.cast(x, DataType.Signed32).reshape([-1]), slice(index, index + 1))
    return Size(0, ((sizes.Variable(element, int(bounds.low), int(bounds.high), is_from_data), 1),))
