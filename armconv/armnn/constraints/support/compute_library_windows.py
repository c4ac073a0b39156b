"""The convolutions and pooling that CpuAcc and GpuAcc have, and what both turn down."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.armnn.constraints.constraint import Constraint, LayerView
from armconv.armnn.constraints.declaring import ABSENT, FLOAT_OR_ASYMM8, SYMM8, Table, one_of, takes
from armconv.ir import layers
from armconv.ir.graph import InputSlot
from armconv.ir.layers import DataLayout, OutputShapeRounding, PaddingMethod, PoolingAlgorithm
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.lowering.shaping import ceil_div

CONSTANT_WEIGHTS = Constraint(
    "constant-weights", "Its weights are not constants.", lambda view: not _are_folded(view.layer.inputs[1:2])
)
CONSTANT_BIAS = Constraint(
    "constant-bias", "Its bias is not a constant.", lambda view: not _are_folded(view.layer.inputs[2:])
)
PADS_WITHIN_KERNEL = Constraint(
    "pads",
    "One of its pads is as wide as its kernel.",
    lambda view: view.kind.pads_past_kernel(view.kind.pads, view.input, view.inputs[1]),
    "pads",
)
PADS_BELOW_WINDOW = Constraint(
    "pads",
    "One of its pads is as large as its window.",
    lambda view: view.kind.pads_fill_window(view.kind.pads),
    "size pads",
)


def _are_folded(slots: Sequence[InputSlot]) -> bool:
    """Whether all these operands are constants after Optimize, which folds a Dequantize of a constant."""
    return all(producing_slot(_before_dequantize(slot)).owner.is_constant for slot in slots)


def _before_dequantize(slot: InputSlot) -> InputSlot:
    producer = slot.source.owner
    return producer.inputs[0] if isinstance(producer.kind, layers.Dequantize) else slot


def _drops_last_window(view: LayerView) -> bool:
    """Whether the Compute Library counts a last window that Arm NN drops."""
    kind = view.kind
    geometry = zip(kind.layout.split(view.input)[1], kind.size, kind.strides, kind.pads, strict=True)
    rooms = [(length + sum(pads) - size, stride) for length, size, stride, pads in geometry if stride]
    up = kind.rounding is OutputShapeRounding.Ceiling
    counts = tuple((ceil_div(room, stride) if up else room // stride) + 1 for room, stride in rooms)
    return bool(rooms) and counts != kind.layout.split(view.output)[1]


def is_quantized_average(view: LayerView) -> bool:
    """Whether a pooling layer averages quantized values."""
    return view.kind.algorithm is PoolingAlgorithm.Average and view.input.dtype.is_quantized


def _is_pointwise(view: LayerView) -> bool:
    return view.kind.layout is DataLayout.NHWC and max(*view.inputs[1].shape[1:3], *view.kind.strides) == 1


_SYMMETRIC_WEIGHTS = Constraint(
    "symmetric-weights",
    "Its weights are QSymmS8 with only one scale.",
    lambda view: view.inputs[1].dtype is SYMM8 and len(view.inputs[1].quantization.scales) == 1,
)
MATCHING_WEIGHTS = Constraint(
    "weights-type",
    "Its weights are neither QSymmS8 nor of the type of its input.",
    lambda view: view.inputs[1].dtype not in (view.input.dtype, SYMM8),
)
_POOLING = (
    takes(*FLOAT_OR_ASYMM8),
    Constraint(
        "quantized-l2",
        "It is quantized L2 pooling.",
        lambda view: view.kind.algorithm is PoolingAlgorithm.L2 and not view.input.dtype.is_float,
        "algorithm",
        rules_out_type=True,
    ),
    Constraint(
        "last-window", "Its last window starts beyond the data.", _drops_last_window, "size strides pads rounding"
    ),
)

TABLE: Table = {
    layers.Convolution2d: [
        takes(*FLOAT_OR_ASYMM8),
        _SYMMETRIC_WEIGHTS,
        CONSTANT_WEIGHTS,
        CONSTANT_BIAS,
        Constraint("pads", "It has pads.", lambda view: any(map(any, view.kind.pads)), "strides pads").when(
            "With a 1x1 kernel and strides of 1 in NHWC", _is_pointwise
        ),
    ],
    layers.DepthwiseConvolution2d: [takes(*FLOAT_OR_ASYMM8), _SYMMETRIC_WEIGHTS, MATCHING_WEIGHTS],
    layers.TransposeConvolution2d: [takes(*FLOAT_OR_ASYMM8), _SYMMETRIC_WEIGHTS, MATCHING_WEIGHTS],
    layers.Convolution3d: [
        takes(*FLOAT_OR_ASYMM8),
        one_of("layout", DataLayout.NDHWC),
        Constraint("dilation", "It is dilated.", lambda view: max(view.kind.dilations) > 1, "dilations"),
        Constraint(
            "weights-type",
            "Its weights differ in type from its input.",
            lambda view: view.inputs[1].dtype is not view.input.dtype,
        ),
    ],
    layers.Pooling2d: _POOLING,
    layers.Pooling3d: [
        ABSENT.before("22.05"),
        *_POOLING,
        one_of("layout", DataLayout.NDHWC),
        PADS_BELOW_WINDOW,
        Constraint(
            "padding-method",
            "It is a quantized average that counts the padding, or has no strides.",
            lambda view: (
                is_quantized_average(view)
                and (view.kind.padding_method is PaddingMethod.IgnoreValue or not any(view.kind.strides))
            ),
            "padding_method strides",
        ),
    ],
}
