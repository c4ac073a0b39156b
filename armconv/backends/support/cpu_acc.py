"""What CpuAcc asks of a layer, besides the rules that it shares with GpuAcc."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.compute_library import axes_after
from armconv.backends.support.compute_library_windows import CONSTANT_BIAS, MATCHING_WEIGHTS, PADS_BELOW_WINDOW
from armconv.backends.support.rule import (
    ABSENT,
    BOOLEAN,
    BYTES,
    F32,
    S32,
    S64,
    SYMM8,
    SYMM16,
    USUAL,
    Facts,
    Rule,
    Rules,
    gives,
    one_of,
    rank_up_to,
    takes,
)
from armconv.graph import DataType
from armconv.layers import ActivationFunction, BinaryOperation, PaddingMethod, PaddingMode, UnaryOperation

_TAKES_USUAL = takes(*USUAL)
# Optimize wraps other Float16 layers in conversions where the kernels are missing.
_NO_FLOAT16 = Rule(
    "float16",
    "It has no Float16 tensor, which would need an Armv8.2 processor and a library built for it.",
    lambda it: DataType.Float16 not in (it.x.dtype, it.y.dtype),
)


def _pads_are_within_kernel(it: Facts) -> bool:
    kernel = it.kind.layout.split(it.inputs[1])[1]
    return all(max(pads) < size for pads, size in zip(it.kind.pads, kernel, strict=True))


def _is_16_bit_product(it: Facts) -> bool:
    return it.kind.operation is BinaryOperation.Mul and it.x.dtype is SYMM16


RULES: Rules = {
    kinds.Activation: [
        one_of(
            "function", ActivationFunction.Sigmoid, ActivationFunction.TanH, ActivationFunction.BoundedReLu
        ).for_types(SYMM16)
    ],
    kinds.ElementwiseUnary: [
        takes(*USUAL, S32).where("operation", UnaryOperation.Abs, UnaryOperation.Neg),
        _TAKES_USUAL.where(
            "operation", UnaryOperation.Exp, UnaryOperation.Log, UnaryOperation.Rsqrt, UnaryOperation.Sin
        ),
    ],
    kinds.ElementwiseBinary: [
        takes(*USUAL, S32).where("operation", BinaryOperation.Maximum, BinaryOperation.Minimum, BinaryOperation.SqDiff),
        Rule(
            "broadcast", "It does not broadcast the last axis.", lambda it: it.x.shape[-1:] == it.inputs[1].shape[-1:]
        ).when("For a QSymmS16 Mul", _is_16_bit_product),
    ],
    kinds.Comparison: [takes(*USUAL, S32, BOOLEAN)],
    kinds.Prelu: [_TAKES_USUAL],
    kinds.Cast: [
        takes(*USUAL, S32, S64),
        _NO_FLOAT16,
        gives(*BYTES, S32, BOOLEAN).for_types(F32),
        gives(F32, S32).for_types(*BYTES),
        gives(F32, *BYTES, S64, BOOLEAN).for_types(S32),
        gives(F32).for_types(S64),
    ],
    kinds.Quantize: [_NO_FLOAT16, gives(*BYTES).for_types(*BYTES), gives(*BYTES, SYMM8)],
    kinds.Convolution2d: [MATCHING_WEIGHTS.for_types(DataType.QAsymmS8)],
    kinds.DepthwiseConvolution2d: [CONSTANT_BIAS],
    kinds.TransposeConvolution2d: [
        Rule(
            "pads",
            "Its pads are smaller than its kernel.",
            _pads_are_within_kernel,
            "pads",
        )
    ],
    kinds.Pooling2d: [PADS_BELOW_WINDOW.where("padding_method", PaddingMethod.IgnoreValue).for_types(*BYTES)],
    kinds.Concat: [
        takes(*USUAL, S32, BOOLEAN).when("On the fourth axis from the end", lambda it: axes_after(it) == 3, "axis")
    ],
    kinds.Pad: [rank_up_to(4), _TAKES_USUAL.where("mode", PaddingMode.Reflect, PaddingMode.Symmetric)],
    kinds.ScatterNd: [ABSENT],
}
