"""The layers without a window that CpuAcc and GpuAcc have, and what both turn down."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import Constraint, LayerView
from armconv.armnn.constraints.declaring import (
    ABSENT,
    ALL_QUANTIZED_ALIKE,
    ASYMM8,
    BOOLEAN,
    FLOAT_OR_ASYMM8,
    FLOAT_OR_QUANTIZED,
    FLOATS,
    ONE_TYPE,
    S32,
    S64,
    SAME_QUANTIZATION,
    SYMM8,
    SYMM16,
    Table,
    none_of,
    one_of,
    rank_up_to,
    takes,
)
from armconv.ir import layers
from armconv.ir.graph import DataType, Quantization
from armconv.ir.layers import ActivationFunction, BinaryOperation, DataLayout, NormalizationMethod, UnaryOperation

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


def _has_other_output_range(view: LayerView, ranges: dict[DataType, Quantization]) -> bool:
    return view.output.dtype in ranges and view.output.quantization != ranges[view.output.dtype]


def axes_after(view: LayerView) -> int:
    """How many axes follow the layer's own. The Compute Library counts axes from the end."""
    return int(view.input.rank - 1 - view.kind.axis % view.input.rank)


def _shrinking_shifts_strides(view: LayerView) -> bool:
    """The library drops the shrunk axes from the shape, but not from the strides."""
    kept = tuple(step for axis, step in enumerate(view.kind.strides) if not view.kind.shrink_axis_mask >> axis & 1)
    return not kept or kept != view.kind.strides[-len(kept) :]


def _lacks_fixed_quantization(view: LayerView) -> bool:
    x, cell, hidden = (info.quantization for info in view.inputs[:3])
    new_cell, new_hidden = (info.quantization for info in view.outputs)
    weights = {info.quantization for info in view.inputs[3:] if info.rank == 2}
    return (
        len(weights) > 1
        or {x, hidden, new_hidden} != {Quantization(1 / 128, 128)}
        or {cell, new_cell} != {Quantization(1 / 2048)}
    )


_AXIS_AMONG_LAST_FOUR = Constraint(
    "axis", "Its axis is not one of the last four.", lambda view: axes_after(view) > 3, "axis"
)
_SOFTMAX_RANGE = Constraint(
    "output-range",
    "Its quantized output does not have the scale 1/256, with the lowest value standing for 0.",
    # Optimize itself gives a QAsymmU8 output this range.
    lambda view: view.output.dtype is not DataType.QAsymmU8 and _has_other_output_range(view, _ZERO_TO_ONE),
)

