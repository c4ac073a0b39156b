"""Gives each product with weights the form that is cheapest when memory counts beside time.

A FullyConnected or a convolution holds several copies of its weights, in the order that its kernel reads them. A
BatchMatMul holds none, but reorders the weights in each inference, which matters less the more rows it has.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from armconv.armnn.costs.pricing import with_memory_priced
from armconv.base.options.groups import PRODUCT_FORMS_SINCE
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.passes.rows import has_tied_weights
from armconv.compiler.tuning import short_rows
from armconv.compiler.tuning.choosing import Form, cheapest, reshaped
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot, Quantization, TensorInfo
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.sensitivity import keeps_source_rounding
from armconv.ir.lowering.shaping import ceil_div
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule
from armconv.ir.runtime.cost import live_bytes

# Copies of smaller weights are not worth a rewrite.
MIN_WEIGHT_BYTES = 32 << 10
# A BatchMatMul takes as much scratch space as its weights, so larger ones are split.
_LARGEST_PIECE_BYTES = 16 << 20
# Sooner or later, every block in the pool of tensors grows to the size of the expanded weights.
LARGEST_EXPANDED_BYTES = 4 << 20
_LARGEST_PREPARED_BYTES = 4 << 20
_MAX_PIECES = 64
# A product computes this many columns at a time, which the table of costs does not show.
_COLUMN_BLOCK = 16

Product = layers.FullyConnected | layers.Convolution2d


def has_forms(target: Target) -> bool:
    """Whether the target's products differ in the copies that they hold, and can be chosen for that."""
    return target.backend != "CpuRef" and not target.before(PRODUCT_FORMS_SINCE)


def choose_product_forms(network: Network, goal: Goal) -> Counter[str]:
    """Rewrite the products of a tuned network in place. Returns how often each rule fired."""
    target = goal.target
    if not has_forms(target) or not any(map(has_large_weights, network)):
        return Counter()
    costs = with_memory_priced(goal.costs, network, goal.optimize_for)
    room = max(live_bytes(network).values()) // 2
    arranged = _ArrangedWeights(network)
    products = set(filter(has_large_weights, network))

    @rule(layers.FullyConnected, layers.Convolution2d)
    def shrink_product(context: MatchContext[Product]) -> Replacement:
        """Replace a product by one that holds fewer copies of its weights."""
        if context.layer not in products:
            return None
        # Every other form of a float convolution takes longer.
        is_float_convolution = isinstance(context.kind, layers.Convolution2d) and context.info.dtype.is_float
        if is_float_convolution and not costs.memory_matters(context.layer):
            return None
        return cheapest(context, costs, _Forms(context, arranged).smaller(room), at_most=1)

    fired = rewrite(network, [shrink_product], target, optional=True)
    if target.backend != "GpuAcc":
        fired += rewrite(network, [split_large_convolution], target, optional=True)
    if not fired:
        return fired
    return fired + _tidy_reshapes(network, goal)


@rule(layers.Convolution2d)
def split_large_convolution(context: MatchContext[layers.Convolution2d]) -> Replacement:
    """Split a quantized convolution by its outputs."""
    x, weights, *bias = context.inputs
    if not x.dtype.is_quantized or not has_large_weights(context.layer):
        return None
    if any(operand.slot.connection_count > 1 for operand in (weights, *bias)):
        return None
    pieces = pieces_of_filters(weights)
    if len(pieces) == 1:
        return None
    results = [context.rebuild(x, *(rows_of(operand, piece) for operand in (weights, *bias))) for piece in pieces]
    return shaping.concat(results, 3)


def pieces_of_filters(weights: Tensor) -> list[range]:
    """The outputs of each piece of a quantized convolution. CpuAcc borrows twice a layer's weights to prepare them."""
    if weights.info.nbytes <= _LARGEST_PIECE_BYTES:
        return [range(weights.shape[0])]
    return pieces_of(weights.shape[0], weights.info.nbytes, _LARGEST_PREPARED_BYTES)


