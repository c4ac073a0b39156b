"""Configurations of one layer that a backend accepts and miscomputes, and that the general substitutes avoid."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import Constraint, LayerView, Severity
from armconv.armnn.constraints.declaring import (
    ACCELERATED,
    ALL_QUANTIZED_ALIKE,
    ASYMM8,
    BOOLEAN,
    F32,
    FLOATS,
    SAME_QUANTIZATION,
    SYMM16,
    Table,
    from_table,
    none_of,
    rank_up_to,
    takes,
)
from armconv.armnn.constraints.support.compute_library import axes_after
from armconv.armnn.constraints.support.compute_library_windows import (
    PADS_BELOW_WINDOW,
    PADS_WITHIN_KERNEL,
    is_quantized_average,
)
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import (
    DataLayout,
    LstmActivation,
    OutputShapeRounding,
    PaddingMethod,
    PoolingAlgorithm,
    ReduceOperation,
    ResizeMethod,
)
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.recurrent import FloatLstm


def _permutes_otherwise_when_reversed(view: LayerView) -> bool:
    """Whether the Compute Library gets another permutation than the layer states.

    The library counts axes from the end, and Arm NN hands it a Permute's mappings without turning them round.
    """
    rank = view.input.rank
    mappings = view.kind.mappings
    start = next((axis for axis, target in enumerate(mappings) if axis != target), rank)
    given = [target - start for target in mappings[start:]] + list(range(rank - start, rank))
    return given != [rank - 1 - axis for axis in reversed(view.kind.axes)]


def _counts_padding(view: LayerView) -> bool:
    return view.kind.padding_method is PaddingMethod.IgnoreValue and any(map(any, view.kind.pads))


def _gpu_miscounts_window(view: LayerView) -> bool:
    """The 2-D NHWC kernel always divides by the whole window. The others take the end pad to equal the start pad."""
    kind = view.kind
    if kind.algorithm is PoolingAlgorithm.Max or kind.padding_method is not PaddingMethod.IgnoreValue:
        return False
    axes = zip(kind.layout.split(view.input)[1], kind.size, kind.strides, kind.pads, strict=True)
    has_remainder = any(stride and (length + sum(pads) - size) % stride for length, size, stride, pads in axes)
    if kind.layout is DataLayout.NHWC:
        return has_remainder and kind.rounding is OutputShapeRounding.Ceiling
    return any(before != after for before, after in kind.pads)


def _has_special_pooling_routine(view: LayerView) -> bool:
    return view.input.dtype in ASYMM8 and view.kind.layout.channels_first and view.kind.size in ((2, 2), (3, 3))


def _states_differ_in_quantization(view: LayerView) -> bool:
    return not all(map(view.input.same_encoding, view.inputs[:3] + view.outputs))


_NO_PROJECTION_CLIP = Constraint(
    "projection-clip",
    "It clips a projection.",
    lambda view: view.kind.projection and view.kind.projection_clip,
    "projection_clip",
)
_CHANNELS_LAST = Constraint(
    "layout",
    "It has 3 axes and the layout NCHW.",
    lambda view: view.input.rank == 3 and view.kind.layout.channels_first,
    "layout",
)

_EVERYWHERE: Table = {FloatLstm: [none_of("activation", LstmActivation.Identity)]}

_CPU_REF: Table = {
    layers.Pad: [rank_up_to(4)],
    layers.SpaceToBatchNd: [_CHANNELS_LAST],
    layers.BatchToSpaceNd: [_CHANNELS_LAST],
    layers.Stack: [takes(F32).when("On axis 0", lambda view: view.kind.axis == 0, "axis").before("21.05")],
    layers.DetectionPostProcess: [
        Constraint(
            "classes-per-detection",
            "It gives several classes for each detection, without regular suppression.",
            lambda view: (
                not view.kind.use_regular_nms and min(view.kind.max_classes_per_detection, view.kind.class_count) > 1
            ),
            "max_classes_per_detection",
        )
    ],
    layers.Lstm: [
        Constraint(
            "same-quantization", "Its input, states and outputs differ in quantization.", _states_differ_in_quantization
        )
    ],
    layers.UnidirectionalSequenceLstm: [takes(*FLOATS)],
}

_COMPUTE_LIBRARY: Table = {
    layers.Convolution2d: [PADS_WITHIN_KERNEL],
    layers.DepthwiseConvolution2d: [PADS_WITHIN_KERNEL],
    layers.Pooling2d: [
        Constraint("padding-method", "It counts the padding.", _counts_padding, "padding_method pads").when(
            "For a quantized average", is_quantized_average
        )
    ],
    layers.Permute: [
        Constraint(
            "mappings",
            "Its mappings mean something else with the axes counted from the end, as the backend counts them.",
            _permutes_otherwise_when_reversed,
            "mappings",
        )
    ],
    layers.Cast: [Constraint("output-type", "Its output is Boolean.", lambda view: view.output.dtype is BOOLEAN)],
    layers.Reduce: [
        Constraint("several-axes", "It reduces several axes.", lambda view: len(view.kind.axes) > 1, "axes")
        .where("operation", ReduceOperation.Sum, ReduceOperation.Prod)
        .for_types(*ASYMM8)
    ],
    layers.Concat: [ALL_QUANTIZED_ALIKE.for_types(SYMM16)],
    layers.Tile: [SAME_QUANTIZATION],
    layers.SpaceToDepth: [SAME_QUANTIZATION],
    layers.BatchToSpaceNd: [SAME_QUANTIZATION],
    layers.Lstm: [_NO_PROJECTION_CLIP],
    # The backend accepts Float16, and LoadNetwork then fails.
    layers.UnidirectionalSequenceLstm: [_NO_PROJECTION_CLIP, takes(F32)],
    layers.QLstm: [
        Constraint("cell-clip", "It clips the cell state.", lambda view: view.kind.cell_clip, "cell_clip"),
        _NO_PROJECTION_CLIP,
    ],
}

_CPU_ACC: Table = {
    layers.Pooling2d: [
        PADS_BELOW_WINDOW,
        Constraint(
            "stride", "Its horizontal stride is above 2.", lambda view: view.kind.strides[1] > 2, "size strides"
        ).when("For a quantized 2x2 or 3x3 window in NCHW", _has_special_pooling_routine),
    ],
    layers.ChannelShuffle: [SAME_QUANTIZATION],
    layers.Resize: [SAME_QUANTIZATION.where("method", ResizeMethod.NearestNeighbor)],
}

_GPU_ACC: Table = {
    layers.Pad: [rank_up_to(4)],
    # In Float16 its kernel gets 0 for eps.
    layers.L2Normalization: [takes(F32)],
    layers.TransposeConvolution2d: [PADS_WITHIN_KERNEL],
    Pooling: [
        Constraint(
            "padding-method",
            "It counts padding that is unequal on the two sides, or in NHWC a window that overhangs it.",
            _gpu_miscounts_window,
            "padding_method pads rounding",
        )
    ],
    # Its kernel rescales signed bytes as if they were unsigned.
    layers.Concat: [
        ALL_QUANTIZED_ALIKE.when("On the last axis but one", lambda view: axes_after(view) == 1, "axis").for_types(
            DataType.QAsymmS8
        )
    ],
}

CONSTRAINTS = [
    *from_table(_EVERYWHERE, severity=Severity.WRONG),
    *from_table(_CPU_REF, ("CpuRef",), Severity.WRONG),
    *from_table(_COMPUTE_LIBRARY, ACCELERATED, Severity.WRONG),
    *from_table(_CPU_ACC, ("CpuAcc",), Severity.WRONG),
    *from_table(_GPU_ACC, ("GpuAcc",), Severity.WRONG),
]
