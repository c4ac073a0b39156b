"""Replaces a chain of layers that only move one tensor's elements with its cheapest form.

The chain is run on the elements' positions. Whatever it was written as, it is then one Transpose or one Gather.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.armnn.costs.threads import TRANSPOSE_BLOCK
from armconv.compiler.legalize.ranks import MAX_KERNEL_RANK
from armconv.compiler.tuning.choosing import Form, cheapest, choice, reshaped
from armconv.compiler.tuning.transposing import transposed_matrix
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind, Layer, Shape
from armconv.ir.layers.rules import replace_at
from armconv.ir.layers.slicing import Slicing
from armconv.ir.lowering import Tensor, matching
from armconv.ir.lowering.permutations import Permutation
from armconv.ir.rewrite import MatchContext, Replacement

_SHUFFLES = (layers.ChannelShuffle, layers.DepthToSpace, layers.SpaceToDepth)
KINDS = (layers.Reshape, layers.Transpose, Slicing, layers.Concat, layers.Gather, layers.Tile, *_SHUFFLES)
# Beyond these, working out the positions takes too long, and the indices take too much of the file.
MAX_ELEMENTS = 1 << 23
_MAX_INDICES = 1 << 16
_MAX_DEPTH = 12
_MAX_BRANCHES = 4
_FIRST_POSITIONS = 64
_THIN = 2 * TRANSPOSE_BLOCK
_INDICES_OF_ANY_RANK_SINCE = "23.08"


def _only_moves(layer: Layer) -> bool:
    """Whether the layer moves values as they are, and is small enough for their positions to be worked out."""
    if not isinstance(layer.kind, KINDS) or not matching.has_fixed_places(layer):
        return False
    result = layer.output.info
    data = [tensor.info for tensor in matching.data_operands(layer)]
    fits = len(data) <= _MAX_BRANCHES and all(info.size <= MAX_ELEMENTS for info in (result, *data))
    is_plain = result.dtype is not DataType.Boolean and not result.is_per_axis
    return fits and is_plain and all(map(result.same_encoding, data))


def _may_absorb(layer: Layer) -> bool:
    """Whether the layer can join a chain. One with several readers goes only if they all can do without it."""
    has_few_readers = sum(slot.connection_count for slot in layer.outputs) <= _MAX_BRANCHES
    return has_few_readers and _only_moves(layer) and all(map(_only_moves, layer.consumers))


def _trace(tensor: Tensor, depth: int = _MAX_DEPTH) -> tuple[Tensor, Array]:
    """The tensor that a chain starts at, and for each element of its end the position that it comes from."""
    traced = []
    for operand in map(tensor.at, matching.data_operands(tensor.layer)):
        traced.append(_trace(operand, depth - 1) if depth and _may_absorb(operand.layer) else _start_at(operand))
    source = traced[0][0]
    if any(other.slot is not source.slot for other, _ in traced):
        return _start_at(tensor)
    return source, matching.trace_positions(tensor.layer, [positions for _, positions in traced])


def _start_at(tensor: Tensor) -> tuple[Tensor, Array]:
    return tensor, np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)


def _is_worth_tracing(context: MatchContext[Kind]) -> bool:
    """Whether a better form is possible. A lone Reshape or Slice has none, and an unrolled loop has thousands."""
    if not _only_moves(context.layer):
        return False
    if isinstance(context.kind, layers.Reshape | layers.Slice | layers.Concat):
        return _may_absorb(context.x.layer)
    return True


@choice(*KINDS)
def fuse_rearrangements(context: MatchContext[Kind], costs: CostModel) -> Replacement:
    """Replace Reshapes, Transposes, Slices and the like by one Transpose or Gather, in the shapes that suit it."""
    if not _is_worth_tracing(context):
        return None
    x, positions = _trace(Tensor(context.builder, context.layer.output))
    if x.layer is context.layer:
        return None
    forms = list(_gathers(x, positions, any_rank=not context.target.before(_INDICES_OF_ANY_RANK_SINCE)))
    permutation = Permutation.of_indices(positions) if positions.size == x.size else None
    if permutation is not None:
        forms = [*_transposes(x, permutation, positions.shape), *forms]
    elif isinstance(context.kind, layers.Transpose):
        # The chain as a whole may have no quick form, where its last layer has.
        forms += _transposes(context.x, Permutation.of(context.x.shape, context.kind.axes), positions.shape)
    return cheapest(context, costs, forms)


def _transposes(x: Tensor, permutation: Permutation, shape: Shape) -> Iterator[Form]:
    def transposed(source_shape: Shape, axes: Shape) -> Tensor:
        return reshaped(x, source_shape).transpose(axes).reshape(shape)

    if permutation.keeps_order:
        yield lambda: reshaped(x, shape)
        return
    # In the input's shape it saves a Reshape before, and in the result's one after.
    variants = [(x.shape, axes) for axes in permutation.axes_from(x.shape)]
    variants += [*permutation.axes_into(shape), (permutation.sizes, permutation.order)]
    for source_shape, axes in dict.fromkeys(variants):
        if len(axes) <= MAX_KERNEL_RANK:
            yield functools.partial(transposed, source_shape, axes)
    if permutation.order == (1, 0):
        yield lambda: transposed_matrix(x, permutation.sizes[0]).reshape(shape)
    if permutation.order in ((1, 0, 2), (0, 2, 1, 3)):
        yield lambda: _swap_by_matrices(x, *permutation.sizes[-3:]).reshape(shape)
    if permutation.order in ((1, 0), (0, 2, 1)) and min(permutation.sizes[-2:]) < _THIN:
        rows, columns = permutation.sizes[-2:]
        yield lambda: _transpose_thin_matrices(x, rows, columns, by_planes=False).reshape(shape)
        if permutation.order == (1, 0):
            yield lambda: _transpose_thin_matrices(x, rows, columns, by_planes=True).reshape(shape)


def _transpose_thin_matrices(x: Tensor, rows: int, columns: int, by_planes: bool) -> Tensor:
    """Transpose a picture's three channels, say, by two Transposes of matrices that have whole blocks.

    With the long axis split into height and width, each of them rotates the three axes by one place.
    """
    pixels = max(rows, columns)
    divisors = [size for size in range(1, math.isqrt(pixels) + 1) if pixels % size == 0]
    height = max(divisors, key=lambda size: (size % TRANSPOSE_BLOCK == 0, size))
    width = pixels // height
    if rows < columns:
        views = [(rows * height, width), (width * rows, height)]
    else:
        views = [(height, width * columns), (width, columns * height)]
    for view in views:
        x = transposed_matrix(x, view[0]) if by_planes else reshaped(x, [-1, *view]).transpose([0, 2, 1])
    return x


def _swap_by_matrices(x: Tensor, first: int, second: int, inner: int) -> Tensor:
    """Swap two axes in front of a short one, by two Transposes of matrices, which are CpuAcc's quick ones."""
    rotated = reshaped(x, [-1, first, second * inner]).transpose([0, 2, 1])
    return rotated.reshape([-1, inner, first]).transpose([0, 2, 1])


