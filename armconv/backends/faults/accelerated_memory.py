"""Faults of CpuAcc that come of how its layers share tensors."""

from __future__ import annotations

import math

from armconv import layers as kinds
from armconv.backends.faults.fault import ACCELERATED, behind_reshape, copy_of, fault, producer
from armconv.backends.support.rule import Facts
from armconv.backends.types import in_float
from armconv.graph import DataType, Kind, Layer
from armconv.layers.elementwise import Elementwise
from armconv.lowering import axes
from armconv.lowering.rewriting import Replacement, Site

_CONVOLUTIONS = (kinds.Convolution2d, kinds.DepthwiseConvolution2d)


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


def _reshapes_16_bits(it: Facts) -> bool:
    """Optimize removes any Reshape but one of an input."""
    joined = any(isinstance(reader.kind, kinds.Concat) for reader in it.layer.consumers)
    return joined and it.x.dtype is DataType.QSymmS16 and isinstance(producer(it).kind, kinds.Input)


@fault(
    "CpuAcc accepts a QSymmS16 Reshape into a Concat, and fails when it runs.",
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
