"""What must hold of one layer for its results to be right, although the backend does not check it."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.compute_library_windows import PADS_BELOW_WINDOW, is_quantized_average
from armconv.backends.support.rule import (
    ALL_QUANTIZED_ALIKE,
    AT_THE_LATEST,
    BOOLEAN,
    BYTES,
    F32,
    FLOATS,
    SAME_QUANTIZATION,
    SYMM16,
    Facts,
    Rule,
    Rules,
    none_of,
    rank_up_to,
    takes,
)
from armconv.layers import LstmActivation, PaddingMethod, ReduceOperation, ResizeMethod
from armconv.layers.recurrent import FloatLstm


def _permutes_alike_when_reversed(it: Facts) -> bool:
    """The library counts axes from the end, and Arm NN hands it a Permute's mappings without turning them round."""
    rank, mappings = it.x.rank, it.kind.mappings
    start = next((axis for axis, target in enumerate(mappings) if axis != target), rank)
    given = [target - start for target in mappings[start:]] + list(range(rank - start, rank))
    return given == [rank - 1 - axis for axis in reversed(it.kind.axes)]


def _counts_no_padding(it: Facts) -> bool:
    return it.kind.padding_method is PaddingMethod.Exclude or not any(map(any, it.kind.pads))


def _has_special_pooling_routine(it: Facts) -> bool:
    return it.x.dtype in BYTES and it.kind.layout.channels_first and it.kind.size in ((2, 2), (3, 3))


def _states_are_quantized_alike(it: Facts) -> bool:
    return all(map(it.x.same_encoding, it.inputs[:3] + it.outputs))


_NO_PROJECTION_CLIP = Rule(
    "projection-clip",
    "It does not clip a projection.",
    lambda it: not (it.kind.projection and it.kind.projection_clip),
    "projection_clip",
)
_CHANNELS_LAST = Rule(
    "layout",
    "With 3 axes its layout is NHWC.",
    lambda it: it.x.rank == 4 or not it.kind.layout.channels_first,
    "layout",
)

EVERYWHERE: Rules = {FloatLstm: [none_of("activation", LstmActivation.Identity)]}

CPU_REF: Rules = {
    kinds.Pad: [rank_up_to(4)],
    kinds.SpaceToBatchNd: [_CHANNELS_LAST],
    kinds.BatchToSpaceNd: [_CHANNELS_LAST],
    kinds.Stack: [takes(F32).when("On axis 0", lambda it: it.kind.axis == 0, "axis").before(AT_THE_LATEST)],
    kinds.DetectionPostProcess: [
        Rule(
            "classes-per-detection",
            "Without regular suppression it gives one class for each detection.",
            lambda it: it.kind.use_regular_nms or min(it.kind.max_classes_per_detection, it.kind.class_count) == 1,
            "max_classes_per_detection",
        )
    ],
    kinds.Lstm: [
        Rule("same-quantization", "Its input, states and outputs are quantized alike.", _states_are_quantized_alike)
    ],
    kinds.UnidirectionalSequenceLstm: [takes(*FLOATS)],
}

COMPUTE_LIBRARY: Rules = {
    kinds.Permute: [
        Rule(
            "mappings",
            "Its mappings mean the same with the axes counted from the end, as those between NCHW and NHWC do.",
            _permutes_alike_when_reversed,
            "mappings",
        )
    ],
    kinds.Cast: [Rule("output-type", "It does not give Boolean.", lambda it: it.y.dtype is not BOOLEAN)],
    kinds.Reduce: [
        Rule("several-axes", "It reduces one axis.", lambda it: len(it.kind.axes) < 2, "axes")
        .where("operation", ReduceOperation.Sum, ReduceOperation.Prod)
        .for_types(*BYTES)
    ],
    kinds.Concat: [ALL_QUANTIZED_ALIKE.for_types(SYMM16)],
    kinds.Tile: [SAME_QUANTIZATION],
    kinds.SpaceToDepth: [SAME_QUANTIZATION],
    kinds.BatchToSpaceNd: [SAME_QUANTIZATION],
    FloatLstm: [_NO_PROJECTION_CLIP],
    kinds.QLstm: [
        Rule("cell-clip", "It does not clip the cell state.", lambda it: not it.kind.cell_clip, "cell_clip"),
        _NO_PROJECTION_CLIP,
    ],
}

CPU_ACC: Rules = {
    kinds.Pooling2d: [
        PADS_BELOW_WINDOW,
        Rule("stride", "Its horizontal stride is 1 or 2.", lambda it: it.kind.strides[1] < 3, "size strides").when(
            "For a quantized 2x2 or 3x3 window in NCHW", _has_special_pooling_routine
        ),
        Rule("padding-method", "It counts no padding.", _counts_no_padding, "padding_method pads").when(
            "For a quantized average", is_quantized_average
        ),
    ],
    kinds.ChannelShuffle: [SAME_QUANTIZATION],
    kinds.Resize: [SAME_QUANTIZATION.where("method", ResizeMethod.NearestNeighbor)],
}
