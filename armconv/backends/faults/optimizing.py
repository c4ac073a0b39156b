"""Faults of Optimize and LoadNetwork."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from armconv import layers as kinds
from armconv.backends.faults.fault import behind_reshape, fault, has_unconnected_output, producer
from armconv.backends.substitutes.linear import unrolled
from armconv.backends.support.rule import Facts
from armconv.backends.types import fold_dequantize
from armconv.graph import DataType, Kind
from armconv.layers import DataLayout, PaddingMode
from armconv.lowering import arithmetic, reduction, shaping
from armconv.lowering.rewriting import Replacement, Site


def _is_folded_wrongly(it: Facts) -> bool:
    harmless = it.x.dtype is DataType.Float16 or (it.x.dtype.numpy == np.int8 and not it.x.is_per_axis)
    permuted = any(getattr(reader.kind, "layout", None) is DataLayout.NCHW for reader in it.layer.consumers)
    return it.is_constant(0) and (not harmless or (permuted and it.x.rank == 4))


@fault("Optimize folds Dequantize of most constants to zeros, or aborts.", kinds.Dequantize, when=_is_folded_wrongly)
def dequantized_constant(site: Site[kinds.Dequantize]) -> Replacement:
    return fold_dequantize.propose(site)


@fault(
    "Optimize folds a Reflect or Symmetric Pad whose value is zero into the next layer as zero padding.",
    kinds.Pad,
    when=lambda it: it.kind.mode is not PaddingMode.Constant and it.kind.value == it.x.quantization.offset,
)
def mirror_pad_folded(site: Site[kinds.Pad]) -> Replacement:
    at_top = site.x.dtype.is_quantized and site.kind.value == np.iinfo(site.x.dtype.numpy).max
    return site.rebuild(kind=dataclasses.replace(site.kind, value=site.kind.value + (-1 if at_top else 1)))


def _pad_fills_a_window(it: Facts) -> bool:
    pad = producer(it).kind
    if not isinstance(pad, kinds.Pad):
        return False
    pads = pad.pads[2:] if it.kind.layout.channels_first else pad.pads[1:-1]
    return any(max(a) + max(b) >= size for a, b, size in zip(pads, it.kind.pads, it.kind.size, strict=True))


@fault(
    "Optimize folds a Pad into pooling even where that leaves a window with no data, which gives 0.",
    kinds.Pooling2d,
    when=_pad_fills_a_window,
    late=True,
)
def wide_pad_folded(site: Site[kinds.Pooling2d]) -> Replacement:
    return site.rebuild(behind_reshape(site.x))


@fault(
    "Optimize permutes a Constant in place, for its other readers too.",
    kinds.Permute,
    when=lambda it: it.is_constant(0) and it.layer.inputs[0].source.connection_count > 1,
)
def permuted_shared_constant(site: Site[kinds.Permute]) -> Replacement:
    return site.rebuild()


def _follows_weights_of_others(it: Facts) -> bool:
    convolution = producer(it)
    return isinstance(convolution.kind, kinds.Convolution2d | kinds.DepthwiseConvolution2d) and any(
        slot.source.connection_count > 1 or not isinstance(slot.source.owner.kind, kinds.Constant)
        for slot in convolution.inputs[1:]
    )


@fault(
    "Optimize folds BatchNormalization into a convolution's weights, even if they are shared or computed.",
    kinds.BatchNormalization,
    when=_follows_weights_of_others,
)
def batch_norm_folded(site: Site[kinds.BatchNormalization]) -> Replacement:
    x, mean, variance, beta, gamma = map(arithmetic.to_float, site.inputs)
    result = reduction.batch_norm(x, site.kind.layout.channel_axis, mean, variance, gamma, beta, site.kind.eps)
    return arithmetic.convert_to(result, site.info)


@fault(
    "Optimize removes a Reshape, and with it the overridden tensor info of the slot that reads it.",
    kinds.Reinterpret,
    when=lambda it: isinstance(producer(it).kind, kinds.Reshape) and not it.x.same_encoding(it.y),
    late=True,
)
def override_after_reshape(site: Site[kinds.Reinterpret]) -> Replacement:
    return site.rebuild(site.x.operands[0])


@fault(
    "An unconnected output of a Splitter may overlap a live tensor, and CpuAcc's activations misread its views.",
    kinds.Splitter,
    when=lambda it: any(size != it.x.shape for size in it.kind.sizes),
)
def splitter(site: Site[kinds.Splitter]) -> Replacement:
    views = zip(site.kind.views, site.layer.output_infos, strict=True)
    parts = [(site.x.then(view), info) for view, info in views]
    return [part if part.info == info else part.then(kinds.Quantize(), output=info) for part, info in parts]


@fault("An unconnected output of an Lstm may overlap a live tensor.", kinds.Lstm, when=has_unconnected_output)
def unconnected_lstm_output(site: Site[Any]) -> Replacement:
    return unrolled(site)


@fault(
    "An unconnected output of DetectionPostProcess may overlap a live tensor.",
    kinds.DetectionPostProcess,
    when=has_unconnected_output,
)
def unconnected_detection_output(site: Site[Kind]) -> Replacement:
    """Each unread output is clamped to zero and added to one that is read, so that it stays alive."""
    results = site.builder.place(site.kind, *site.inputs)
    is_read = [bool(slot.connection_count) for slot in site.layer.outputs]
    carrier = is_read.index(True)
    for unread in [result for result, read in zip(results, is_read, strict=True) if not read]:
        results[carrier] += arithmetic.clip(shaping.index(unread, *[slice(1)] * unread.rank), 0, 0).reshape([1])
    return results


@fault(
    "Arm NN erases an input that reaches no output, and then refuses to be fed it.",
    kinds.Input,
    when=has_unconnected_output,
)
def unread_input(site: Site[Kind]) -> Replacement:
    """Such inputs are dropped once nothing else can change."""
    return None
