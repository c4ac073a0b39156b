"""What Arm NN's `Optimize` and `LoadNetwork` do to a file before it runs. The workarounds follow from this.

In order, with the releases where a stage is not in all of them:

1. On every backend, Optimize
   - makes a Constant of a Dequantize or a Permute of one;
   - joins equal Reshapes and Transposes of one tensor, merges two Reshapes, and cancels inverse Transposes;
   - moves a Transpose above an Activation, Add, Mul or Floor that only it reads, and makes a Reshape of one that
     moves only axes of size 1;
   - folds a Pad into the convolution or pooling that alone reads it, and a BatchNormalization into a convolution;
   - makes a BoundedReLu of a Maximum and a Minimum with one constant each (from 24.05).
2. With ReduceFp32ToFp16 every Float32 tensor becomes Float16, with a conversion after each Input.
3. Each layer goes to the first backend of the application's list that takes it. An Input goes with its first reader.
   A Float16 layer that a backend has only in Float32 is wrapped in conversions, as most are on a CPU before Armv8.2.
4. Each backend rewrites its own layers.
   - CpuRef and CpuAcc remove a Reshape and override its readers' slots, unless it reads an Input or a Constant, feeds
     an Output or, on CpuAcc, touches a Splitter, a BatchMatMul or an NCHW layer (from 23.08). GpuAcc does so from
     24.02.
   - CpuAcc and GpuAcc fuse an Activation into the layer before it, and reduce one axis at a time.
   - CpuAcc fuses an Add, a Mul and an Add that each read the one before in slot 0 (from 23.11).
   - CpuRef and GpuAcc fold a Pad into a quantized average too. From 25.11 all folding of Pads is done here: by
     CpuRef as before, by GpuAcc into pooling only, and by CpuAcc not at all.
5. A copy goes on each connection between two backends, so every reader of a shared tensor gets one of its own.
6. On CpuAcc and GpuAcc, LoadNetwork makes the inputs of a Concat sub-tensors of its output, all of them or none
   (before 23.11). Their producers then write straight into it.

Which backend takes a layer depends on the processor and on the build of the Compute Library too, and our tables err on
the side of refusing. So the functions here say what *may* happen, and rule a stage out only where that is certain. That
also makes them hold for every list of backends: a layer that may leave its backend counts as both there and elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.armnn.constraints.support import SUPPORT
from armconv.base.targets import Platform
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, OutputSlot
from armconv.ir.kernels import Pads
from armconv.ir.layers import BinaryOperation, PoolingAlgorithm
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering.matching import has_operation

CPU_REMOVES_RESHAPES_SINCE = "23.08"
GPU_REMOVES_RESHAPES_SINCE = "24.02"
# The types that an Activation can copy exactly, so that a Reshape behind it is removed.
COPIED_BY_ACTIVATION = (DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8)
# Releases before this one were not run on CpuAcc or GpuAcc, and their tables of exceptions differ.
_FIRST_STUDIED_RELEASE = "23.08"
_FUSE_ACTIVATIONS = (
    layers.Convolution2d,
    layers.DepthwiseConvolution2d,
    layers.FullyConnected,
    layers.BatchNormalization,
)
_FUSE_ACTIVATIONS_ON_GPU = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Mul, BinaryOperation.Div)
# CpuAcc takes these to need padding, so it makes no sub-tensors along the last two axes for them.
_NEED_PADDING = (
    layers.Convolution2d,
    layers.DepthwiseConvolution2d,
    layers.TransposeConvolution2d,
    layers.FullyConnected,
    layers.Pooling2d,
    layers.Mean,
    layers.Gather,
    layers.DepthToSpace,
    layers.Quantize,
    layers.Dequantize,
)


def may_leave_backend(layer: Layer, platform: Platform) -> bool:
    """Whether the layer may fall back to a later backend of the list."""
    if isinstance(layer.kind, layers.Input):
        return any(SUPPORT.violations(reader, platform) for reader in layer.consumers)
    return bool(SUPPORT.violations(layer, platform))


def _transposes_move_above(layer: Layer) -> bool:
    is_unary = isinstance(layer.kind, layers.Activation | layers.Floor)
    return is_unary or has_operation(layer, BinaryOperation.Add, BinaryOperation.Mul)


def may_move_or_cancel(layer: Layer) -> bool:
    """Whether the layer is a Transpose that may move up or cancel, so that another layer gives its tensor."""
    if not isinstance(layer.kind, layers.Transpose):
        return False
    before = layer.producers[0]
    if isinstance(before.kind, layers.Transpose):
        return True
    return _transposes_move_above(before) and before.output.connection_count == 1


def may_meet_twin(transpose: Layer) -> bool:
    """Whether a Transpose may move up to a tensor that an equal one reads, or may reach, and be joined with that."""
    passed = [transpose]
    while passed:
        layer = passed.pop()
        for source in (slot.source for slot in layer.inputs):
            if layer is not transpose and sum(_may_give_transpose(slot.owner) for slot in source.connections) > 1:
                return True
            # Two Transposes on its way may cancel.
            may_pass = _transposes_move_above(source.owner) or isinstance(source.owner.kind, layers.Transpose)
            if may_pass and source.connection_count == 1:
                passed.append(source.owner)
    return False


def _may_give_transpose(reader: Layer) -> bool:
    """Whether it is a Transpose, or what Optimize makes of one, or a layer that one can move above."""
    return isinstance(reader.kind, layers.Transpose | layers.Reshape) or _transposes_move_above(reader)


def may_be_reshape(layer: Layer) -> bool:
    """Whether the layer's readers may read a Reshape once the backends get the network."""
    return _is_or_becomes_reshape(layer) or may_move_or_cancel(layer)


