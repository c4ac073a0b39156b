"""What GpuAcc turns down, besides what it shares with CpuAcc."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import Constraint
from armconv.armnn.constraints.declaring import (
    ASYMM8,
    BOOLEAN,
    FLOAT_OR_ASYMM8,
    FLOAT_OR_QUANTIZED,
    FLOATS,
    S32,
    SAME_QUANTIZATION,
    SYMM8,
    Table,
    gives,
    rank_up_to,
    takes,
)
from armconv.armnn.constraints.support.compute_library import axes_after
from armconv.armnn.constraints.support.compute_library_windows import (
    CONSTANT_WEIGHTS,
    MATCHING_WEIGHTS,
    PADS_BELOW_WINDOW,
)
from armconv.ir import layers
from armconv.ir.layers import OutputShapeRounding, PaddingMethod, PaddingMode, UnaryOperation

TABLE: Table = {
    layers.ElementwiseUnary: [
        takes(*FLOATS, S32).where("operation", UnaryOperation.Neg),
        takes(*FLOAT_OR_ASYMM8).where("operation", UnaryOperation.Rsqrt),
        takes(*FLOATS).where(
            "operation", UnaryOperation.Abs, UnaryOperation.Exp, UnaryOperation.Log, UnaryOperation.Sin
        ),
    ],
    layers.Cast: [
        gives(*FLOAT_OR_QUANTIZED, SYMM8, S32, BOOLEAN),
        Constraint(
            "same-type",
            "Its input and its output are stored in the same type.",
            lambda view: view.input.dtype.numpy == view.output.dtype.numpy,
        ),
    ],
    layers.BatchToSpaceNd: [Constraint("rank", "Its input does not have 4 axes.", lambda view: view.input.rank != 4)],
    layers.Quantize: [gives(*ASYMM8)],
    layers.Convolution2d: [MATCHING_WEIGHTS],
    layers.DepthwiseConvolution2d: [CONSTANT_WEIGHTS],
    layers.Pooling2d: [PADS_BELOW_WINDOW.where("padding_method", PaddingMethod.IgnoreValue)],
    layers.Pooling3d: [
        Constraint(
            "symmetric-pads",
            "An axis is padded unequally on its two sides.",
            lambda view: any(before != after for before, after in view.kind.pads),
            "pads",
        ).where("rounding", OutputShapeRounding.Ceiling)
    ],
    layers.Concat: [rank_up_to(4).when("On the last two axes", lambda view: axes_after(view) < 2, "axis")],
    layers.Pad: [
        takes(*FLOAT_OR_QUANTIZED, S32),
        rank_up_to(3).where("mode", PaddingMode.Reflect, PaddingMode.Symmetric),
    ],
    layers.Gather: [Constraint("output-rank", "Its output has more than 4 axes.", lambda view: view.output.rank > 4)],
    layers.ScatterNd: [gives(*FLOATS, S32)],
    layers.Resize: [SAME_QUANTIZATION],
    layers.ChannelShuffle: [SAME_QUANTIZATION],
}