def pieces_of(outputs: int, weight_bytes: int, most_bytes: int) -> list[range]:
    """A product's outputs, in runs of whole blocks of columns whose weights have about this many bytes at most."""
    count = min(ceil_div(weight_bytes, most_bytes), _MAX_PIECES)
    width = ceil_div(outputs, count * _COLUMN_BLOCK) * _COLUMN_BLOCK
    return [range(outputs)[start : start + width] for start in range(0, outputs, width)]


def rows_of(constant: Tensor, outputs: range) -> Tensor:
    """Some of a constant along its first axis, with their own scales if it has one for each."""
    rows = slice(outputs.start, outputs.stop)
    stored = constant.value[rows]
    quantization = constant.info.quantization
    if constant.info.is_per_axis:
        quantization = Quantization(quantization.scales[rows], quantization.offset, quantization.axis)
    return constant.builder.constant(stored, TensorInfo(stored.shape, constant.dtype, quantization))


def _tidy_reshapes(network: Network, goal: Goal) -> Counter[str]:
    """Merge the new Reshapes with the old ones. Copies and the Reshapes that workarounds need must stay."""

    @rule(layers.Reshape)
    def cancel_reshapes(context: MatchContext[layers.Reshape]) -> Replacement:
        """Replace two Reshapes by one, or by none."""
        is_second = isinstance(context.x.kind, layers.Reshape) and context.x.info.same_encoding(context.info)
        return reshaped(context.x, context.info.shape) if is_second else None

    fired = rewrite(network, [cancel_reshapes], goal.target)
    copying = short_rows.copy_instead_of_reshaping.rule(goal.costs)
    return fired + rewrite(network, [copying], goal.target, optional=True)


def has_large_weights(layer: Layer) -> bool:
    """Whether it is a product with constant weights whose copies are worth a rewrite."""
    kind = layer.kind
    if not isinstance(kind, Product) or (isinstance(kind, layers.Convolution2d) and kind.layout.channels_first):
        return False
    return layer.input_infos[1].nbytes >= MIN_WEIGHT_BYTES and all(map(is_constant_once_loaded, layer.producers[1:]))


def _reads_transposed(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.FullyConnected) and layer.kind.transpose_weights


