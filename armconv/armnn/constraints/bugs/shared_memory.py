"""Bugs of CpuAcc and GpuAcc that come of how their layers share tensors."""

from __future__ import annotations

from armconv.armnn import optimize_model
from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, FLOAT_OR_ASYMM8, bug, workaround_for
from armconv.armnn.equivalents import copy_of, in_float
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, TensorInfo
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering.matching import has_operation
from armconv.ir.rewrite import MatchContext, Replacement, axes

# The only layers that are trusted to write into a sub-tensor: the tests show each of them right on both backends.
# Under ReduceFp32ToFp16 an Input is written by a conversion, which on GpuAcc ignores the stride of the batch.
HONOUR_STRIDES = (layers.Slice,)
HONOUR_OFFSETS = (layers.Input, layers.Activation, layers.Reshape, layers.Transpose)
OPERATIONS_THAT_HONOUR_OFFSETS = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Mul)
# Before this release CpuRef refuses a Signed32 Slice, and no other layer is trusted to copy integers.
_INTEGER_SLICE_SINCE = "23.08"


def _writes_sub_tensor_correctly(writer: Layer, concat: Layer) -> bool:
    if isinstance(writer.kind, HONOUR_STRIDES):
        return True
    if not optimize_model.is_one_block(concat) or concat.output.info.dtype not in FLOAT_OR_ASYMM8:
        return False
    is_plain_arithmetic = has_operation(writer, *OPERATIONS_THAT_HONOUR_OFFSETS)
    return is_plain_arithmetic or isinstance(writer.kind, HONOUR_OFFSETS)


def _is_trusted(producer: Layer, concat: Layer) -> bool:
    writers = optimize_model.possible_writers(producer)
    return writers is not None and all(_writes_sub_tensor_correctly(writer, concat) for writer in writers)


def _has_untrusted_writer(view: LayerView) -> bool:
    concat = view.layer
    if not optimize_model.may_use_sub_tensors(concat, view.platform):
        return False
    return not all(_is_trusted(producer, concat) for producer in concat.producers)


@workaround_for(
    "Its producers may write straight into its output, and most layers ignore the strides or the offset there.",
    layers.Concat,
    when=_has_untrusted_writer,
    backends=ACCELERATED,
    fixed_in="23.11",
    late=True,
)
def concat_in_place(context: MatchContext[layers.Concat]) -> Replacement:
    """Join copies. A copy that is written in place costs no more than the Concat's own copying, which falls away."""
    target = context.target
    needs_cpu_ref = target.backend in (None, "CpuRef")
    if context.info.dtype is DataType.Signed32 and needs_cpu_ref and target.before(_INTEGER_SLICE_SINCE):
        return in_float(context)
    return context.rebuild(*(x if _is_trusted(x.layer, context.layer) else copy_of(x) for x in context.inputs))


def _may_read_one_tensor_twice(view: LayerView) -> bool:
    first, second = map(optimize_model.may_share_memory_with, view.layer.producers)
    return first is second


@workaround_for(
    "CpuAcc's BatchMatMul is wrong if both operands are the same tensor.",
    layers.BatchMatMul,
    when=_may_read_one_tensor_twice,
    backends=ACCELERATED,
    late=True,
)
def squared_matrix(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Copy the second operand."""
    x, y = context.inputs
    return context.rebuild(x, copy_of(y))


def _reshapes_16_bits(view: LayerView) -> bool:
    """Whether it reshapes a 16-bit input for a Concat. Optimize removes any other Reshape."""
    joined = any(isinstance(reader.kind, layers.Concat) for reader in view.layer.consumers)
    return joined and view.input.dtype is DataType.QSymmS16 and isinstance(view.producer().kind, layers.Input)


@workaround_for(
    "CpuAcc accepts a QSymmS16 Reshape into a Concat, and fails when it runs.",
    layers.Reshape,
    when=_reshapes_16_bits,
    backends=ACCELERATED,
    late=True,
)
def reshape_16_bits(context: MatchContext[layers.Reshape]) -> Replacement:
    """Reshape in float."""
    return in_float(context)


def _channels_first(kind: Kind) -> bool | None:
    """The layout with which CpuAcc marks a layer's tensors, if any."""
    if isinstance(kind, layers.ChannelShuffle):
        return kind.axis == 1
    return kind.layout.channels_first if isinstance(kind, axes.WITH_LAYOUT) else None


def _input_has_two_layouts(view: LayerView) -> bool:
    own = _channels_first(view.kind)
    source = view.layer.inputs[0].source
    # Of two readers that disagree, only the NCHW one needs a copy.
    others = [source.owner, *(reader.owner for reader in source.connections if own)]
    return view.input.rank == 4 and any(_channels_first(other.kind) == (not own) for other in others)


@workaround_for(
    "CpuAcc keeps one layout for each tensor, and misreads one that layers use as both NCHW and NHWC.",
    *axes.WITH_LAYOUT,
    layers.ChannelShuffle,
    when=_input_has_two_layouts,
    backends=ACCELERATED,
    late=True,
)
def two_layouts(context: MatchContext[Kind]) -> Replacement:
    """Read a copy of the tensor."""
    return context.rebuild(copy_of(context.x), *context.inputs[1:])


@workaround_for(
    "FullyConnected reorders its weights if it reads a tensor of four axes that another layer uses as NHWC.",
    layers.FullyConnected,
    when=lambda view: view.input.rank == 4 and 1 < view.input.shape[3] < view.input.size // view.input.shape[0],
    backends=ACCELERATED,
)
def unflattened_input(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """Flatten the input first."""
    return context.rebuild(context.x.reshape([context.x.shape[0], -1]), *context.inputs[1:])


@workaround_for(
    "GpuAcc takes the tensor of an overridden slot for a plain one here, and aborts.",
    layers.Cast,
    layers.ElementwiseUnary,
    layers.LogicalBinary,
    layers.BatchMatMul,
    layers.ChannelShuffle,
    when=lambda view: any(isinstance(producer.kind, layers.Reinterpret) for producer in view.layer.producers),
    backends=("GpuAcc",),
    late=True,
)
def overridden_slot(context: MatchContext[Kind]) -> Replacement:
    """Read a copy of each overridden input."""
    return context.rebuild(*(copy_of(x) if isinstance(x.kind, layers.Reinterpret) else x for x in context.inputs))


def is_uncopyable(info: TensorInfo) -> bool:
    """Whether it is a vector that Arm NN takes for too small: it multiplies the bytes by the length, in 32 bits."""
    return info.rank == 1 and info.nbytes * info.size % 2**32 < info.nbytes


# Legalization binds such a vector as a row.
UNCOPYABLE_VECTOR = bug(
    "uncopyable_vector",
    "A check of sizes overflows for a vector of this length, such as 32,768 floats, and every inference fails.",
    layers.Input,
    layers.Output,
    when=lambda view: is_uncopyable(view.input),
    backends=ACCELERATED,
)

CONSTRAINTS = (
    UNCOPYABLE_VECTOR,
    concat_in_place,
    squared_matrix,
    reshape_16_bits,
    two_layouts,
    unflattened_input,
    overridden_slot,
)
