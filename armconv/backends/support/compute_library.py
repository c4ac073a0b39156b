"""What both backends of the Arm Compute Library, CpuAcc and GpuAcc, ask of a layer."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    BOOLEAN,
    BYTES,
    FLOATS,
    S32,
    SYMM8,
    SYMM16,
    Facts,
    Rule,
    Rules,
    either,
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
    OutputShapeRounding,
    PaddingMethod,
    PoolingAlgorithm,
    UnaryOperation,
)

USUAL = (*FLOATS, *BYTES)
_TAKES_USUAL = takes(*USUAL)
_TAKES_REAL = takes(*USUAL, SYMM16)
SAME_QUANTIZATION = Rule(
    "same-quantization", "Its output is quantized as its input is.", lambda it: it.x.same_encoding(it.y)
)
ALL_QUANTIZED_ALIKE = Rule(
    "same-quantization",
    "Its inputs are all quantized as its output is.",
    lambda it: all(map(it.y.same_encoding, it.inputs)),
)
CONSTANT_WEIGHTS = Rule("constant-weights", "Its weights are constants.", lambda it: it.is_constant(1, 2))
CONSTANT_BIAS = Rule("constant-bias", "Its bias is a constant.", lambda it: it.is_constant(2))
PADS_BELOW_WINDOW = Rule(
    "pads",
    "Its pads are smaller than its window.",
    lambda it: all(max(pads) < size for pads, size in zip(it.kind.pads, it.kind.size, strict=True)),
    "size pads",
)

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


def _keeps_every_window(it: Facts) -> bool:
    """The library counts a last window that Arm NN drops."""
    kind = it.kind
    geometry = zip(kind.layout.split(it.x)[1], kind.size, kind.strides, kind.pads, strict=True)
    rooms = [(length + sum(pads) - size, stride) for length, size, stride, pads in geometry if stride]
    up = kind.rounding is OutputShapeRounding.Ceiling
    counts = tuple((-(-room // stride) if up else room // stride) + 1 for room, stride in rooms)
    return not rooms or counts == kind.layout.split(it.y)[1]


def counts_quantized_padding(it: Facts) -> bool:
    average = it.kind.algorithm is PoolingAlgorithm.Average
    return average and it.x.dtype.is_quantized and it.kind.padding_method is PaddingMethod.IgnoreValue


def axes_after(it: Facts) -> int:
    return int(it.x.rank - 1 - it.kind.axis % it.x.rank)


_POOLING = (
    _TAKES_USUAL,
    Rule(
        "quantized-l2",
        "L2 pooling is float.",
        lambda it: it.kind.algorithm is not PoolingAlgorithm.L2 or it.x.dtype.is_float,
        "algorithm",
    ),
    Rule("last-window", "No window starts beyond the data.", _keeps_every_window, "size strides pads rounding"),
)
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
        Rule(
            "quantized-function",
            f"A quantized one is {either(_QUANTIZED_FUNCTIONS)}.",
            lambda it: not it.x.dtype.is_quantized or it.kind.function in _QUANTIZED_FUNCTIONS,
            "function",
        ),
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
        takes(*FLOATS).for_operations(UnaryOperation.Sqrt),
    ],
    kinds.ElementwiseBinary: [
        takes(*USUAL, SYMM16, S32),
        takes(*FLOATS, S32).for_operations(BinaryOperation.Div, BinaryOperation.FloorDiv),
        takes(*FLOATS).for_operations(BinaryOperation.Power),
    ],
    kinds.Floor: [takes(*FLOATS)],
    kinds.Cast: [Rule("same-type", "It changes the type.", lambda it: it.x.dtype is not it.y.dtype)],
    kinds.Quantize: [_TAKES_USUAL],
    kinds.Dequantize: [takes(*BYTES, SYMM8, SYMM16)],
    kinds.Convolution2d: [_TAKES_USUAL, CONSTANT_WEIGHTS, CONSTANT_BIAS],
    kinds.DepthwiseConvolution2d: [_TAKES_USUAL],
    kinds.TransposeConvolution2d: [_TAKES_USUAL],
    kinds.Convolution3d: [
        _TAKES_USUAL,
        one_of("layout", DataLayout.NDHWC),
        Rule("dilation", "It has no dilation.", lambda it: max(it.kind.dilations) == 1, "dilations"),
        Rule("weights-type", "Its weights have the type of its input.", lambda it: it.inputs[1].dtype is it.x.dtype),
    ],
    kinds.FullyConnected: [_TAKES_USUAL],
    kinds.BatchMatMul: [
        _TAKES_USUAL,
        one_of("layout_x", DataLayout.NCHW),
        one_of("layout_y", DataLayout.NCHW),
        Rule(
            "adjoint",
            "Neither operand is adjoint.",
            lambda it: not (it.kind.adjoint_x or it.kind.adjoint_y),
            "adjoint_x adjoint_y",
        ),
    ],
    kinds.Pooling2d: _POOLING,
    kinds.Pooling3d: [
        *_POOLING,
        one_of("layout", DataLayout.NDHWC),
        PADS_BELOW_WINDOW,
        Rule(
            "padding-method",
            "A quantized average excludes the padding.",
            lambda it: not counts_quantized_padding(it),
            "padding_method",
        ),
    ],
    kinds.BatchNormalization: [takes(*FLOATS)],
    kinds.InstanceNormalization: [takes(*FLOATS), Rule("eps", "Its eps is not 0.", lambda it: it.kind.eps, "eps")],
    kinds.L2Normalization: [takes(*FLOATS)],
    kinds.Normalization: [takes(*FLOATS), one_of("method", NormalizationMethod.LocalBrightness)],
    kinds.Softmax: [_TAKES_USUAL, rank_up_to(4), _SOFTMAX_RANGE],
    kinds.LogSoftmax: [takes(*FLOATS), rank_up_to(4)],
    kinds.Reduce: [takes(*USUAL, S32)],
    kinds.Mean: [_TAKES_USUAL],
    kinds.ArgMinMax: [takes(*USUAL, S32), _AXIS_AMONG_LAST_FOUR],
    kinds.Transpose: [rank_up_to(4)],
    kinds.Concat: [
        takes(*USUAL, SYMM16, S32, BOOLEAN),
        _AXIS_AMONG_LAST_FOUR,
        Rule("count", "It has at least two inputs.", lambda it: len(it.inputs) > 1),
        Rule(
            "depth-type",
            f"On the third axis from the end it takes {either(USUAL)}.",
            lambda it: axes_after(it) != 2 or it.x.dtype in USUAL,
            "axis",
        ),
        Rule(
            "batch-quantization",
            "On the fourth axis from the end its inputs are all quantized as its output is.",
            lambda it: axes_after(it) != 3 or ALL_QUANTIZED_ALIKE.holds(it),
            "axis",
        ),
    ],
    kinds.Stack: [takes(*USUAL, SYMM16, S32, BOOLEAN), ALL_QUANTIZED_ALIKE],
    kinds.Splitter: [
        takes(*USUAL, SYMM16, S32, BOOLEAN),
        Rule(
            "same-quantization",
            "Its outputs are all quantized as its input is.",
            lambda it: all(map(it.x.same_encoding, it.outputs)),
        ),
    ],
    kinds.StridedSlice: [_TAKES_REAL],
    kinds.Gather: [takes(*USUAL, SYMM16, S32), rank_up_to(4), SAME_QUANTIZATION],
    kinds.GatherNd: [takes(*USUAL, SYMM16, S32), SAME_QUANTIZATION],
    kinds.ScatterNd: [ABSENT],
    kinds.ReverseV2: [ABSENT.before("23.11"), SAME_QUANTIZATION],
    kinds.Tile: [rank_up_to(4)],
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
    kinds.Shape: [ABSENT],
    kinds.DetectionPostProcess: [ABSENT],
    kinds.Lstm: [
        takes(*FLOATS),
        Rule("weights-type", "All its tensors have one type.", lambda it: len({info.dtype for info in it.inputs}) == 1),
    ],
    kinds.UnidirectionalSequenceLstm: [
        takes(DataType.Float32),
        Rule("weights-type", "All its tensors have one type.", lambda it: len({info.dtype for info in it.inputs}) == 1),
    ],
}