class _ArrangedWeights:
    """Weights in other arrangements. Each is made once, so that readers that shared a constant still do."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._made: dict[tuple[OutputSlot, int, object], OutputSlot] = {}

    def get(self, weights: Tensor, output_axis: int, name: object, arrange: Callable[[Tensor], Tensor]) -> Tensor:
        """What `arrange` makes of the weights as a matrix [outputs, inputs]. `name` tells arrangements apart."""
        key = (weights.slot, output_axis, name)
        if key not in self._made or self._made[key].owner not in self._network:
            matrix = weights.move_axis(output_axis, 0).reshape([weights.shape[output_axis], -1])
            self._made[key] = arrange(matrix).slot
        return weights.at(self._made[key])


class _Forms:
    """The forms of one FullyConnected or convolution, as a product of rows [count, depth] with weights."""

    def __init__(self, context: MatchContext[Product], arranged: _ArrangedWeights) -> None:
        self._context = context
        self._x, self._weights, *self._bias = context.inputs
        self._arranged = functools.partial(arranged.get, self._weights, context.kind.weights_output_axis)
        self._outputs = context.info.shape[-1]
        self._count = context.info.size // self._outputs
        self._depth = self._weights.size // self._outputs

    def smaller(self, room: int) -> Iterator[Form]:
        """The forms that hold fewer copies. A convolution's windows may take `room`, or as much as its weights."""
        context = self._context
        weights = self._weights
        is_float = context.info.dtype.is_float
        if self._count * self._depth * self._x.dtype.numpy.itemsize > max(
            room, weights.info.nbytes, self._x.info.nbytes
        ):
            return
        # An addition rounds a quantized result again, and a float one otherwise.
        may_add = is_float and not keeps_source_rounding(context.layer.output)
        may_be_matmul = not weights.info.is_per_axis and weights.dtype is self._x.dtype and (may_add or not self._bias)
        if has_tied_weights(context.layer):
            if may_be_matmul and _reads_transposed(context.layer):
                yield self._with_weights_first
            return
        backend = context.target.backend
        if isinstance(context.kind, layers.FullyConnected):
            if context.kind.transpose_weights and backend != "GpuAcc":
                yield self._fully_connected
        elif backend != "CpuAcc" and not weights.info.is_per_axis:
            yield self._fully_connected
        is_pointwise = isinstance(context.kind, layers.Convolution2d) and weights.shape[1:3] == (1, 1)
        if not is_float and not is_pointwise and backend != "GpuAcc":
            yield self._pointwise_convolution
        if may_be_matmul:
            yield self._matmul
        if may_be_matmul and self._count % _COLUMN_BLOCK == 0:
            yield self._with_weights_first
        if may_be_matmul and weights.quantized_constant is not None:
            yield self._expanding_matmul
        # A column of ones costs less than an addition only if the rows are shorter than the results.
        widens = self._count >= _COLUMN_BLOCK and self._outputs > self._depth
        is_one_piece = weights.layer.is_constant and weights.info.nbytes <= _LARGEST_PIECE_BYTES
        if may_be_matmul and self._bias and widens and is_one_piece:
            yield functools.partial(self._with_bias_as_weights, weights_first=False)
            if self._count % _COLUMN_BLOCK == 0:
                yield functools.partial(self._with_bias_as_weights, weights_first=True)

    def _rows(self) -> Tensor:
        """The input with a row for each result, and only axes of size 1 in front, in the rank that is at hand."""
        x = self._x
        if isinstance(self._context.kind, layers.Convolution2d):
            x = _windows(x, self._context.kind, self._weights.shape[1:3], self._context.info.shape[1:3])
        matrix = (self._count, self._depth)
        candidates = [x.operands[0], x] if isinstance(x.kind, layers.Reshape) else [x]
        fitting = (each for each in candidates if each.shape[-2:] == matrix and each.info.same_encoding(x.info))
        return next(fitting, None) or reshaped(x, matrix)

    def _fully_connected(self) -> Tensor:
        """A FullyConnected with weights [inputs, outputs]. CpuAcc would keep a transposed copy of others."""
        context = self._context
        columns = self._arranged("columns", lambda matrix: matrix.transpose([1, 0]))
        is_convolution = isinstance(context.kind, layers.Convolution2d)
        rows = reshaped(self._rows(), [self._count, self._depth]) if is_convolution else self._x
        kind = layers.FullyConnected(bias_enabled=bool(self._bias))
        return context.rebuild(rows, columns, *self._bias, kind=kind).reshape(context.info.shape)

    def _pointwise_convolution(self) -> Tensor:
        context = self._context
        filters = self._arranged("filters", lambda matrix: matrix.reshape([self._outputs, 1, 1, -1]))
        pixels = reshaped(self._rows(), [1, self._count, 1, self._depth])
        kind = layers.Convolution2d(bool(self._bias))
        return context.rebuild(pixels, filters, *self._bias, kind=kind).reshape(context.info.shape)

    def _with_weights_first(self) -> Tensor:
        """The transposed product, which reads the weights where they are, and reorders the rows instead."""
        rows = self._rows()
        if has_tied_weights(self._context.layer):
            rows = reshaped(rows, [self._count, self._depth])
        weights = self._arranged(rows.rank, lambda matrix: matrix.with_rank(rows.rank))
        product = self._context.rebuild(weights, rows, kind=layers.BatchMatMul(transpose_y=True))
        return self._finished(product.move_axis(-1, -2) if self._count > 1 else product.reshape([1, -1]))

    def _with_bias_as_weights(self, weights_first: bool) -> Tensor:
        """A BatchMatMul of rows that end in a 1, whose weight is the bias."""
        (bias,) = self._bias
        rows = reshaped(self._rows(), [self._count, self._depth])
        rows = shaping.concat([rows, rows.constant_like(np.ones((self._count, 1)))], 1)

        def arrange(matrix: Tensor) -> Tensor:
            whole = matrix.constant_like(np.column_stack([matrix.value, bias.value.ravel()]))
            return whole if weights_first else whole.transpose([1, 0])

        weights = self._arranged((bias.slot, weights_first), arrange)
        if weights_first:
            product = self._context.rebuild(weights, rows, kind=layers.BatchMatMul(transpose_y=True)).transpose([1, 0])
        else:
            product = self._context.rebuild(rows, weights, kind=layers.BatchMatMul())
        return product.reshape(self._context.info.shape)

    def _matmul(self) -> Tensor:
        """A BatchMatMul for each piece of the weights."""
        rows = self._rows()
        pieces = [self._columns(outputs, rows.rank) for outputs in self._pieces(_LARGEST_PIECE_BYTES)]
        results = [self._context.rebuild(rows, piece, kind=layers.BatchMatMul()) for piece in pieces]
        return self._finished(shaping.concat(results, rows.rank - 1))

    def _expanding_matmul(self) -> Tensor:
        """BatchMatMuls that each expand their piece of 8-bit weights when their turn comes."""
        rows = reshaped(self._rows(), [1, self._count, self._depth])
        joined: list[Tensor] = []
        for outputs in self._pieces(LARGEST_EXPANDED_BYTES):
            stored = look_up_after(joined[0] if joined else rows, self._columns(outputs, 3, as_stored=True))
            piece = stored.apply(layers.Dequantize(), output=self._weights.info)
            # Joined at once, since a result that waits keeps a block of the pool that some weights have made large.
            joined = [shaping.concat([*joined, self._context.rebuild(rows, piece, kind=layers.BatchMatMul())], 2)]
        return self._finished(joined[0])

    def _pieces(self, most_bytes: int) -> list[range]:
        return pieces_of(self._outputs, self._weights.info.nbytes, most_bytes)

    def _columns(self, outputs: range, rank: int, as_stored: bool = False) -> Tensor:
        """The weights of some outputs, as [inputs, outputs] in this rank. `as_stored` leaves them quantized."""

        def arrange(matrix: Tensor) -> Tensor:
            columns = shaping.along(matrix, 0, slice(outputs.start, outputs.stop)).transpose([1, 0]).with_rank(rank)
            return columns.operands[0] if as_stored else columns

        is_plain = len(outputs) == self._outputs and rank == 2
        return self._arranged("columns" if is_plain else (outputs, rank, as_stored), arrange)

    def _finished(self, product: Tensor) -> Tensor:
        biased = product + self._bias[0].value.ravel() if self._bias else product
        return reshaped(biased, self._context.info.shape)


