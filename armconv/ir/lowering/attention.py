"""Scaled dot-product attention, with its masks, its cache and rotary positions.

Queries, keys and values are [batch, heads, tokens, features]. A mask is added to the scores, which are
[batch, heads, queries, keys].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, ReduceOperation
from armconv.ir.lowering import arithmetic, indexing, logic, matrices, reduction, shaping
from armconv.ir.lowering.tensor import Tensor, never_overflows
from armconv.ir.lowering.value_ranges import value_range


class Attention(NamedTuple):
    """The output of attention, and the steps on the way to it."""

    output: Tensor
    products: Tensor
    # The products after the soft cap.
    capped: Tensor
    # Those with the masks.
    scores: Tensor
    weights: Tensor


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Iterable[Tensor | None] = (),
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    zero_closed_rows: bool = False,
) -> Attention:
    """softmax(scale * query @ key.T + masks) @ value. Neighbouring heads of the query may share a key and a value.

    `sinks` has a score for each head that takes part in the softmax, and has no value. With `zero_closed_rows`, a query
    for which the masks are -inf throughout gives zeros, and not NaN.
    """
    batch, heads, length, depth = query.shape
    fits = key.shape[:3] == value.shape[:3] and key.shape[3] == depth and heads % key.shape[1] == 0
    require(fits, f"keys of {list(key.shape)} and values of {list(value.shape)} do not fit {list(query.shape)}")
    shape = (batch, heads, length, key.shape[2])
    # The queries that share a key are the rows of one matrix, so that no key is copied.
    grouped = [batch, key.shape[1], heads // key.shape[1] * length, -1]
    scaled = arithmetic.linear(query, depth**-0.5 if scale is None else scale)
    products = matrices.matmul(scaled.reshape(grouped), key.move_axis(3, 2)).reshape(shape)
    capped = products
    if softcap > 0:
        capped = arithmetic.linear(arithmetic.tanh(arithmetic.linear(products, 1 / softcap)), softcap)
    given = [mask.with_rank(4) for mask in masks if mask]
    mask = functools.reduce(Tensor.__add__, given) if given else None
    scores = capped + mask if mask else capped
    require(scores.shape == shape, f"its mask or bias does not fit scores of {list(shape)}")
    if sinks:
        column = shaping.broadcast_to(sinks.reshape([1, -1, 1, 1]), (*shape[:3], 1))
        weights = shaping.along(reduction.softmax(shaping.concat([scores, column], 3)), 3, slice(-1))
    elif mask and zero_closed_rows and _may_close_rows(mask):
        weights = softmax_with_zero_rows(capped, mask, layers.Softmax(3))
    else:
        weights = reduction.softmax(scores)
    output = matrices.matmul(weights.reshape(grouped), value).reshape([batch, heads, length, -1])
    return Attention(output, products, capped, scores, weights)


def _may_close_rows(mask: Tensor) -> bool:
    if mask.has_value:
        return bool(np.isneginf(mask.value).all(-1).any())
    return value_range(mask.slot).low == -math.inf


def softmax_with_zero_rows(products: Tensor | None, mask: Tensor, softmax: layers.Softmax) -> Tensor:
    """Softmax of the products plus a mask, with zeros for a row where the mask is all -inf. No NaN arises there."""
    is_open = arithmetic.cast(_open_positions(mask), DataType.Float32)
    row_is_open = reduction.reduce(is_open, ReduceOperation.Max, [softmax.axis], keep_dims=True)
    # Zero for a closed row, which makes it finite, and -inf for the others, which changes nothing.
    floor = arithmetic.minimum(arithmetic.linear(row_is_open, -2, 1) * math.inf, 0)
    lifted = arithmetic.maximum(mask, floor)
    finite_rows = lifted if products is None else products + lifted
    return finite_rows.apply(softmax) * row_is_open


def _open_positions(mask: Tensor) -> Tensor:
    """Where the mask is above -inf. If it was chosen by a condition, that is the condition."""
    if isinstance(mask.kind, layers.Select):
        condition, kept, dropped = mask.operands
        drops_to_minus_infinity = dropped.size == 1 and dropped.is_filled_with(-math.inf)
        if condition.shape == mask.shape and drops_to_minus_infinity and value_range(kept.slot).is_finite:
            return condition
    return logic.compare(mask, ComparisonOperation.Greater, -math.inf)


def mask_where(is_open: Tensor, closed: float = -math.inf) -> Tensor:
    """The mask that is 0 where a condition holds, and `closed` elsewhere."""
    builder = is_open.builder
    return logic.select(is_open.with_rank(4), builder.constant(0.0), builder.constant(closed))


def keys_below(ends: Tensor, keys: int) -> Tensor:
    """Whether each of this many keys comes before its sequence's end, as [batch, 1, 1, keys]."""
    return logic.compare(ends.reshape([-1, 1, 1, 1]), ComparisonOperation.Greater, np.arange(keys))


