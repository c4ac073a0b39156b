"""TopK, although Arm NN cannot sort.

A value's rank is the number of values that beat it, so comparing all pairs of a list sorts it in a fixed number of
layers. The lists stay short because the k best values lie in the k groups with the best maxima, and finding those
groups is a TopK of fewer values.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.base.frozen import frozen
from armconv.ir.graph import Array
from armconv.ir.layers import ArgMinMaxFunction, ComparisonOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, halves, logic, reduction, shaping
from armconv.ir.lowering.indexing.gathering import gather, gather_elements
from armconv.ir.lowering.intervals import MAX_EXACT_INTEGER
from armconv.ir.lowering.tensor import Tensor, never_overflows
from armconv.ir.lowering.value_ranges import value_range

# Pairs of values in one tensor, at 4 bytes each.
MAX_PAIRS = 2**28
# Beyond this many pairs, a list is sorted in pieces.
_PAIRS_AT_ONCE = 2**24
# An index must stay exact, with padding too.
MAX_LENGTH = MAX_EXACT_INTEGER // 2
# Up to this k, finding one value at a time takes fewer layers than ranking does.
_MAX_ROUNDS = 6
# What the layers of one more stage cost, as a number of pairs.
_STAGE_COST = 2**17


@never_overflows
def top_k(x: Tensor, count: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest values along an axis, and their indices: best first, and ties in order."""
    axis = x.axis(axis)
    length = x.shape[axis]
    require(0 <= count <= length, f"k must be from 0 to {length}, not {count}")
    if not count or not x.size:
        nothing = np.empty(replace_at(x.shape, axis, count), np.int32)
        return shaping.along(x, axis, slice(count)), x.builder.constant(nothing)
    if x.has_value:
        order = _stable_order(x.value, axis, largest).take(range(count), axis)
        values = np.take_along_axis(x.value, order, axis)
        return x.builder.constant(values, x.info.with_shape(order.shape)), x.builder.constant(order)
    require(length <= MAX_LENGTH, f"it sorts {length:,} values, and the limit is {MAX_LENGTH:,}")
    if x.dtype.is_integer and value_range(x.slot).magnitude > MAX_EXACT_INTEGER:
        indices = _best_by_halves(x, count, axis, largest)
        return gather_elements(x, indices, axis), indices
    real = arithmetic.to_float(x)
    keys = real if largest else -real
    if count <= _MAX_ROUNDS:
        indices = _best_by_rounds(keys, count, axis)
    else:
        lists = keys.move_axis(axis, -1)
        best = _best_by_stages(lists.reshape([-1, length]), count)
        indices = best.reshape([*lists.shape[:-1], count]).move_axis(-1, axis)
    return gather_elements(x, indices, axis), indices


def _best_by_halves(x: Tensor, count: int, axis: int, largest: bool) -> Tensor:
    """The indices of the best integers, of any size: sorted by their lower halves, and then by the upper ones."""
    if count == 1:
        return reduction.arg_extreme(x, ArgMinMaxFunction.Max if largest else ArgMinMaxFunction.Min, axis, True)
    high, low = halves.split(x)
    _, by_low = top_k(low, x.shape[axis], axis, largest)
    _, best = top_k(gather_elements(high, by_low, axis), count, axis, largest)
    return gather_elements(by_low, best, axis)


def _stable_order(values: Array, axis: int, descending: bool) -> Array:
    """As np.argsort, with ties in order. Negating would overflow integers."""
    if not descending:
        return np.argsort(values, axis, kind="stable")
    from_end = np.argsort(np.flip(values, axis), axis, kind="stable")
    return np.asarray(values.shape[axis] - 1 - np.flip(from_end, axis))


