"""What CpuAcc turns down, besides what it shares with GpuAcc."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import Constraint, LayerView
from armconv.armnn.constraints.declaring import (
    ABSENT,
    ASYMM8,
    BOOLEAN,
    F32,
    FLOAT_OR_ASYMM8,
    S32,
    S64,
    SYMM8,
    SYMM16,
    Table,
    gives,
    one_of,
    rank_up_to,
    takes,
)
from armconv.armnn.constraints.support.compute_library import axes_after
from armconv.armnn.constraints.support.compute_library_windows import (
    CONSTANT_BIAS,
    MATCHING_WEIGHTS,
    PADS_BELOW_WINDOW,
    PADS_WITHIN_KERNEL,
)
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ActivationFunction, BinaryOperation, PaddingMethod, PaddingMode, UnaryOperation

# Optimize wraps other Float16 layers in conversions where the kernels are missing.
_NO_FLOAT16 = Constraint(
    "float16",
    "It has a Float16 tensor, which needs an Armv8.2 processor and a library built for it (--cpu armv8.2).",
    lambda view: DataType.Float16 in (view.input.dtype, view.output.dtype) and not view.platform.cpu_has_float16,
)


def _is_16_bit_product(view: LayerView) -> bool:
    return view.kind.operation is BinaryOperation.Mul and view.input.dtype is SYMM16


TABLE: Table = {
    layers.Activation: [
        one_of(
            "function",
            ActivationFunction.Sigmoid,
            ActivationFunction.TanH,
            ActivationFunction.BoundedReLu,
            rules_out_type=True,
        ).for_types(SYMM16)
    ],
    layers.ElementwiseUnary: [
        takes(*FLOAT_OR_ASYMM8, S32).where("operation", UnaryOperation.Abs, UnaryOperation.Neg),
        takes(*FLOAT_OR_ASYMM8).where(
            "operation", UnaryOperation.Exp, UnaryOperation.Log, UnaryOperation.Rsqrt, UnaryOperation.Sin
        ),
    ],
    layers.ElementwiseBinary: [
        takes(*FLOAT_OR_ASYMM8, S32).where(
            "operation", BinaryOperation.Maximum, BinaryOperation.Minimum, BinaryOperation.SqDiff
        ),
        Constraint(
            "broadcast", "It broadcasts the last axis.", lambda view: view.input.shape[-1:] != view.inputs[1].shape[-1:]
        )
        .when("For a QSymmS16 Mul", _is_16_bit_product)
        .described_as_only_for("operation", BinaryOperation.Mul),
    ],
    layers.Comparison: [takes(*FLOAT_OR_ASYMM8, S32, BOOLEAN)],
    layers.Prelu: [takes(*FLOAT_OR_ASYMM8)],
    layers.Cast: [
        takes(*FLOAT_OR_ASYMM8, S32, S64),
        _NO_FLOAT16,
        gives(DataType.Float16, *ASYMM8, S32, BOOLEAN).for_types(F32),
        gives(F32).for_types(DataType.Float16),
        gives(F32, S32).for_types(*ASYMM8),
        gives(F32, *ASYMM8, S64, BOOLEAN).for_types(S32),
        gives(F32).for_types(S64),
    ],
    layers.Quantize: [_NO_FLOAT16, gives(*ASYMM8).for_types(*ASYMM8), gives(*ASYMM8, SYMM8)],
    layers.Convolution2d: [MATCHING_WEIGHTS.for_types(DataType.QAsymmS8)],
    layers.DepthwiseConvolution2d: [CONSTANT_BIAS],
    layers.TransposeConvolution2d: [PADS_WITHIN_KERNEL],
    layers.Pooling2d: [PADS_BELOW_WINDOW.where("padding_method", PaddingMethod.IgnoreValue).for_types(*ASYMM8)],
    layers.Concat: [
        takes(*FLOAT_OR_ASYMM8, S32, BOOLEAN).when(
            "On the fourth axis from the end", lambda view: axes_after(view) == 3, "axis"
        )
    ],
    layers.Pad: [rank_up_to(4), takes(*FLOAT_OR_ASYMM8).where("mode", PaddingMode.Reflect, PaddingMode.Symmetric)],
    layers.ScatterNd: [ABSENT],
}