@never_overflows
def window_mask(starts: Tensor, queries: int, keys: int, before: int | None, after: int | None) -> Tensor | None:
    """The mask that lets a query see this many keys before and after its own position, where None is all.

    `starts` is the position of each sequence's first query. The result is None if every key is open.
    """
    # How far each key is ahead of each query, if the queries start at 0.
    ahead = np.arange(keys) - np.arange(queries).reshape(-1, 1)
    column = starts.reshape([-1, 1, 1, 1])
    conditions = []
    if before is not None:
        conditions.append(logic.compare(column, ComparisonOperation.LessOrEqual, ahead + min(before, keys + queries)))
    if after is not None:
        conditions.append(logic.compare(column, ComparisonOperation.GreaterOrEqual, ahead - min(after, keys + queries)))
    conditions = [each for each in conditions if not (each.has_value and each.value.all())]
    return mask_where(functools.reduce(logic.logical_and, conditions)) if conditions else None


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, heads * features] as [batch, heads, tokens, features]."""
    fits = x.rank == 3 and heads > 0 and x.shape[2] % heads == 0
    require(fits, f"{list(x.shape)} is not [batch, sequence, features] for {heads} heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).move_axis(2, 1)


def join_heads(x: Tensor) -> Tensor:
    """Undo `split_heads`."""
    return x.move_axis(1, 2).reshape([x.shape[0], x.shape[2], -1])


def appended(past: Tensor | None, new: Tensor) -> Tensor:
    """A cache that grows, with the new tokens after the old."""
    return shaping.concat([past, new], 2) if past else new


@never_overflows
def written(new: Tensor, past: Tensor | None, starts: Tensor, length: int) -> Tensor:
    """A cache of this length: each sequence's past up to its start, the new tokens, and then zeros.

    What the past holds from there on is never read, so it may be anything.
    """
    old = past.shape[2] if past else 0
    count = new.shape[2]
    both = shaping.pad(appended(past, new), [(0, 0), (0, 0), (0, 1), (0, 0)])
    places = np.arange(length)
    distances = places - starts.reshape([-1, 1])
    is_old = arithmetic.clip(-distances, 0, 1)
    sources = is_old * places + (1 - is_old) * (arithmetic.minimum(distances, count) + old)
    return take_tokens(both, sources)


@never_overflows
def overwritten(past: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    """A cache with the new tokens from each sequence's start on, and all its other rows as they were."""
    places = np.arange(past.shape[2])
    distances = places - starts.reshape([-1, 1])
    is_new = arithmetic.clip(arithmetic.minimum(distances + 1, new.shape[2] - distances), 0, 1)
    return take_tokens(appended(past, new), is_new * (distances + (past.shape[2] - places)) + places)


def take_tokens(x: Tensor, sources: Tensor, axis: int = 2) -> Tensor:
    """The tokens at these positions, which have a row for each sequence or one for all, and are kept inside x."""
    inside = arithmetic.clip(sources, 0, x.shape[axis] - 1)
    if sources.shape[0] == 1:
        return indexing.gather(x, inside.reshape([-1]), axis)
    return indexing.gather(shaping.broadcast_to(x, [sources.shape[0], 1, 1, 1]), inside, axis, batch_dims=1)


def rotate(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool) -> Tensor:
    """Turn pairs of x's first features by the angles of each token's position [batch, tokens].

    The tables have a row for each position, and a column for each pair. A pair is two neighbours if `interleaved`, and
    otherwise a feature from each half.
    """
    pairs = cosines.shape[-1]
    fits = cosines.rank == 2 and cosines.shape == sines.shape and 2 * pairs <= x.shape[3]
    require(fits, f"tables of {list(cosines.shape)} and {list(sines.shape)} do not fit heads of {x.shape[3]} features")
    cos, sin = (shaping.unsqueeze(indexing.gather(table, positions), [1]) for table in (cosines, sines))
    turned, rest = shaping.split(x, 3, [2 * pairs, -1])
    if interleaved:
        first, second = (shaping.along(turned, 3, slice(start, None, 2)) for start in (0, 1))
    else:
        first, second = shaping.split(turned, 3, 2)
    parts = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        parts = [shaping.stack([part.reshape([-1]) for part in parts], 1).reshape(turned.shape)]
    return shaping.concat([*parts, rest], 3)