def _best_by_rounds(keys: Tensor, count: int, axis: int) -> Tensor:
    """The indices of the largest keys. Each round finds the best key and masks it."""
    if count > 1:
        # Kept finite, so that a value already taken loses even to one that was -inf.
        keys = arithmetic.maximum(keys, -arithmetic.FLOAT_MAX)
    positions = np.arange(keys.shape[axis]).reshape(replace_at((1,) * keys.rank, axis, -1))
    found = [reduction.arg_extreme(keys, ArgMinMaxFunction.Max, axis, keep_dims=True)]
    while len(found) < count:
        distance = arithmetic.absolute(arithmetic.to_float(found[-1]) - positions)
        # -inf at the position just found, and +inf elsewhere.
        ceiling = arithmetic.linear(arithmetic.clip(distance, 0, 1), 2, -1) * math.inf
        keys = arithmetic.minimum(keys, ceiling)
        found.append(reduction.arg_extreme(keys, ArgMinMaxFunction.Max, axis, keep_dims=True))
    return shaping.concat(found, axis)


@frozen
class _Lists:
    """Rows of keys, and the index that each key had at first. The indices of a row are distinct, and below `bound`."""

    keys: Tensor
    indices: Tensor
    bound: int

    @staticmethod
    def numbered(keys: Tensor) -> _Lists:
        """The rows of a matrix, each with the indices from 0."""
        length = keys.shape[1]
        indices = np.broadcast_to(np.arange(length, dtype=np.int32), keys.shape)
        return _Lists(keys, keys.builder.constant(indices), length)

    def moved(self, move: Callable[[Tensor], Tensor]) -> _Lists:
        """The lists with their keys and indices rearranged alike."""
        return _Lists(move(self.keys), move(self.indices), self.bound)


def _best_by_stages(keys: Tensor, count: int) -> Tensor:
    """The indices of the largest keys in each row of a matrix."""
    rows, length = keys.shape
    levels = []
    for size in _group_sizes(rows, length, count):
        groups = _padded(keys, -keys.shape[1] % size).reshape([rows, -1, size])
        levels.append((groups, keys.shape[1]))
        # Not a Reduce, as CpuRef's maximum of nothing but -inf is finite.
        winners = reduction.arg_extreme(groups, ArgMinMaxFunction.Max, 2, keep_dims=True)
        keys = gather_elements(groups, winners, 2).reshape([rows, -1])
    best = _best_indices(_Lists.numbered(keys), count, keys.shape[1])
    for groups, unpadded in reversed(levels):
        _, group_count, size = groups.shape
        members = gather(groups, best, 1, batch_dims=1)
        indices = shaping.unsqueeze(best * size, [2]) + np.arange(size)
        candidates = _Lists(members, indices, group_count * size).moved(lambda x: x.reshape([rows, -1]))
        best = _best_indices(candidates, count, unpadded)
    return best


