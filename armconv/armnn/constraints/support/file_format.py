"""What the format, its loader and Arm NN's own validation turn down, whichever backend runs it."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import FILE_KINDS, Constraint, LayerView
from armconv.armnn.constraints.declaring import (
    ASYMM8,
    FLOAT_OR_QUANTIZED,
    S32,
    S64,
    SYMM8,
    SYMM16,
    Table,
    from_table,
    none_of,
    one_of,
    rank_up_to,
    takes,
)
from armconv.base.targets import GELU_SINCE, LOG_AND_SIN_SINCE, MAX_FILE_RANK, RELEASES, WEIGHTS_AS_INPUTS_SINCE
from armconv.ir import layers
from armconv.ir.graph import Kind, Quantization
from armconv.ir.layers import (
    ActivationFunction,
    BinaryOperation,
    DataLayout,
    PaddingMode,
    PoolingAlgorithm,
    ReduceOperation,
    UnaryOperation,
)
from armconv.ir.layers.recurrent import LstmFamily

_EVERY_LAYER = (
    Constraint(
        "shape",
        f"One of its outputs is empty, or does not have 1 to {MAX_FILE_RANK} axes.",
        lambda view: not all(1 <= info.rank <= MAX_FILE_RANK and all(info.shape) for info in view.outputs),
    ),
    Constraint("output-type", "Its output is Signed64.", lambda view: view.output.dtype is S64).before("21.05"),
)


def _embedded_from(slot: int, what: str) -> Constraint:
    return Constraint(
        "constant-weights", f"Its {what} are not constants.", lambda view: not view.are_constant_from(slot)
    )


def _has_impossible_per_axis_weights(view: LayerView) -> bool:
    weights = view.inputs[1]
    return weights.is_per_axis and (weights.dtype is not SYMM8 or view.input.dtype is SYMM16)


def _has_weights_of_another_width(view: LayerView) -> bool:
    eight_bits = (*ASYMM8, SYMM8)
    allowed = eight_bits if view.input.dtype in eight_bits else (view.input.dtype,)
    return view.inputs[1].dtype not in allowed


def _has_hidden_quantization(view: LayerView) -> bool:
    hidden = Quantization(view.kind.hidden_scale, view.kind.hidden_offset)
    output = view.outputs[2].quantization
    return hidden.scale == output.scale or hidden.offset == output.offset


_WEIGHTS_EMBEDDED = _embedded_from(1, "weights and bias")
_WEIGHTED = (
    Constraint(
        "per-axis-weights",
        "Its weights are quantized per axis, but are not QSymmS8 or have a 16-bit input.",
        _has_impossible_per_axis_weights,
    ),
    Constraint(
        "bias-quantization",
        "Only one of its weights and its bias is quantized per axis.",
        lambda view: any(bias.is_per_axis != view.inputs[1].is_per_axis for bias in view.inputs[2:]),
    ),
)
_WEIGHTS_TYPE = Constraint(
    "weights-type",
    "Its weights are neither of its input's type, nor 8-bit like its input.",
    _has_weights_of_another_width,
)
_CONVOLUTION = (*_WEIGHTED, _WEIGHTS_TYPE)
_EQUAL_RANKS = Constraint(
    "equal-ranks", "Its inputs differ in rank.", lambda view: view.input.rank != view.inputs[1].rank
)
_INDICES = Constraint("index-type", "Its indices are not Signed32.", lambda view: view.inputs[1].dtype is not S32)
_RANK_4 = Constraint("rank", "Its input does not have 4 axes.", lambda view: view.input.rank != 4)
_CLIPS = Constraint(
    "clip",
    "One of its clips is negative.",
    lambda view: min(view.kind.cell_clip, view.kind.projection_clip) < 0,
    "cell_clip projection_clip",
)

_TABLE: Table = {
    layers.Activation: [none_of("function", ActivationFunction.Gelu).before(GELU_SINCE)],
    layers.ElementwiseUnary: [
        none_of("operation", UnaryOperation.Log, UnaryOperation.Sin).before(LOG_AND_SIN_SINCE),
        none_of("operation", UnaryOperation.Ceil).before("23.05"),
    ],
    layers.ElementwiseBinary: [
        none_of("operation", BinaryOperation.SqDiff, BinaryOperation.Power).before("23.08"),
        none_of("operation", BinaryOperation.FloorDiv).before("24.11"),
        _EQUAL_RANKS.before("20.11"),
    ],
    layers.Prelu: [_EQUAL_RANKS.before("21.08")],
    layers.Comparison: [_EQUAL_RANKS.before("24.05")],
    layers.LogicalBinary: [_EQUAL_RANKS],
    layers.Convolution2d: [*_CONVOLUTION, _WEIGHTS_EMBEDDED.before(WEIGHTS_AS_INPUTS_SINCE)],
    layers.DepthwiseConvolution2d: [*_CONVOLUTION, _WEIGHTS_EMBEDDED.before(WEIGHTS_AS_INPUTS_SINCE)],
    layers.TransposeConvolution2d: [
        *_CONVOLUTION,
        _WEIGHTS_EMBEDDED,
        Constraint("batch", "Its batch is above 1.", lambda view: view.input.shape[0] > 1).before("21.02"),
    ],
    layers.Convolution3d: _CONVOLUTION,
    layers.FullyConnected: [
        Constraint("rank", "Its input does not have 2 or 4 axes.", lambda view: view.input.rank not in (2, 4)),
        Constraint(
            "bias-rank", "Its bias has several axes.", lambda view: any(bias.rank != 1 for bias in view.inputs[2:])
        ),
        Constraint(
            "weights-type",
            "Its weights differ in type from its input.",
            lambda view: view.inputs[1].dtype is not view.input.dtype,
        ),
        *_WEIGHTED,
        _WEIGHTS_EMBEDDED.before(WEIGHTS_AS_INPUTS_SINCE),
    ],
    layers.BatchMatMul: [
        _EQUAL_RANKS,
        Constraint("rank", "Its operands have only 2 axes.", lambda view: view.input.rank == 2).where(
            "layout_x", DataLayout.NCDHW
        ),
    ],
    layers.Pooling2d: [none_of("algorithm", PoolingAlgorithm.L2).before("21.05")],
    layers.BatchNormalization: [_embedded_from(1, "statistics")],
    layers.Reduce: [
        rank_up_to(4),
        none_of("operation", ReduceOperation.Prod).before("21.11"),
        Constraint("axes", "It does not list exactly one axis.", lambda view: len(view.kind.axes) != 1, "axes").before(
            "21.08"
        ),
    ],
    layers.Mean: [rank_up_to(4)],
    layers.Pad: [one_of("mode", PaddingMode.Constant).before("21.11")],
    layers.Slice: [rank_up_to(4)],
    layers.StridedSlice: [rank_up_to(4)],
    layers.ReverseV2: [rank_up_to(4)],
    layers.Gather: [_INDICES],
    layers.GatherNd: [_INDICES],
    layers.ScatterNd: [_INDICES],
    layers.SpaceToBatchNd: [_RANK_4.before("23.08")],
    layers.BatchToSpaceNd: [_RANK_4.before("23.08")],
    layers.Fill: [Constraint("rank", "Its input has several axes.", lambda view: view.input.rank != 1)],
    layers.Rank: [takes(*FLOAT_OR_QUANTIZED, SYMM8, S32)],
    layers.Shape: [takes(*FLOAT_OR_QUANTIZED, SYMM8, S32)],
    layers.DetectionPostProcess: [_embedded_from(2, "anchors")],
    LstmFamily: [_embedded_from(3, "weights"), _CLIPS],
    layers.UnidirectionalSequenceLstm: [
        _embedded_from(3, "weights"),
        _CLIPS,
        Constraint("outputs", "The layer has other outputs than in later releases.", lambda view: True).before("23.08"),
    ],
    layers.QLstm: [
        _embedded_from(3, "weights"),
        Constraint(
            "hidden-quantization",
            "It has no projection, and its output has neither the scale nor the offset of its hidden state.",
            lambda view: not view.kind.projection and not _has_hidden_quantization(view),
            "hidden_scale hidden_offset",
        ),
    ],
    layers.QuantizedLstm: [_embedded_from(3, "weights")],
}

_NOT_YET_IN_FORMAT = [
    Constraint("release", "The format has no such layer.", lambda view: True, kinds=(kind,), fixed_in=kind.since)
    for kind in FILE_KINDS
    if kind.since != RELEASES[0]
]
CONSTRAINTS = [*_NOT_YET_IN_FORMAT, *from_table(_TABLE), *from_table({Kind: _EVERY_LAYER})]
