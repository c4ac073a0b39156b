"""What GpuAcc asks of a layer, besides the rules that it shares with CpuAcc. Read from source, and never run."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.compute_library import axes_after
from armconv.backends.support.compute_library_windows import CONSTANT_WEIGHTS, MATCHING_WEIGHTS, PADS_BELOW_WINDOW
from armconv.backends.support.rule import (
    BOOLEAN,
    BYTES,
    FLOATS,
    REAL,
    S32,
    SAME_QUANTIZATION,
    SYMM8,
    USUAL,
    Rule,
    Rules,
    gives,
    rank_up_to,
    takes,
)
from armconv.layers import OutputShapeRounding, PaddingMethod, PaddingMode, UnaryOperation

NEVER_RUN = "GpuAcc's rules come from reading Arm NN and the Compute Library, and were never run."

RULES: Rules = {
    kinds.ElementwiseUnary: [
        takes(*FLOATS, S32).where("operation", UnaryOperation.Neg),
        takes(*USUAL).where("operation", UnaryOperation.Rsqrt),
        takes(*FLOATS).where(
            "operation", UnaryOperation.Abs, UnaryOperation.Exp, UnaryOperation.Log, UnaryOperation.Sin
        ),
    ],
    kinds.Cast: [gives(*REAL, SYMM8, S32, BOOLEAN)],
    kinds.Quantize: [gives(*BYTES)],
    kinds.Convolution2d: [MATCHING_WEIGHTS],
    kinds.DepthwiseConvolution2d: [CONSTANT_WEIGHTS],
    kinds.Pooling2d: [PADS_BELOW_WINDOW.where("padding_method", PaddingMethod.IgnoreValue)],
    kinds.Pooling3d: [
        Rule(
            "symmetric-pads",
            "Each axis is padded equally on both sides.",
            lambda it: all(before == after for before, after in it.kind.pads),
            "pads",
        ).where("rounding", OutputShapeRounding.Ceiling)
    ],
    kinds.Concat: [rank_up_to(4).when("On the last two axes", lambda it: axes_after(it) < 2, "axis")],
    kinds.Pad: [rank_up_to(3).where("mode", PaddingMode.Reflect, PaddingMode.Symmetric)],
    kinds.Gather: [Rule("output-rank", "Its output has at most 4 axes.", lambda it: it.y.rank <= 4)],
    kinds.ScatterNd: [gives(*FLOATS, S32)],
    kinds.Resize: [SAME_QUANTIZATION],
    kinds.ChannelShuffle: [SAME_QUANTIZATION],
}