def _gathers(x: Tensor, positions: Array, any_rank: bool) -> Iterator[Form]:
    """The Gathers that read these positions: along each axis of x, and along x as the longest rows that stay whole."""
    flat = positions.ravel()
    # The first few positions often show that no rows stay whole.
    row = 1 if _whole_row(flat[:_FIRST_POSITIONS]) == 1 else math.gcd(_whole_row(flat), flat.size, x.size)
    views = [(x.shape, axis) for axis in range(x.rank)]
    views += [((x.size // length, length), 0) for length in (row, positions.shape[-1]) if row % length == 0]
    for shape, axis in dict.fromkeys(views):
        indices = _indices_along(flat, shape, axis) if row % math.prod(shape[axis + 1 :]) == 0 else None
        if indices is None:
            continue
        yield functools.partial(_gather, x, shape, axis, indices, positions.shape, any_rank)
        if axis and axis == len(shape) - 1:
            yield functools.partial(_gather_transposed, x, indices, positions.shape)


def _whole_row(flat: Array) -> int:
    """The greatest common divisor of where each run of consecutive positions starts, and where it comes from."""
    starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
    return int(np.gcd.reduce(np.concatenate([starts, flat[starts]])))


def _indices_along(flat: Array, shape: Shape, axis: int) -> Array | None:
    """The indices with which a Gather along this axis reads these positions, given that its rows stay whole."""
    outer = math.prod(shape[:axis])
    rows = flat[:: math.prod(shape[axis + 1 :])] // math.prod(shape[axis + 1 :])
    if rows.size % outer or rows.size // outer > _MAX_INDICES:
        return None
    within = rows.reshape(outer, -1) - np.arange(outer).reshape(-1, 1) * shape[axis]
    indices: Array = within[0].astype(np.int32)
    return indices if (within == indices).all() and indices.max() < shape[axis] else None


def _gather(x: Tensor, shape: Shape, axis: int, indices: Array, result: Shape, any_rank: bool) -> Tensor:
    """The indices get the result's own axes where they can, which saves a Reshape."""
    middle = result[axis : len(result) - (len(shape) - axis - 1)]
    if any_rank and middle and (*shape[:axis], *middle, *shape[axis + 1 :]) == result:
        indices = indices.reshape(middle)
    return reshaped(x, shape).apply(layers.Gather(axis), x.builder.constant(indices)).reshape(result)


def _gather_transposed(x: Tensor, indices: Array, result: Shape) -> Tensor:
    """Gather along the last axis by way of the transposed matrix, as CpuAcc gathers rows far faster than elements."""
    columns = reshaped(x, [-1, x.shape[-1]]).transpose([1, 0])
    return columns.apply(layers.Gather(0), x.builder.constant(indices)).transpose([1, 0]).reshape(result)


@choice(layers.Reshape)
def gather_in_shape(context: MatchContext[layers.Reshape], costs: CostModel) -> Replacement:
    """Let a Gather take computed indices in the shape that they had, instead of flat between two Reshapes."""
    gather = context.x.single_use_producer(layers.Gather)
    if gather is None or context.target.before(_INDICES_OF_ANY_RANK_SINCE):
        return None
    table, indices = context.x.operands
    axis = table.axis(gather.axis)
    shape = context.info.shape
    middle = shape[axis : len(shape) - (table.rank - axis - 1)]
    if indices.has_value or not middle or replace_at(table.shape, axis, *middle) != shape:
        return None
    return cheapest(context, costs, [lambda: table.apply(gather, reshaped(indices, middle))])
