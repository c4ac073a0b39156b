"""Faults of CpuAcc."""

from __future__ import annotations

import dataclasses
import math

from armconv import layers as kinds
from armconv.backends.faults.fault import ACCELERATED, behind_reshape, copy_of, fault, producer
from armconv.backends.support.rule import Facts
from armconv.backends.types import dequantize_by_multiplying, in_float
from armconv.errors import ConversionError
from armconv.graph import DataType, Kind, Layer
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation
from armconv.layers.elementwise import Elementwise
from armconv.lowering import arithmetic, axes, indexing
from armconv.lowering.rewriting import Replacement, Site

_CONVOLUTIONS = (kinds.Convolution2d, kinds.DepthwiseConvolution2d)
_FLOOR_LIMIT = 2.0**30


def _honours_strides(layer: Layer) -> bool:
    """Whether the layer was seen to write correctly into a part of a larger tensor."""
    kind = layer.kind
    if isinstance(kind, kinds.Activation) and kind.bounds:
        fused_into = layer.producers[0]
        return isinstance(fused_into.kind, _CONVOLUTIONS) and fused_into.output.connection_count == 1
    if isinstance(kind, kinds.Transpose):
        # Optimize moves a Transpose above elementwise layers.
        return not isinstance(layer.producers[0].kind, Elementwise)
    return isinstance(kind, (*_CONVOLUTIONS, kinds.Resize, kinds.Slice))


def _stored_in(layer: Layer) -> Layer:
    """Optimize removes a Reshape, whose readers then share the memory before it."""
    return layer.producers[0] if isinstance(layer.kind, kinds.Reshape) else layer


def _is_written_in_place(it: Facts) -> bool:
    """CpuAcc lets the producers write into the output only if all of them can."""
    sources = [slot.source for slot in it.layer.inputs]
    apart = (kinds.Input, kinds.Constant, kinds.Reshape, kinds.Reinterpret)
    if any(source.connection_count > 1 or isinstance(source.owner.kind, apart) for source in sources):
        return False
    strided = math.prod(it.y.shape[: it.kind.axis]) > 1 or any(
        isinstance(reader.kind, kinds.Concat) and reader.kind.axis > it.kind.axis for reader in it.layer.consumers
    )
    in_place = strided and all(map(it.y.same_encoding, it.inputs))
    return in_place and not all(_honours_strides(source.owner) for source in sources)


@fault(
    "On CpuAcc, elementwise layers write straight into a Concat's output and ignore its strides.",
    kinds.Concat,
    when=_is_written_in_place,
    backends=ACCELERATED,
    late=True,
)
def concat_in_place(site: Site[kinds.Concat]) -> Replacement:
    return site.rebuild(*(x if _honours_strides(x.layer) else behind_reshape(x) for x in site.inputs))


@fault(
    "Optimize folds a Pad into a 1x1 convolution, which CpuAcc then refuses.",
    kinds.Convolution2d,
    when=lambda it: isinstance(producer(it).kind, kinds.Pad) and it.kind.layout.split(it.inputs[1])[1] == (1, 1),
    backends=ACCELERATED,
    late=True,
)
def pad_before_pointwise(site: Site[kinds.Convolution2d]) -> Replacement:
    return site.rebuild(behind_reshape(site.x), *site.inputs[1:])


@fault(
    "CpuAcc's BatchMatMul is wrong if both operands are the same tensor.",
    kinds.BatchMatMul,
    when=lambda it: _stored_in(producer(it)) is _stored_in(producer(it, 1)),
    backends=ACCELERATED,
    late=True,
)
def squared_matrix(site: Site[kinds.BatchMatMul]) -> Replacement:
    x, y = site.inputs
    return site.rebuild(x, copy_of(y))


@fault(
    "CpuAcc and CpuRef disagree on a QLstm that projects, or that lacks layer normalization.",
    kinds.QLstm,
    when=lambda it: it.kind.projection or not it.kind.layer_norm,
    backends=ACCELERATED,
)
def q_lstm(site: Site[Kind]) -> Replacement:
    raise ConversionError("the backends disagree on this QLstm; name CpuRef as the backend to get its arithmetic")


@fault(
    "CpuAcc dequantizes per axis along its own channel axis, whichever the file names.",
    kinds.Dequantize,
    when=lambda it: it.x.is_per_axis and not it.is_constant(0),
    backends=ACCELERATED,
)
def per_axis_dequantize(site: Site[kinds.Dequantize]) -> Replacement:
    return dequantize_by_multiplying(site.x)


@fault("CpuAcc's QuantizedLstm mixes up the columns of its weights.", kinds.QuantizedLstm, backends=ACCELERATED)
def quantized_lstm(site: Site[Kind]) -> Replacement:
    raise ConversionError("no backend computes QuantizedLstm as it is defined; use QLstm")


def _reshapes_16_bits(it: Facts) -> bool:
    """Optimize removes a Reshape that is not next to a binding."""
    bound = any(isinstance(other.kind, kinds.Input | kinds.Output) for other in (producer(it), *it.layer.consumers))
    return bound and it.x.dtype is DataType.QSymmS16


@fault(
    "CpuAcc accepts a QSymmS16 Reshape, and fails when it runs.",
    kinds.Reshape,
    when=_reshapes_16_bits,
    backends=ACCELERATED,
    late=True,
)
def reshape_16_bits(site: Site[kinds.Reshape]) -> Replacement:
    return in_float(site)


def _channels_first(kind: Kind) -> bool | None:
    """The layout with which CpuAcc marks a layer's tensors, if any."""
    if isinstance(kind, kinds.ChannelShuffle):
        return kind.axis == 1
    return kind.layout.channels_first if isinstance(kind, axes.WITH_LAYOUT) else None


