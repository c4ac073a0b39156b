"""Forms for layers whose rows are short. CpuAcc spends 100 to 350 instructions on each row that it moves."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from armconv.armnn import optimize_model
from armconv.armnn.costs.model import CostModel
from armconv.armnn.equivalents import copy_of
from armconv.compiler.tuning.choosing import WORTHWHILE, Form, cheapest, choice, reshaped
from armconv.compiler.tuning.transposing import transposed_matrix
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.layers import ActivationFunction, PaddingMode
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.lowering import Tensor
from armconv.ir.rewrite import MatchContext, Replacement
from armconv.ir.runtime import decode

# With fewer rows, the further layers cost more than they save.
_MANY_ROWS = 32
# As many heads as may share a key.
_FEW_ROWS = 16


@choice(layers.Slice, layers.Pad, layers.Concat, SoftmaxFamily)
def lengthen_rows(context: MatchContext[Kind], costs: CostModel) -> Replacement:
    """Run a layer that works along one axis with the axes after it merged, or else on the transposed matrix."""
    shape = context.info.shape
    if math.prod(shape[:-1]) < _MANY_ROWS or context.info.dtype is DataType.Boolean:
        return None
    if any(x.has_value for x in context.inputs):
        return None
    if isinstance(context.kind, layers.Pad) and context.kind.mode is not PaddingMode.Constant:
        return None
    axes = _active_axes(context)
    # A workaround may yet put copies in front of a Concat, which suffer from short rows even more.
    at_most = 1 if isinstance(context.kind, layers.Concat) else WORTHWHILE
    return cheapest(context, costs, _forms(context, axes[-1], is_only_axis=len(axes) == 1), at_most) if axes else None


def _active_axes(context: MatchContext[Any]) -> list[int]:
    if isinstance(context.kind, SoftmaxFamily | layers.Concat):
        return [context.x.axis(context.kind.axis)]
    return [axis for axis, size in enumerate(context.x.shape) if size != context.info.shape[axis]]


def _forms(context: MatchContext[Any], axis: int, is_only_axis: bool) -> Iterator[Form]:
    shape = context.info.shape
    inner = math.prod(shape[axis + 1 :])

    def merged() -> Tensor:
        operands = [reshaped(x, [*x.shape[:axis], -1]) for x in context.inputs]
        return context.rebuild(*operands, kind=_merged_from(context.kind, axis, inner)).reshape(shape)

    def transposed(transpose: Callable[[Tensor, int], Tensor]) -> Tensor:
        matrices = [transpose(x, math.prod(shape[:axis])) for x in context.inputs]
        kind = _along_first_axis(_merged_from(context.kind, axis, inner), matrices[0].shape[1])
        result = context.rebuild(*matrices, kind=kind)
        return reshaped(transpose(result, result.shape[0]), shape)

    if inner > 1 and isinstance(context.kind, SoftmaxFamily):
        return
    if axis < len(shape) - 1:
        yield merged
    if is_only_axis and math.prod(shape[:axis]) > 1:
        yield functools.partial(transposed, _transposed)
        yield functools.partial(transposed, transposed_matrix)


def _transposed(x: Tensor, rows: int) -> Tensor:
    """The transpose of x as a matrix with this many rows."""
    if rows in (1, x.size):
        return reshaped(x, [-1, rows])
    return reshaped(x, [rows, -1]).transpose([1, 0])


def _merged_from(kind: Kind, axis: int, inner: int) -> Kind:
    """The kind for tensors whose axes from this one on are merged. Each index along it is then `inner` elements."""
    if isinstance(kind, layers.Slice):
        return layers.Slice(
            (*kind.begin[:axis], kind.begin[axis] * inner), (*kind.size[:axis], kind.size[axis] * inner)
        )
    if isinstance(kind, layers.Pad):
        before, after = kind.pads[axis]
        return dataclasses.replace(kind, pads=(*kind.pads[:axis], (before * inner, after * inner)))
    assert isinstance(kind, SoftmaxFamily | layers.Concat)
    return dataclasses.replace(kind, axis=axis)


def _along_first_axis(kind: Kind, width: int) -> Kind:
    """A kind that works along the last axis, for the transposed matrix."""
    if isinstance(kind, layers.Slice):
        return layers.Slice((kind.begin[-1], 0), (kind.size[-1], width))
    if isinstance(kind, layers.Pad):
        return dataclasses.replace(kind, pads=(kind.pads[-1], (0, 0)))
    assert isinstance(kind, SoftmaxFamily | layers.Concat)
    return dataclasses.replace(kind, axis=0)


@choice(layers.BatchMatMul, is_local=True)
def multiply_by_columns(context: MatchContext[layers.BatchMatMul], costs: CostModel) -> Replacement:
    """Replace a few rows times transposed matrices, as of a decoder's queries and keys, by the matrices times columns.

    The matrices are then read where they are, instead of being transposed and reordered for a single use.
    """
    rows, matrices = context.inputs
    count = rows.shape[-2]
    if context.kind != layers.BatchMatMul(transpose_y=True) or count > _FEW_ROWS or not rows.dtype.is_float:
        return None

    def swapped() -> Tensor:
        if count > 1:
            return context.rebuild(matrices, rows).move_axis(-1, -2)
        column = reshaped(rows, [*rows.shape[:-2], -1, 1])
        return context.rebuild(matrices, column, kind=layers.BatchMatMul()).reshape(context.info.shape)

    return cheapest(context, costs, [swapped])


@choice(layers.Reshape)
def copy_instead_of_reshaping(context: MatchContext[layers.Reshape], costs: CostModel) -> Replacement:
    """Put a copy between a Reshape and the neighbours for whose sake CpuAcc would run it, slowly, row by row."""
    is_kept_by_producer = optimize_model.keeps_reshape_after(context.x.layer)
    is_kept_by_reader = any(map(optimize_model.keeps_reshape_before, context.layer.consumers))
    if context.info.dtype is DataType.Boolean or not (is_kept_by_producer or is_kept_by_reader):
        return None

    if context.target.backend == "GpuAcc" or context.target.before(optimize_model.CPU_REMOVES_RESHAPES_SINCE):
        return None

    def between_copies(copy: Callable[[Tensor], Tensor]) -> Tensor:
        result = context.rebuild(copy(context.x) if is_kept_by_producer else context.x)
        return copy(result) if is_kept_by_reader else result

    copies = [copy_of, _copy_by_activation] if context.info.dtype in optimize_model.COPIED_BY_ACTIVATION else [copy_of]
    forms = [functools.partial(between_copies, copy) for copy in copies]
    return cheapest(context, costs, forms, instead_of=costs.kept_reshape_cost(context.layer))


def _copy_by_activation(x: Tensor) -> Tensor:
    """A copy of x by an Activation which, unlike a Slice, costs nothing for each row."""
    if x.dtype.is_float:
        return x.builder.place(layers.Activation(ActivationFunction.Linear, 1), x)[0]
    limits = np.iinfo(x.dtype.numpy)
    lowest, highest = decode(np.array([limits.min, limits.max]), x.info).tolist()
    return x.builder.place(layers.Activation(ActivationFunction.BoundedReLu, highest, lowest), x)[0]