def _group_sizes(rows: int, length: int, count: int) -> list[int]:
    """The cheapest way to shrink the lists: the size of the groups at each stage but the last."""

    def plan(stages: int) -> tuple[int, list[int]]:
        sizes = []
        remaining = length
        for left in range(stages, 1, -1):
            size = round((remaining / count) ** (1 / left))
            if size > 1:
                sizes.append(size)
                remaining = shaping.ceil_div(remaining, size)
        lengths = [remaining, *(count * size for size in sizes)]
        return sum(_cost(rows, each) for each in lengths), sizes

    return min(map(plan, range(1, (length // count).bit_length() + 1)))[1]


def _cost(rows: int, length: int) -> int:
    """What sorting these lists costs, as a number of pairs."""
    pieces, piece_length = _pieces(rows, length)
    cost = _STAGE_COST + rows * pieces * piece_length**2
    return cost if pieces == 1 else 4 * cost


def _pieces(rows: int, length: int) -> tuple[int, int]:
    """How many pieces to sort each list in, and their length, as `_columnsort` needs them."""
    pieces = int((length / 2) ** (1 / 3))
    if rows * length**2 <= _PAIRS_AT_ONCE or pieces <= 4:
        return 1, length
    # At least 2 * pieces**2, even, and a multiple of the number of pieces.
    return pieces, shaping.ceil_div(length, 2 * pieces**2) * 2 * pieces


def _padded(keys: Tensor, extra: int) -> Tensor:
    """The rows with keys after them that beat nothing."""
    return shaping.pad(keys, [(0, 0), (0, extra)], -math.inf)


def _best_indices(lists: _Lists, count: int, unpadded: int) -> Tensor:
    """The indices of the `count` best keys of each list, best first. Those of the padding start at `unpadded`."""
    pieces, piece_length = _pieces(*lists.keys.shape)
    if pieces == 1:
        best = gather_elements(lists.indices, _order(lists, count), 1)
    else:
        best = shaping.along(_columnsort(lists, pieces, piece_length), 1, slice(count))
    # Padding loses to every number. Next to NaN it may not, and a Gather must still stay inside its tensor.
    return arithmetic.minimum(best, unpadded - 1)


def _order(lists: _Lists, count: int) -> Tensor:
    """Where in each list its best key is, its second best, and so on."""
    pairs = lists.keys.size * lists.keys.shape[1]
    require(pairs <= MAX_PAIRS, f"sorting compares {pairs:,} pairs of values here, and the limit is {MAX_PAIRS:,}")
    places = np.arange(count).reshape(-1, 1)
    distances = arithmetic.squared_difference(shaping.unsqueeze(_ranks(lists), [1]), places)
    return reduction.arg_extreme(distances, ArgMinMaxFunction.Min, 2)


def _ranks(lists: _Lists) -> Tensor:
    """For each key, how many of its list are larger, or equal and of a lower index."""
    keys = lists.keys
    is_larger = logic.compare(shaping.unsqueeze(keys, [2]), ComparisonOperation.Greater, shaping.unsqueeze(keys, [1]))
    # One larger key outweighs any difference of indices. A power of two keeps the product exact.
    step = 1 << (lists.bound - 1).bit_length()
    weighted = arithmetic.linear(_count(arithmetic.to_float(is_larger)), step)
    indices = arithmetic.to_float(lists.indices)
    if keys.shape[1] * step <= MAX_EXACT_INTEGER:
        lead = _differences(weighted + indices)
    else:
        lead = _differences(weighted) + _differences(indices)
    return _count(arithmetic.clip(lead, 0, 1))


def _differences(x: Tensor) -> Tensor:
    """x[row, j] - x[row, i], at [row, i, j]."""
    return shaping.unsqueeze(x, [1]) - shaping.unsqueeze(x, [2])


def _count(flags: Tensor) -> Tensor:
    """How many ones each column has. Before 21.02 a sum is a mean times a count, so it is rounded."""
    return arithmetic.floor(arithmetic.linear(reduction.reduce_sum(flags, [1], keep_dims=False), 1, 0.5))


def _columnsort(lists: _Lists, pieces: int, piece_length: int) -> Tensor:
    """The indices of each list, best key first, by Leighton's columnsort: four rounds that each sort the pieces."""
    rows, length = lists.keys.shape
    extra = pieces * piece_length - length
    extra_indices = np.broadcast_to(lists.bound + np.arange(extra, dtype=np.int32), (rows, extra))
    indices = shaping.concat([lists.indices, lists.keys.builder.constant(extra_indices)], 1)
    lists = _Lists(_padded(lists.keys, extra), indices, lists.bound + extra)

    def sort_pieces(whole: _Lists) -> _Lists:
        short = whole.moved(lambda x: x.reshape([-1, piece_length]))
        order = _order(short, piece_length)
        return short.moved(lambda x: gather_elements(x, order, 1).reshape([rows, -1]))

    lists = sort_pieces(lists).moved(lambda x: x.reshape([rows, piece_length, pieces]).move_axis(1, 2))
    lists = sort_pieces(lists).moved(lambda x: x.reshape([rows, pieces, piece_length]).move_axis(1, 2))
    lists = sort_pieces(lists)
    # Each key is now within half a piece of its place.
    half = piece_length // 2
    middle = sort_pieces(lists.moved(lambda x: shaping.along(x, 1, slice(half, -half))))
    first = shaping.along(lists.indices, 1, slice(half))
    last = shaping.along(lists.indices, 1, slice(-half, None))
    return shaping.concat([first, middle.indices, last], 1)