def _may_lose_readers(source: OutputSlot) -> bool:
    """A Transpose loses a reader to an inverse one, which may first have moved up to it."""
    readers = [slot.owner for slot in source.connections]
    return isinstance(source.owner.kind, layers.Transpose) and any(
        isinstance(reader.kind, layers.Transpose) or _transposes_move_above(reader) for reader in readers
    )


def may_share_memory_with(layer: Layer) -> Layer:
    """The layer whose memory this one's readers may get: its producer if it is a Reshape, which can be removed."""
    return layer.producers[0] if isinstance(layer.kind, layers.Reshape) else layer


def keeps_reshape_before(reader: Layer) -> bool:
    """Whether CpuAcc runs a Reshape that this layer reads, where it would otherwise remove it."""
    return isinstance(reader.kind, layers.Output) or _keeps_neighbouring_reshapes(reader)


def keeps_reshape_after(producer: Layer) -> bool:
    """Whether CpuAcc runs a Reshape that reads this layer, where it would otherwise remove it."""
    return isinstance(producer.kind, layers.Input | layers.Constant) or _keeps_neighbouring_reshapes(producer)


def removes_reshapes(backend: str, release: str) -> bool:
    """Whether this backend removes the Reshapes that no neighbour keeps."""
    return release >= (GPU_REMOVES_RESHAPES_SINCE if backend == "GpuAcc" else CPU_REMOVES_RESHAPES_SINCE)


def removes_reshape(reshape: Layer, readers: Sequence[Layer], backend: str, release: str) -> bool:
    """Whether this backend usually removes a Reshape that has these readers. This is for estimates only."""
    is_kept = keeps_reshape_after(reshape.producers[0]) or any(map(keeps_reshape_before, readers))
    return removes_reshapes(backend, release) and not is_kept


def _keeps_neighbouring_reshapes(layer: Layer) -> bool:
    """Whether the Reshapes next to this layer stay. A BatchMatMul of the last two axes counts as an NCHW layer."""
    is_nchw = getattr(layer.kind, "layout", None) is layers.DataLayout.NCHW
    return is_nchw or isinstance(layer.kind, layers.BatchMatMul | layers.Splitter)


def may_become_view(layer: Layer) -> bool:
    """Whether the layer's readers may get its input's memory on GpuAcc, under another shape or type."""
    if isinstance(layer.kind, layers.Reinterpret):
        return True
    if not _is_or_becomes_reshape(layer):
        return False
    # Consecutive Reshapes are merged for some of the readers, so one reader that keeps it is not enough.
    is_kept = _keeps_neighbouring_reshapes(layer.producers[0]) or all(
        map(_keeps_neighbouring_reshapes, layer.consumers)
    )
    return not is_kept


def _is_or_becomes_reshape(layer: Layer) -> bool:
    if not isinstance(layer.kind, layers.Transpose):
        return isinstance(layer.kind, layers.Reshape)
    shape = layer.input_infos[0].shape
    long_axes = [axis for axis in layer.kind.mappings if shape[axis] > 1]
    return long_axes == sorted(long_axes)


def possible_readers(layer: Layer) -> list[Layer]:
    """The layers that may read this one's tensor once equal Reshapes and Transposes are joined."""
    if not isinstance(layer.kind, layers.Reshape | layers.Transpose):
        return list(layer.consumers)
    twins = [sibling for sibling in layer.producers[0].consumers if sibling.kind == layer.kind]
    return [reader for twin in twins for reader in twin.consumers]


def folded_pads(layer: Layer) -> Pads | None:
    """The pads of a 2-D convolution or pooling once the Pad before it is folded into it, or None if there is none."""
    kind = layer.kind
    assert isinstance(kind, layers.Convolution2d | layers.DepthwiseConvolution2d | layers.Pooling2d)
    source = layer.inputs[0].source
    pad = source.owner.kind
    if not isinstance(pad, layers.Pad) or source.connection_count > 1:
        return None
    if any(pad.pads[0]) or any(pad.pads[kind.layout.channel_axis]):
        return None
    if isinstance(kind, Pooling) and kind.algorithm is PoolingAlgorithm.Max:
        lowest = -math.inf if source.info.dtype.is_float else np.iinfo(source.info.dtype.numpy).min
        is_neutral = pad.value <= lowest
    else:
        is_neutral = pad.value == source.info.quantization.offset
    if not is_neutral:
        return None
    spatial = pad.pads[2:] if kind.layout.channels_first else pad.pads[1:-1]
    return tuple((own[0] + added[0], own[1] + added[1]) for own, added in zip(kind.pads, spatial, strict=True))


