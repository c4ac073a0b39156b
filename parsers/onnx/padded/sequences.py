"""Normalizations, products, recurrences and attention over a sequence that ends in padding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ReduceOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, attention, reduction, shaping
from armconv.ir.lowering.padded import Padded, Size, data_of, sizes_of
from armconv.ir.lowering.padded.reduction import reduce
from armconv.ir.lowering.padded.tensor import (
    NEEDS_FIXED_SIZES,
    broadcast_sizes,
    filled,
    is_real,
    stretch,
    variable_axes,
    with_sizes,
)
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.padded.rules import ordinary, rule


@rule("MatMul")
def matmul(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, in whose sums the padding counts as zeros."""
    a_rank, b_rank = data_of(a).rank, data_of(b).rank
    require(a_rank and b_rank, "a matrix product takes no scalars")
    batch = broadcast_sizes(op.builder, sizes_of(a)[:-2], sizes_of(b)[:-2])
    inner_axes = a_rank - 1, max(b_rank - 2, 0)
    depth = min(sizes_of(a)[-1], sizes_of(b)[inner_axes[1]], key=lambda size: (not size.is_fixed, size.high))
    operands = []
    for x, inner in zip((a, b), inner_axes, strict=True):
        own = sizes_of(x)[:-2]
        for axis, size in enumerate(batch[len(batch) - len(own) :]):
            x = x if own[axis] == Size(1) else stretch(x, axis, size)
        operands.append(stretch(x, inner, depth))
    first, second = operands
    # The first operand's zeros clear any finite padding, which saves a pass over a decoder's whole cache.
    is_finite = isinstance(second, Padded) and second.has_computed_padding
    data = filled(first, 0), data_of(second) if is_finite else filled(second, 0)
    columns = sizes_of(b)[-1:] if b_rank > 1 else ()
    return with_sizes(ordinary(op, *data)[0], [*batch, *sizes_of(a)[-2:-1], *columns])


def _standardized(x: Tensor, axes: Iterable[int], epsilon: float) -> Tensor:
    """The data of (x - mean) / sqrt(variance + epsilon), with the statistics of its real part."""
    axes = list(axes)
    if not set(axes).intersection(variable_axes(x)):
        return reduction.standardize(filled(x, 0), axes, epsilon)

    def mean(data: Tensor) -> Tensor:
        return data_of(reduce(with_sizes(data, sizes_of(x), like=x), ReduceOperation.Mean, axes, keep_dims=True))

    centred = data_of(x) - mean(data_of(x))
    # What the rounding of a large mean left.
    centred = centred - mean(centred)
    return centred * arithmetic.rsqrt(arithmetic.linear(mean(arithmetic.square(centred)), 1, epsilon))


@rule("InstanceNormalization")
def instance_normalization(op: OnnxOp, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Normalize each channel over its real elements."""
    standard = _standardized(x, range(2, data_of(x).rank), epsilon)
    return with_sizes(reduction.scale_channels(standard, 1, scale, bias), sizes_of(x))


@rule("GroupNormalization")
def group_normalization(
    op: OnnxOp, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Normalize each group of channels over its real elements."""
    data = data_of(x)
    require(sizes_of(x)[1].is_fixed, "the number of its channels depends on the data")
    groups = data.reshape(replace_at(data.shape, 1, num_groups, -1))
    grouped = with_sizes(groups, replace_at(sizes_of(x), 1, *map(Size, groups.shape[1:3])), like=x)
    standard = _standardized(grouped, range(2, groups.rank), epsilon)
    standard = standard if scale.size == num_groups else standard.reshape(data.shape)
    return with_sizes(reduction.scale_channels(standard, 1, scale, bias).reshape(data.shape), sizes_of(x))


@rule("LayerNormalization", "SimplifiedLayerNormalization", "LpNormalization")
def normalize_rows(op: OnnxOp, x: Tensor, *parameters: Tensor, axis: int = -1, **attributes: Any) -> Tensor:
    """Normalize each row by itself."""
    is_by_rows = max(variable_axes(x), default=-1) < data_of(x).axis(axis)
    require(is_by_rows and not any(op.outputs[1:]), NEEDS_FIXED_SIZES)
    return with_sizes(ordinary(op, filled(x, 0), *parameters, axis=axis, **attributes)[0], sizes_of(x))


@rule("BatchNormalization", "Trilu")
def by_position(op: OnnxOp, x: Tensor, *parameters: Tensor, **attributes: Any) -> Tensor:
    """An operator that treats each element according to its distance from the start."""
    return with_sizes(ordinary(op, data_of(x), *parameters, **attributes)[0], sizes_of(x))


@rule("GRU", "LSTM", "RNN")
def recur(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    layout: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """A recurrent layer, whose sequences end where the padding starts."""
    require(variable_axes(x) == [layout], f"except along its time axis, {NEEDS_FIXED_SIZES}")
    steps = sizes_of(x)[layout]
    # Going forward, what follows the end changes only the final states.
    if lengths is None and (attributes.get("direction", "forward") != "forward" or any(op.outputs[1:])):
        lengths = shaping.broadcast_to(steps.tensor(op.builder), [data_of(x).shape[1 - layout]])
    sequence, *states = ordinary(
        op, filled(x, 0), weights, recurrence, bias, lengths, hidden, cell, peepholes, layout=layout, **attributes
    )
    return [with_sizes(sequence, replace_at(sizes_of(sequence), layout, steps)), *states]


@rule("Attention", since=23)
def attend(op: OnnxOp, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **options: Any) -> Tensor:
    """Attention, in which no query sees the padding of the keys."""
    tokens = data_of(query).rank - 2
    fits = all(variable_axes(x) in ([], [tokens]) for x in (query, key, value)) and not any(op.outputs[1:])
    require(fits, f"except along its tokens, and for its first output, {NEEDS_FIXED_SIZES}")
    queries, keys = sizes_of(query)[tokens], sizes_of(key)[tokens]
    total = attention.mask_where(is_real(op.builder, keys))
    if mask:
        for axis, size in zip(reversed(range(data_of(mask).rank)), (keys, queries), strict=False):
            mask = mask if sizes_of(mask)[axis] == Size(1) else stretch(mask, axis, size)
        given = filled(mask, 0)
        total = total + (attention.mask_where(given) if given.dtype is DataType.Boolean else given)
    operands = (filled(x, 0) for x in (query, key, stretch(value, tokens, keys)))
    output = ordinary(op, *operands, total, **options)[0]
    return with_sizes(output, replace_at(sizes_of(output), tokens, queries))