def _windows(x: Tensor, kind: layers.Convolution2d, kernel: tuple[int, ...], sizes: tuple[int, ...]) -> Tensor:
    """The pixels of each of a convolution's windows, one after the other."""
    padded = shaping.pad(x, [(0, 0), *kind.pads, (0, 0)])
    batch, height, width, channels = padded.shape
    if kernel == kind.strides == (1, 1):
        return padded
    down, across = (
        np.add.outer(np.arange(size) * stride, np.arange(taps) * dilation)
        for size, stride, taps, dilation in zip(sizes, kind.strides, kernel, kind.dilations, strict=True)
    )
    in_picture = down[:, None, :, None] * width + across[None, :, None, :]
    pixels = np.add.outer(np.arange(batch) * height * width, in_picture).astype(np.int32)
    return reshaped(padded, [-1, channels]).apply(layers.Gather(0), x.builder.constant(pixels.ravel()))


def look_up_after(x: Tensor, weights: Tensor) -> Tensor:
    """A copy of the weights, whose first axis has size 1, that exists only once x does.

    Arm NN would expand a constant as it loads the file, and any other tensor that needs no input at the start of an
    inference, all at once. So the weights are looked up by an index that is computed from x, and is always 0.
    """
    one_value = x.apply(layers.Slice((0,) * x.rank, (1,) * x.rank)).reshape([1, 1])
    zero = one_value.apply(layers.ArgMinMax(layers.ArgMinMaxFunction.Max, 1))
    return weights.apply(layers.Gather(0), zero)
