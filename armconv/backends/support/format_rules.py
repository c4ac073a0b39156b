"""What the format, its loader and Arm NN's own validation ask of a layer, whichever backend runs it."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    AT_THE_LATEST,
    BYTES,
    REAL,
    S32,
    S64,
    SYMM8,
    SYMM16,
    Facts,
    Rule,
    Rules,
    none_of,
    one_of,
    rank_up_to,
    takes,
)
from armconv.graph import Kind, Quantization
from armconv.layers import (
    ActivationFunction,
    BinaryOperation,
    DataLayout,
    PaddingMode,
    PoolingAlgorithm,
    ReduceOperation,
    UnaryOperation,
)
from armconv.layers.recurrent import LstmFamily

MAX_RANK = 5

# Every other kind is in 20.08. Subclasses do not inherit these: Addition is older than ElementwiseBinary.
FIRST_RELEASE: dict[type[Kind], str] = {
    # 20.08 has it in the schema, but its loader throws.
    kinds.ElementwiseUnary: "20.11",
    kinds.LogicalBinary: "20.11",
    kinds.Reduce: "21.02",
    kinds.Cast: "21.05",
    kinds.Shape: "21.08",
    kinds.UnidirectionalSequenceLstm: "21.08",
    kinds.ChannelShuffle: "21.11",
    kinds.Convolution3d: "21.11",
    kinds.Pooling3d: "22.02",
    kinds.GatherNd: "22.05",
    kinds.BatchMatMul: "22.11",
    kinds.ElementwiseBinary: "23.05",
    kinds.Reinterpret: "23.08",
    kinds.ReverseV2: "23.08",
    kinds.Tile: "23.08",
    kinds.ScatterNd: "24.05",
}

EVERY_LAYER = (
    Rule(
        "shape",
        f"Its outputs have 1 to {MAX_RANK} axes, none of them empty.",
        lambda it: all(1 <= info.rank <= MAX_RANK and all(info.shape) for info in it.outputs),
    ),
    Rule("output-type", "It does not give Signed64.", lambda it: it.y.dtype is not S64).before("21.05"),
)


def _embedded_from(slot: int, what: str) -> Rule:
    return Rule("constant-weights", f"Its {what} are constants.", lambda it: it.is_constant(slot))


def _per_axis_is_possible(it: Facts) -> bool:
    return not it.inputs[1].is_per_axis or (it.inputs[1].dtype is SYMM8 and it.x.dtype is not SYMM16)


def _bias_scale_is_the_product(it: Facts) -> bool:
    scales = (zip(it.inputs[1].quantization.scales, bias.quantization.scales, strict=False) for bias in it.inputs[2:])
    return all(abs(it.x.quantization.scale * weight - bias) <= 1e-6 for pairs in scales for weight, bias in pairs)


def _has_hidden_quantization(it: Facts) -> bool:
    hidden, output = Quantization(it.kind.hidden_scale, it.kind.hidden_offset), it.outputs[2].quantization
    return hidden.scale == output.scale or hidden.offset == output.offset


_WEIGHTS_EMBEDDED = _embedded_from(1, "weights and bias")
_WEIGHTED = (
    Rule(
        "per-axis-weights",
        "Per-axis weights are QSymmS8, and go with an 8-bit input.",
        _per_axis_is_possible,
    ),
    Rule(
        "bias-quantization",
        "Its bias is quantized per axis exactly if its weights are.",
        lambda it: all(bias.is_per_axis == it.inputs[1].is_per_axis for bias in it.inputs[2:]),
    ),
    Rule("bias-scale", "Its bias has the scale of input times weights.", _bias_scale_is_the_product).before(
        AT_THE_LATEST
    ),
)
_WEIGHTS_TYPE = Rule(
    "weights-type",
    "An 8-bit input takes 8-bit weights, and any other input weights of its own type.",
    lambda it: it.inputs[1].dtype in ((*BYTES, SYMM8) if it.x.dtype in (*BYTES, SYMM8) else (it.x.dtype,)),
)
_CONVOLUTION = (*_WEIGHTED, _WEIGHTS_TYPE)
_EQUAL_RANKS = Rule("equal-ranks", "Its inputs have the same rank.", lambda it: it.x.rank == it.inputs[1].rank)
_INDICES = Rule("index-type", "Its indices are Signed32.", lambda it: it.inputs[1].dtype is S32)
_RANK_4 = Rule("rank", "Its input has 4 axes.", lambda it: it.x.rank == 4)
_CLIPS = Rule(
    "clip",
    "Its clips are not negative.",
    lambda it: min(it.kind.cell_clip, it.kind.projection_clip) >= 0,
    "cell_clip projection_clip",
)

RULES: Rules = {
    kinds.Activation: [none_of("function", ActivationFunction.Gelu).before("23.11")],
    kinds.ElementwiseUnary: [
        none_of("operation", UnaryOperation.Log, UnaryOperation.Sin).before("21.08"),
        none_of("operation", UnaryOperation.Ceil).before("23.05"),
    ],
    kinds.ElementwiseBinary: [
        none_of("operation", BinaryOperation.SqDiff, BinaryOperation.Power).before("23.08"),
        none_of("operation", BinaryOperation.FloorDiv).before("24.11"),
        _EQUAL_RANKS.before("20.11"),
    ],
    kinds.Prelu: [_EQUAL_RANKS.before("20.11")],
    kinds.Comparison: [_EQUAL_RANKS.before("24.05")],
    kinds.LogicalBinary: [_EQUAL_RANKS],
    kinds.Convolution2d: [*_CONVOLUTION, _WEIGHTS_EMBEDDED.before("22.05")],
    kinds.DepthwiseConvolution2d: [*_CONVOLUTION, _WEIGHTS_EMBEDDED.before("22.05")],
    kinds.TransposeConvolution2d: [
        *_CONVOLUTION,
        _WEIGHTS_EMBEDDED,
        Rule("batch", "Its batch is 1.", lambda it: it.x.shape[0] == 1).before(AT_THE_LATEST),
    ],
    kinds.Convolution3d: _CONVOLUTION,
    kinds.FullyConnected: [
        Rule("rank", "Its input has 2 or 4 axes.", lambda it: it.x.rank in (2, 4)),
        Rule("bias-rank", "Its bias has one axis.", lambda it: all(bias.rank == 1 for bias in it.inputs[2:])),
        Rule("weights-type", "Its weights have the type of its input.", lambda it: it.inputs[1].dtype is it.x.dtype),
        *_WEIGHTED,
        _WEIGHTS_EMBEDDED.before("22.05"),
    ],
    kinds.BatchMatMul: [
        _EQUAL_RANKS,
        Rule("rank", "Its operands have at least 3 axes.", lambda it: it.x.rank > 2).where(
            "layout_x", DataLayout.NCDHW
        ),
    ],
    kinds.Pooling2d: [none_of("algorithm", PoolingAlgorithm.L2).before(AT_THE_LATEST)],
    kinds.BatchNormalization: [_embedded_from(1, "statistics")],
    kinds.Softmax: [
        Rule("axis", "It works on the last axis.", lambda it: it.kind.axis in (-1, it.x.rank - 1), "axis").before(
            AT_THE_LATEST
        )
    ],
    kinds.Reduce: [
        rank_up_to(4),
        none_of("operation", ReduceOperation.Prod).before("21.11"),
        Rule("axes", "It reduces one axis.", lambda it: len(it.kind.axes) == 1, "axes").before("21.08"),
    ],
    kinds.Mean: [rank_up_to(4)],
    kinds.Pad: [one_of("mode", PaddingMode.Constant).before("21.11")],
    kinds.Slice: [rank_up_to(4)],
    kinds.StridedSlice: [rank_up_to(4)],
    kinds.ReverseV2: [rank_up_to(4)],
    kinds.Gather: [_INDICES],
    kinds.GatherNd: [_INDICES],
    kinds.ScatterNd: [_INDICES],
    kinds.SpaceToBatchNd: [_RANK_4.before(AT_THE_LATEST)],
    kinds.BatchToSpaceNd: [_RANK_4.before(AT_THE_LATEST)],
    kinds.Fill: [Rule("rank", "Its input has one axis.", lambda it: it.x.rank == 1)],
    kinds.Rank: [takes(*REAL, SYMM8, S32)],
    kinds.Shape: [takes(*REAL, SYMM8, S32)],
    kinds.DetectionPostProcess: [_embedded_from(2, "anchors")],
    LstmFamily: [_embedded_from(3, "weights"), _CLIPS],
    kinds.QLstm: [
        _embedded_from(3, "weights"),
        Rule(
            "hidden-quantization",
            "Without projection, its output has the scale or the offset of its hidden state.",
            lambda it: it.kind.projection or _has_hidden_quantization(it),
            "hidden_scale hidden_offset",
        ),
    ],
    kinds.QuantizedLstm: [_embedded_from(3, "weights")],
    kinds.Merge: [ABSENT],
    kinds.Switch: [ABSENT],
    kinds.StandIn: [ABSENT],
}
