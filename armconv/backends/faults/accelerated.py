"""Faults in CpuAcc's arithmetic."""

from __future__ import annotations

import dataclasses
import math

from armconv import layers as kinds
from armconv.backends.faults.fault import ACCELERATED, fault, producer
from armconv.backends.support.rule import Facts
from armconv.backends.types import dequantize_by_multiplying, in_float
from armconv.errors import ConversionError
from armconv.graph import DataType, Kind, Layer
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation
from armconv.lowering import arithmetic, indexing, quantized
from armconv.lowering.rewriting import Replacement, Site

_FLOOR_LIMIT = 2.0**30


@fault("CpuAcc and CpuRef disagree on a QLstm, most if it projects.", kinds.QLstm, backends=ACCELERATED)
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
    "CpuAcc takes a quantized Mean an axis at a time, and saturates the partial means to the output's range.",
    kinds.Mean,
    when=lambda it: len(it.kind.reduced_axes(it.x.rank)) > 1 and not it.x.same_encoding(it.y),
    backends=ACCELERATED,
)
def partial_means(site: Site[kinds.Mean]) -> Replacement:
    x, reduced = site.x, site.kind.reduced_axes(site.x.rank)
    first = reduced[0]
    x = x.transpose([*range(first), *reduced, *(axis for axis in range(first, x.rank) if axis not in reduced)])
    lines = x.reshape([math.prod(x.shape[:first]), x.size // site.info.size, -1])
    return site.rebuild(lines, kind=kinds.Mean((1,), True)).reshape(site.info.shape)


def _saturation_shows(it: Facts) -> bool:
    """Whether values 127 steps below the largest can together reach half a step of the output."""
    if it.x.dtype is not DataType.QAsymmS8:
        return False
    return bool(127 * it.x.quantization.scale * it.kind.beta < math.log(512 * it.x.shape[it.kind.axis]))


@fault(
    "CpuAcc's QAsymmS8 Softmax takes any value more than 127 steps below the largest for just 127 below.",
    kinds.Softmax,
    when=_saturation_shows,
    backends=ACCELERATED,
)
def signed_softmax(site: Site[kinds.Softmax]) -> Replacement:
    unsigned = quantized.with_signedness_of(site.info, DataType.QAsymmU8)
    return site.rebuild(
        quantized.as_type(site.x, unsigned.dtype).then(site.kind, output=unsigned), kind=kinds.Quantize()
    )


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
