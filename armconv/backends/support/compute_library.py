"""What both backends of the Arm Compute Library, CpuAcc and GpuAcc, ask of a layer that has no window."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    ALL_QUANTIZED_ALIKE,
    AT_THE_LATEST,
    BOOLEAN,
    BYTES,
    FLOATS,
    ONE_TYPE,
    REAL,
    S32,
    S64,
    SAME_QUANTIZATION,
    SYMM8,
    SYMM16,
    USUAL,
    Facts,
    Rule,
    Rules,
    none_of,
    one_of,
    rank_up_to,
    takes,
)
from armconv.graph import DataType, Quantization
from armconv.layers import (
    ActivationFunction,
    BinaryOperation,
    DataLayout,
    NormalizationMethod,
    UnaryOperation,
)

_TAKES_USUAL = takes(*USUAL)
_TAKES_REAL = takes(*REAL)

_QUANTIZED_FUNCTIONS = (
    ActivationFunction.ReLu,
    ActivationFunction.BoundedReLu,
    ActivationFunction.LeakyReLu,
    ActivationFunction.Sigmoid,
    ActivationFunction.TanH,
    ActivationFunction.HardSwish,
)
_ZERO_TO_ONE = {
    DataType.QAsymmU8: Quantization(1 / 256),
    DataType.QAsymmS8: Quantization(1 / 256, -128),
    SYMM16: Quantization(1 / 32768),
}
_MINUS_ONE_TO_ONE = {
    DataType.QAsymmU8: Quantization(1 / 128, 128),
    DataType.QAsymmS8: Quantization(1 / 128),
    SYMM16: Quantization(1 / 32768),
}


def _has_output_range(it: Facts, ranges: dict[DataType, Quantization]) -> bool:
    return ranges.get(it.y.dtype, it.y.quantization) == it.y.quantization


def axes_after(it: Facts) -> int:
    return int(it.x.rank - 1 - it.kind.axis % it.x.rank)


def _strides_survive_shrinking(it: Facts) -> bool:
    """The library drops the shrunk axes from the shape, but not from the strides."""
    kept = tuple(step for axis, step in enumerate(it.kind.strides) if not it.kind.shrink_axis_mask >> axis & 1)
    return bool(kept) and kept == it.kind.strides[-len(kept) :]


def _has_fixed_quantization(it: Facts) -> bool:
    x, cell, hidden, *parameters = [info.quantization for info in it.inputs]
    weights = {each for each, info in zip(parameters, it.inputs[3:], strict=True) if info.rank == 2}
    states = [x, hidden, it.outputs[1].quantization, cell, it.y.quantization]
    return len(weights) == 1 and states == [Quantization(1 / 128, 128)] * 3 + [Quantization(1 / 2048)] * 2


_AXIS_AMONG_LAST_FOUR = Rule("axis", "Its axis is one of the last four.", lambda it: axes_after(it) < 4, "axis")
_SOFTMAX_RANGE = Rule(
    "output-range",
    "A quantized output has the scale 1/256, and its lowest value stands for 0.",
    # Optimize itself gives a QAsymmU8 output this range.
    lambda it: it.y.dtype is DataType.QAsymmU8 or _has_output_range(it, _ZERO_TO_ONE),
)

RULES: Rules = {
    kinds.Constant: [takes(*USUAL, SYMM8, SYMM16, S32)],
    kinds.Activation: [
        _TAKES_REAL,
        one_of("function", *_QUANTIZED_FUNCTIONS).for_types(*BYTES, SYMM16),
        Rule(
            "sigmoid-range",
            "A quantized Sigmoid gives the scale 1/256 (1/32768 at 16 bits), with the range starting at 0.",
            lambda it: it.kind.function is not ActivationFunction.Sigmoid or _has_output_range(it, _ZERO_TO_ONE),
        ),
        Rule(
            "tanh-range",
            "A quantized TanH gives the scale 1/128 (1/32768 at 16 bits), with the range centred on 0.",
            lambda it: it.kind.function is not ActivationFunction.TanH or _has_output_range(it, _MINUS_ONE_TO_ONE),
        ),
    ],
    kinds.ElementwiseUnary: [
        none_of("operation", UnaryOperation.Ceil),
        takes(*FLOATS).where("operation", UnaryOperation.Sqrt),
    ],
    kinds.ElementwiseBinary: [
        takes(*REAL, S32),
        takes(*FLOATS, S32).where("operation", BinaryOperation.Div, BinaryOperation.FloorDiv),
        takes(*FLOATS).where("operation", BinaryOperation.Power),
    ],
    kinds.Prelu: [_TAKES_REAL],
    kinds.Floor: [takes(*FLOATS)],
    kinds.Cast: [
        takes(*REAL, SYMM8, S32, S64),
        Rule("same-type", "It changes the type.", lambda it: it.x.dtype is not it.y.dtype),
    ],
    kinds.Quantize: [_TAKES_USUAL],
    kinds.Dequantize: [
        takes(*BYTES, SYMM8, SYMM16, DataType.Float16),
        takes(*BYTES, SYMM8, SYMM16).when("Unless it reads a constant", lambda it: not it.is_constant(0)),
    ],
    kinds.FullyConnected: [_TAKES_USUAL],
    kinds.BatchMatMul: [
        ABSENT.before(AT_THE_LATEST),
        _TAKES_USUAL,
        one_of("layout_x", DataLayout.NCHW),
        one_of("layout_y", DataLayout.NCHW),
        Rule(
            "adjoint",
            "Neither operand is adjoint.",
            lambda it: not (it.kind.adjoint_x or it.kind.adjoint_y),
            "adjoint_x adjoint_y",
        ),
        Rule(
            "broadcast", "Its operands have the same batch axes.", lambda it: it.x.shape[:-2] == it.inputs[1].shape[:-2]
        ),
    ],
    kinds.BatchNormalization: [takes(*FLOATS)],
    kinds.InstanceNormalization: [takes(*FLOATS), Rule("eps", "Its eps is not 0.", lambda it: it.kind.eps, "eps")],
    kinds.L2Normalization: [takes(*FLOATS)],
    kinds.Normalization: [takes(*FLOATS), one_of("method", NormalizationMethod.LocalBrightness)],
    kinds.Softmax: [_TAKES_USUAL, rank_up_to(4), _SOFTMAX_RANGE],
    kinds.LogSoftmax: [takes(*FLOATS), rank_up_to(4)],
    kinds.Reduce: [
        takes(*USUAL, S32),
        Rule(
            "axes",
            "It lists its axes, unless its input has only one.",
            lambda it: it.kind.axes or it.x.rank == 1,
            "axes",
        ),
        Rule(
            "axes",
            "Axes that it drops are in ascending order.",
            lambda it: it.kind.keep_dims or it.kind.axes == tuple(sorted(it.kind.axes)),
            "axes keep_dims",
        ),
        SAME_QUANTIZATION,
    ],
    kinds.Mean: [_TAKES_USUAL],
    kinds.ArgMinMax: [takes(*USUAL, S32), _AXIS_AMONG_LAST_FOUR],
    kinds.Transpose: [takes(*REAL, S32, BOOLEAN), rank_up_to(4)],
    kinds.Reshape: [takes(*REAL, S32, BOOLEAN)],
    kinds.Pad: [takes(*REAL, SYMM8, S32)],
    kinds.Concat: [
        takes(*REAL, S32, BOOLEAN),
        _AXIS_AMONG_LAST_FOUR,
        Rule("count", "It has at least two inputs.", lambda it: len(it.inputs) > 1),
        _TAKES_USUAL.when("On the third axis from the end", lambda it: axes_after(it) == 2, "axis"),
        ALL_QUANTIZED_ALIKE.when("On the fourth axis from the end", lambda it: axes_after(it) == 3, "axis"),
    ],
    kinds.Stack: [takes(*REAL, S32, BOOLEAN), ALL_QUANTIZED_ALIKE],
    kinds.Splitter: [rank_up_to(4), takes(*REAL, S32, BOOLEAN), SAME_QUANTIZATION],
    kinds.StridedSlice: [
        _TAKES_REAL,
        Rule(
            "shrinking",
            "One that shrinks axes keeps at least one, and has equal strides.",
            _strides_survive_shrinking,
            "strides shrink_axis_mask",
        ),
    ],
    kinds.Gather: [takes(*REAL, S32), rank_up_to(4), SAME_QUANTIZATION],
    kinds.GatherNd: [takes(*REAL, S32), SAME_QUANTIZATION],
    kinds.ReverseV2: [ABSENT.before("23.11"), SAME_QUANTIZATION],
    kinds.Tile: [takes(*REAL, SYMM8, S32), rank_up_to(4)],
    kinds.Resize: [_TAKES_USUAL],
    kinds.DepthToSpace: [
        _TAKES_REAL,
        Rule("block-size", "Its block size is at least 2.", lambda it: it.kind.block_size > 1, "block_size"),
    ],
    kinds.SpaceToDepth: [_TAKES_REAL],
    kinds.SpaceToBatchNd: [_TAKES_REAL, SAME_QUANTIZATION],
    kinds.BatchToSpaceNd: [_TAKES_REAL],
    kinds.ChannelShuffle: [
        Rule("axis", "It works on axis 1 or 3 of 4.", lambda it: it.x.rank == 4 and it.kind.axis in (1, 3), "axis"),
        Rule(
            "groups",
            "It has at least two groups of at least two channels.",
            lambda it: 1 < it.kind.groups < it.x.shape[it.kind.axis],
            "groups axis",
        ),
    ],
    kinds.Rank: [ABSENT.before(AT_THE_LATEST)],
    kinds.Shape: [ABSENT],
    kinds.DetectionPostProcess: [ABSENT],
    kinds.Lstm: [
        takes(*FLOATS),
        ONE_TYPE,
    ],
    kinds.UnidirectionalSequenceLstm: [
        ABSENT.before(AT_THE_LATEST),
        takes(*FLOATS),
        Rule(
            "single-step",
            "A batch-major sequence of one step has a batch of 1.",
            lambda it: it.kind.time_major or it.x.shape[1] > 1 or it.x.shape[0] == 1,
            "time_major",
        ),
        ONE_TYPE,
    ],
    kinds.QLstm: [
        Rule(
            "cell-scale",
            "Its cell state has a scale of at most 1/512.",
            lambda it: it.inputs[2].quantization.scale < 2**-8,
        )
    ],
    kinds.QuantizedLstm: [
        Rule(
            "fixed-quantization",
            "Input and hidden state have scale 1/128 and offset 128, the cell state 1/2048, and all weights one range.",
            _has_fixed_quantization,
        )
    ],
}