def _input_has_two_layouts(it: Facts) -> bool:
    own, source = _channels_first(it.kind), it.layer.inputs[0].source
    others = [source.owner, *(reader.owner for reader in source.connections if own)]
    return it.x.rank == 4 and any(_channels_first(other.kind) == (not own) for other in others)


@fault(
    "CpuAcc keeps one layout for each tensor, and misreads one that layers use as both NCHW and NHWC.",
    *axes.WITH_LAYOUT,
    kinds.ChannelShuffle,
    when=_input_has_two_layouts,
    backends=ACCELERATED,
    late=True,
)
def two_layouts(site: Site[Kind]) -> Replacement:
    return site.rebuild(copy_of(site.x), *site.inputs[1:])


@fault("CpuAcc's GatherNd returns zeros for some rows.", kinds.GatherNd, backends=ACCELERATED)
def gather_nd(site: Site[kinds.GatherNd]) -> Replacement:
    if not site.x.info.same_encoding(site.info):
        return in_float(site)
    return indexing.gather_nd(site.x, site.inputs[1]).reshape(site.info.shape)


def _has_negative_constant_index(it: Facts) -> bool:
    indices = producer(it, 1).kind
    return isinstance(indices, kinds.Constant) and bool((indices.value < 0).any())


@fault(
    "CpuAcc gathers zeros for a negative index.", kinds.Gather, when=_has_negative_constant_index, backends=ACCELERATED
)
def negative_index(site: Site[kinds.Gather]) -> Replacement:
    x, indices = site.inputs
    return site.rebuild(x, indexing.wrap_negative(indices, x.shape[site.kind.axis]))


def _largest_magnitude(layer: Layer, depth: int = 4) -> float:
    match layer.kind:
        case kinds.Activation(Function.BoundedReLu, high, low):
            return max(abs(high), abs(low))
        case kinds.Activation(Function.Linear, slope, shift) if depth:
            return abs(slope) * _largest_magnitude(layer.producers[0], depth - 1) + abs(shift)
        case kinds.Floor() | kinds.Reshape() if depth:
            return _largest_magnitude(layer.producers[0], depth - 1) + 1
    return math.inf


@fault(
    "CpuAcc's Floor saturates at 2**31.",
    kinds.Floor,
    when=lambda it: it.x.dtype.numpy.itemsize == 4 and not _largest_magnitude(producer(it)) < 2 * _FLOOR_LIMIT,
    backends=ACCELERATED,
)
def floor_saturates(site: Site[kinds.Floor]) -> Replacement:
    """Beyond the limit every float32 is whole, and so is its excess."""
    bounded = arithmetic.clip(site.x, -_FLOOR_LIMIT, _FLOOR_LIMIT)
    return arithmetic.floor(bounded) + (site.x - bounded)


@fault(
    "CpuAcc needs the axes of a reduction listed, in ascending order.",
    kinds.Reduce,
    when=lambda it: tuple(it.kind.axes) != it.kind.reduced_axes(it.x.rank),
    backends=ACCELERATED,
)
def reduction_axes(site: Site[kinds.Reduce]) -> Replacement:
    return site.rebuild(kind=dataclasses.replace(site.kind, axes=site.kind.reduced_axes(site.x.rank)))


@fault(
    "Going by its source, an older Compute Library rounds a Signed32 division down; CpuRef truncates.",
    kinds.ElementwiseBinary,
    when=lambda it: it.kind.operation is BinaryOperation.Div and it.x.dtype.is_integer,
    backends=ACCELERATED,
)
def integer_division(site: Site[Kind]) -> Replacement:
    return in_float(site)


def _may_raise_negative_base(it: Facts) -> bool:
    if it.kind.operation is not BinaryOperation.Power or not it.x.dtype.is_float:
        return False
    base, exponent = (layer.kind for layer in it.layer.producers)
    if isinstance(base, kinds.Constant):
        return bool((base.value < 0).any())
    magnitude = isinstance(base, kinds.Activation) and base.function in (Function.Abs, Function.ReLu)
    return not magnitude and not (isinstance(exponent, kinds.Constant) and (exponent.value % 1).all())


@fault(
    "CpuAcc's Power goes through a logarithm, and is wrong for a negative base.",
    kinds.ElementwiseBinary,
    when=_may_raise_negative_base,
    backends=ACCELERATED,
)
def negative_base(site: Site[kinds.ElementwiseBinary]) -> Replacement:
    base, exponent = site.inputs
    odd = exponent - arithmetic.linear(arithmetic.floor(arithmetic.linear(exponent, 0.5)), 2)
    negative = arithmetic.is_positive(arithmetic.linear(base, -1))
    result = site.rebuild(arithmetic.absolute(base), exponent) * arithmetic.linear(odd * negative, -2, 1)
    fractional = arithmetic.is_positive(odd - arithmetic.floor(odd))
    if fractional.is_filled_with(0):
        return result
    # The root of -1 makes the NaN that a fractional power of a negative number is.
    return result * arithmetic.sqrt(arithmetic.linear(fractional * negative, -2, 1))


@fault(
    "A Cast from float to 8 bits rounds on CpuRef, and truncates on CpuAcc.",
    kinds.Cast,
    when=lambda it: it.x.dtype.is_float and it.y.dtype.is_quantized,
    backends=ACCELERATED,
)
def cast_rounding(site: Site[kinds.Cast]) -> Replacement:
    x = arithmetic.to_float(site.x)
    rounded = arithmetic.sign(x) * arithmetic.floor(arithmetic.linear(arithmetic.absolute(x), 1, 0.5))
    return site.rebuild(arithmetic.cast(rounded, DataType.Signed32))
