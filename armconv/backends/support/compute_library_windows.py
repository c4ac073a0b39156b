"""What CpuAcc and GpuAcc both ask of convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    AT_THE_LATEST,
    SYMM8,
    USUAL,
    Facts,
    Rule,
    Rules,
    one_of,
    stored_by,
    takes,
)
from armconv.graph import Layer
from armconv.layers import (
    DataLayout,
    OutputShapeRounding,
    PaddingMethod,
    PoolingAlgorithm,
)

_TAKES_USUAL = takes(*USUAL)
CONSTANT_WEIGHTS = Rule(
    "constant-weights", "Its weights are constants.", lambda it: _are_folded(it.layer.producers[1:2])
)
CONSTANT_BIAS = Rule("constant-bias", "Its bias is a constant.", lambda it: _are_folded(it.layer.producers[2:]))
PADS_BELOW_WINDOW = Rule(
    "pads",
    "Its pads are smaller than its window.",
    lambda it: all(max(pads) < size for pads, size in zip(it.kind.pads, it.kind.size, strict=True)),
    "size pads",
)


def _are_folded(producers: Sequence[Layer]) -> bool:
    """Optimize makes a Constant of a dequantized one."""
    sources = (layer.producers[0] if isinstance(layer.kind, kinds.Dequantize) else layer for layer in producers)
    return all(isinstance(stored_by(layer.output).kind, kinds.Constant) for layer in sources)


def _keeps_every_window(it: Facts) -> bool:
    """The library counts a last window that Arm NN drops."""
    kind = it.kind
    geometry = zip(kind.layout.split(it.x)[1], kind.size, kind.strides, kind.pads, strict=True)
    rooms = [(length + sum(pads) - size, stride) for length, size, stride, pads in geometry if stride]
    up = kind.rounding is OutputShapeRounding.Ceiling
    counts = tuple((-(-room // stride) if up else room // stride) + 1 for room, stride in rooms)
    return not rooms or counts == kind.layout.split(it.y)[1]


def is_quantized_average(it: Facts) -> bool:
    return it.kind.algorithm is PoolingAlgorithm.Average and it.x.dtype.is_quantized


def _is_pointwise(it: Facts) -> bool:
    return it.kind.layout is DataLayout.NHWC and max(*it.inputs[1].shape[1:3], *it.kind.strides) == 1


_SYMMETRIC_WEIGHTS = Rule(
    "symmetric-weights",
    "QSymmS8 weights have more than one scale.",
    lambda it: it.inputs[1].dtype is not SYMM8 or len(it.inputs[1].quantization.scales) > 1,
)
MATCHING_WEIGHTS = Rule(
    "weights-type",
    "Its weights have the type of its input, or are QSymmS8.",
    lambda it: it.inputs[1].dtype in (it.x.dtype, SYMM8),
)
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

RULES: Rules = {
    kinds.Convolution2d: [
        _TAKES_USUAL,
        _SYMMETRIC_WEIGHTS,
        CONSTANT_WEIGHTS,
        CONSTANT_BIAS,
        Rule("pads", "It has no pads.", lambda it: not any(map(any, it.kind.pads)), "strides pads").when(
            "With a 1x1 kernel and strides of 1 in NHWC", _is_pointwise
        ),
    ],
    kinds.DepthwiseConvolution2d: [_TAKES_USUAL, _SYMMETRIC_WEIGHTS, MATCHING_WEIGHTS],
    kinds.TransposeConvolution2d: [_TAKES_USUAL, _SYMMETRIC_WEIGHTS, MATCHING_WEIGHTS],
    kinds.Convolution3d: [
        _TAKES_USUAL,
        one_of("layout", DataLayout.NDHWC),
        Rule("dilation", "It has no dilation.", lambda it: max(it.kind.dilations) == 1, "dilations"),
        Rule("weights-type", "Its weights have the type of its input.", lambda it: it.inputs[1].dtype is it.x.dtype),
    ],
    kinds.Pooling2d: _POOLING,
    kinds.Pooling3d: [
        ABSENT.before(AT_THE_LATEST),
        *_POOLING,
        one_of("layout", DataLayout.NDHWC),
        PADS_BELOW_WINDOW,
        Rule(
            "padding-method",
            "A quantized average excludes the padding, and has strides.",
            lambda it: (
                not is_quantized_average(it)
                or (it.kind.padding_method is PaddingMethod.Exclude and any(it.kind.strides))
            ),
            "padding_method strides",
        ),
    ],
}