def can_fuse(layer: Layer) -> bool:
    """Whether CpuAcc or GpuAcc can fuse an activation into this layer."""
    return isinstance(layer.kind, _FUSE_ACTIVATIONS) or has_operation(layer, *_FUSE_ACTIVATIONS_ON_GPU)


def fuses_activations(layer: Layer) -> bool:
    """Whether CpuAcc or GpuAcc may fuse an Activation that alone reads this layer into it."""
    return can_fuse(layer) and layer.output.connection_count == 1


def may_fuse_into(layer: Layer) -> Layer | None:
    """The layer that may absorb this one on CpuAcc or GpuAcc, if this is an Activation."""
    if not isinstance(layer.kind, layers.Activation):
        return None
    before = layer.producers[0]
    return before if fuses_activations(before) and before.output.info.same_encoding(layer.output.info) else None


def possible_writers(layer: Layer) -> Sequence[Layer] | None:
    """The layers that may end up writing this one's output on CpuAcc or GpuAcc, or None if that could be any.

    A copy between backends or a conversion of precision may come after each.
    """
    if may_move_or_cancel(layer):
        return None
    fused_into = may_fuse_into(layer)
    return [layer] if fused_into is None else [layer, fused_into]


def is_one_block(concat: Layer) -> bool:
    """Whether each input of the Concat is one block of memory in its output, so that strides do not matter."""
    assert isinstance(concat.kind, layers.Concat)
    return math.prod(concat.output.info.shape[: concat.kind.axis]) == 1


def may_use_sub_tensors(concat: Layer, platform: Platform) -> bool:
    """Whether the producers of the Concat's inputs may write straight into its output."""
    assert isinstance(concat.kind, layers.Concat)
    result = concat.output.info
    is_on_last_two_axes = concat.kind.axis >= result.rank - 2
    if platform.backend == "CpuRef" or (platform.backend == "GpuAcc" and is_on_last_two_axes):
        return False
    sources = [slot.source for slot in concat.inputs]
    if any(_is_never_a_sub_tensor(source, concat) for source in sources):
        return False
    if platform.backend == "CpuAcc" and result.dtype is DataType.Float16:
        # Each producer may be wrapped in conversions, which have one reader and need no padding.
        return True
    native = [source for source in sources if not may_leave_backend(source.owner, platform)]
    if any(_keeps_its_own_memory(source) for source in native):
        return False
    heeds_padding = is_on_last_two_axes and result.rank >= 3 and platform.oldest >= _FIRST_STUDIED_RELEASE
    return not (heeds_padding and any(_needs_padding(source.owner, platform) for source in native))


def _is_never_a_sub_tensor(source: OutputSlot, concat: Layer) -> bool:
    is_stored_apart = isinstance(source.owner.kind, layers.Constant | layers.Reinterpret)
    return is_stored_apart or not source.info.same_encoding(concat.output.info)


def _keeps_its_own_memory(source: OutputSlot) -> bool:
    """Whether a tensor that is made on the Concat's backend is certain to have memory of its own."""
    if source.connection_count > 1:
        return not _may_lose_readers(source)
    return isinstance(source.owner.kind, layers.Input) and source.info.dtype is not DataType.Float32


def _needs_padding(layer: Layer, platform: Platform) -> bool:
    fused_into = may_fuse_into(layer)
    is_clamp = isinstance(layer.kind, layers.Activation) and layer.kind.bounds is not None
    if is_clamp and fused_into is not None and not may_leave_backend(fused_into, platform):
        layer = fused_into
    return isinstance(layer.kind, _NEED_PADDING)


def _single_constants(layer: Layer) -> list[int]:
    """The input slots that read a Constant of one element."""
    producers: list[Kind] = [producer.kind for producer in layer.producers]
    return [slot for slot, kind in enumerate(producers) if isinstance(kind, layers.Constant) and kind.value.size == 1]


def merged_maximum(minimum: Layer) -> Layer | None:
    """The Maximum that releases from 24.05 on merge with this layer into a BoundedReLu, if there is one."""
    if not has_operation(minimum, BinaryOperation.Minimum) or not _single_constants(minimum):
        return None
    for before in minimum.producers:
        is_maximum = has_operation(before, BinaryOperation.Maximum)
        if is_maximum and before.output.connection_count == 1 and _single_constants(before):
            return before
    return None


def behind_transposes(layer: Layer) -> Layer:
    """The layer that gives this one's tensor if Transposes move up or cancel."""
    while isinstance(layer.kind, layers.Transpose):
        layer = layer.producers[0]
    return layer


def starts_add_mul_add(layer: Layer) -> bool:
    """Whether an Add that reads this layer in slot 0 completes the pattern that CpuAcc fuses from 23.11 on."""
    product = behind_transposes(layer)
    if not has_operation(product, BinaryOperation.Mul):
        return False
    return has_operation(behind_transposes(product.producers[0]), BinaryOperation.Add)