TABLE: Table = {
    layers.Input: [],
    layers.Output: [],
    layers.Reinterpret: [],
    layers.Comparison: [],
    layers.LogicalBinary: [],
    layers.Fill: [],
    layers.Slice: [],
    layers.ScatterNd: [],
    layers.Constant: [takes(*FLOAT_OR_ASYMM8, SYMM8, SYMM16, S32)],
    layers.Activation: [
        takes(*FLOAT_OR_QUANTIZED),
        one_of("function", *_QUANTIZED_FUNCTIONS, rules_out_type=True).for_types(*ASYMM8, SYMM16),
        Constraint(
            "sigmoid-range",
            "It is a quantized Sigmoid whose output does not start at 0 with the scale 1/256 (1/32768 at 16 bits).",
            lambda view: (
                view.kind.function is ActivationFunction.Sigmoid and _has_other_output_range(view, _ZERO_TO_ONE)
            ),
        ),
        Constraint(
            "tanh-range",
            "It is a quantized TanH whose output is not centred on 0 with the scale 1/128 (1/32768 at 16 bits).",
            lambda view: (
                view.kind.function is ActivationFunction.TanH and _has_other_output_range(view, _MINUS_ONE_TO_ONE)
            ),
        ),
    ],
    layers.ElementwiseUnary: [
        none_of("operation", UnaryOperation.Ceil),
        none_of("operation", UnaryOperation.Sqrt).before("22.05"),
        takes(*FLOATS).where("operation", UnaryOperation.Sqrt),
    ],
    layers.ElementwiseBinary: [
        takes(*FLOAT_OR_QUANTIZED, S32),
        takes(*FLOATS, S32).where("operation", BinaryOperation.Div, BinaryOperation.FloorDiv),
        takes(*FLOATS).where("operation", BinaryOperation.Power),
    ],
    layers.Prelu: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Floor: [takes(*FLOATS)],
    layers.Cast: [
        takes(*FLOAT_OR_QUANTIZED, SYMM8, S32, S64),
        Constraint("same-type", "It does not change the type.", lambda view: view.input.dtype is view.output.dtype),
    ],
    layers.Quantize: [takes(*FLOAT_OR_ASYMM8)],
    layers.Dequantize: [
        takes(*ASYMM8, SYMM8, SYMM16, DataType.Float16),
        takes(*ASYMM8, SYMM8, SYMM16).when("Unless it reads a constant", lambda view: not view.are_constant_from(0)),
    ],
    layers.FullyConnected: [takes(*FLOAT_OR_ASYMM8)],
    layers.BatchMatMul: [
        ABSENT.before("23.05"),
        takes(*FLOAT_OR_ASYMM8),
        one_of("layout_x", DataLayout.NCHW),
        one_of("layout_y", DataLayout.NCHW),
        Constraint(
            "adjoint",
            "An operand is adjoint.",
            lambda view: view.kind.adjoint_x or view.kind.adjoint_y,
            "adjoint_x adjoint_y",
        ),
        Constraint(
            "broadcast",
            "Its operands differ in their batch axes.",
            lambda view: view.input.shape[:-2] != view.inputs[1].shape[:-2],
        ),
    ],
    layers.BatchNormalization: [takes(*FLOATS)],
    layers.InstanceNormalization: [
        takes(*FLOATS),
        Constraint("eps", "Its eps is 0.", lambda view: not view.kind.eps, "eps"),
    ],
    layers.L2Normalization: [takes(*FLOATS)],
    layers.Normalization: [takes(*FLOATS), one_of("method", NormalizationMethod.LocalBrightness)],
    layers.Softmax: [takes(*FLOAT_OR_ASYMM8), rank_up_to(4), _SOFTMAX_RANGE],
    layers.LogSoftmax: [takes(*FLOATS), rank_up_to(4)],
    layers.Reduce: [
        takes(*FLOAT_OR_ASYMM8, S32),
        Constraint(
            "axes",
            "It does not list its axes.",
            lambda view: not view.kind.axes and view.input.rank > 1,
            "axes",
        ),
        Constraint(
            "axes",
            "The axes that it drops are not in ascending order.",
            lambda view: not view.kind.keep_dims and view.kind.axes != tuple(sorted(view.kind.axes)),
            "axes keep_dims",
        ),
        SAME_QUANTIZATION,
    ],
    layers.Mean: [takes(*FLOAT_OR_ASYMM8)],
    layers.ArgMinMax: [takes(*FLOAT_OR_ASYMM8, S32), _AXIS_AMONG_LAST_FOUR],
    layers.Transpose: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN), rank_up_to(4)],
    layers.Reshape: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN)],
    layers.Pad: [takes(*FLOAT_OR_QUANTIZED, SYMM8, S32)],
    layers.Concat: [
        takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN),
        _AXIS_AMONG_LAST_FOUR,
        Constraint("count", "It has only one input.", lambda view: len(view.inputs) == 1),
        takes(*FLOAT_OR_ASYMM8).when("On the third axis from the end", lambda view: axes_after(view) == 2, "axis"),
        ALL_QUANTIZED_ALIKE.when("On the fourth axis from the end", lambda view: axes_after(view) == 3, "axis"),
    ],
    layers.Stack: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN), ALL_QUANTIZED_ALIKE],
    layers.Splitter: [rank_up_to(4), takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN), SAME_QUANTIZATION],
    layers.StridedSlice: [
        takes(*FLOAT_OR_QUANTIZED),
        Constraint(
            "shrinking",
            "It shrinks every axis, or shrinks one and has unequal strides.",
            _shrinking_shifts_strides,
            "strides shrink_axis_mask",
        ),
    ],
    layers.Gather: [takes(*FLOAT_OR_QUANTIZED, S32), rank_up_to(4), SAME_QUANTIZATION],
    layers.GatherNd: [takes(*FLOAT_OR_QUANTIZED, S32), SAME_QUANTIZATION],
    layers.ReverseV2: [ABSENT.before("23.11"), SAME_QUANTIZATION],
    layers.Tile: [takes(*FLOAT_OR_QUANTIZED, SYMM8, S32), rank_up_to(4)],
    layers.Resize: [takes(*FLOAT_OR_ASYMM8)],
    layers.DepthToSpace: [
        takes(*FLOAT_OR_QUANTIZED),
        Constraint("block-size", "Its block size is 1.", lambda view: view.kind.block_size == 1, "block_size"),
    ],
    layers.SpaceToDepth: [takes(*FLOAT_OR_QUANTIZED)],
    layers.SpaceToBatchNd: [takes(*FLOAT_OR_QUANTIZED), SAME_QUANTIZATION],
    layers.BatchToSpaceNd: [takes(*FLOAT_OR_QUANTIZED)],
    layers.ChannelShuffle: [
        Constraint(
            "axis",
            "Its axis is not axis 1 or 3 of 4.",
            lambda view: view.input.rank != 4 or view.kind.axis not in (1, 3),
            "axis",
        ),
        Constraint(
            "groups",
            "It has only one group, or only one channel in each.",
            lambda view: not 1 < view.kind.groups < view.input.shape[view.kind.axis],
            "groups axis",
        ),
    ],
    layers.Rank: [ABSENT.before("22.02")],
    layers.Lstm: [
        takes(*FLOATS),
        ONE_TYPE,
    ],
    layers.UnidirectionalSequenceLstm: [
        ABSENT.before("23.08"),
        takes(*FLOATS),
        Constraint(
            "single-step",
            "It is batch-major, with one time step and a batch above 1.",
            lambda view: not view.kind.time_major and view.input.shape[1] == 1 and view.input.shape[0] > 1,
            "time_major",
        ),
        ONE_TYPE,
    ],
    layers.QLstm: [
        Constraint(
            "cell-scale",
            "Its cell state has a scale of 1/256 or more.",
            lambda view: view.inputs[2].quantization.scale >= 2**-8,
        )
    ],
    layers.QuantizedLstm: [
        Constraint(
            "fixed-quantization",
            "It lacks the fixed scales: 1/128 for input and hidden state, 1/2048 for the cell, one for all weights.",
            _lacks_fixed_quantization,
        )
    ],
}
