"""Cases of the layers with weights or windows."""

import math

import numpy as np

from armconv import DataType, Quantization, TensorInfo, layers
from armconv.ir.runtime import encode
from armconv.layers import DataLayout
from tests.layers.arithmetic_cases import LAYOUTS
from tests.layers.drawing import Row

LAYOUTS_3D = (DataLayout.NDHWC, DataLayout.NCDHW)
WEIGHTS = ("like_input", "symmetric", "per_axis", "other_sign")


def add_weighted(case, made, x, shape, weights):
    info, axis = case.info(shape), made.weights_output_axis
    if weights == "symmetric":
        info = case.info(shape, DataType.QSymmS8)
    elif weights == "other_sign":
        info = case.info(shape, DataType.QAsymmS8 if case.dtype is DataType.QAsymmU8 else DataType.QAsymmU8)
    elif weights == "per_axis":
        scales = case.numbers.uniform(0.005, 0.02, shape[axis])
        info = TensorInfo(shape, DataType.QSymmS8, Quantization(scales, axis=axis))
    bias = case.info([shape[axis]])
    if case.dtype.is_quantized:
        scales = np.multiply(info.quantization.scales, x.info.quantization.scale)
        bias = bias.with_type(DataType.Signed32, Quantization(scales, axis=0 if info.is_per_axis else None))
    always = isinstance(made, layers.TransposeConvolution2d)
    infos = [info, bias][: 1 + made.bias_enabled]
    case.add(made, x, *(case.input(each, -0.5, 0.5, constant=always or case.flag(0.85)) for each in infos))


def convolution(case, kind, layout, weights):
    count, channels, outputs = layout.rank - 2, case.randint(1, 3), case.randint(1, 4)
    kernel = case.integers(count, 1, 3)
    dilated = kind is not layers.TransposeConvolution2d and case.flag(0.3)
    made = kind(
        case.flag(),
        case.integers(count, 1, 2),
        case.pads(count, case.randint(1, 2)),
        case.integers(count, 1, 1 + dilated),
        layout,
    )
    shape = layout.join(outputs, kernel, channels)
    if kind is layers.DepthwiseConvolution2d:
        shape = (1, *kernel, channels * case.randint(1, 3))
    elif kind is layers.Convolution3d:
        shape = (*kernel, channels, outputs)
    x = case.input(layout.join(case.randint(1, 2), case.integers(count, 5, 7), channels), -1, 1)
    add_weighted(case, made, x, shape, weights)


def wide_convolution(case, kind, layout, size, weights):
    """Square kernels over many channels, for which CpuAcc has special routines."""
    channels, stride, dilation = case.choice([8, 17, 32]), case.choice([1, 1, 2]), case.choice([1, 1, 1, 2])
    pads = case.choice([((size // 2,) * 2,) * 2, case.pads(2, 1), case.pads(2, 3)])
    shape = layout.join(case.choice([1, 8, 19]), (size, size), channels)
    if kind is layers.DepthwiseConvolution2d:
        shape = (1, size, size, channels * case.choice([1, 1, 2]))
    x = case.input(layout.join(case.randint(1, 2), case.integers(2, 9, 12), channels), -0.2, 0.2)
    add_weighted(case, kind(case.flag(), (stride,) * 2, pads, (dilation,) * 2, layout), x, shape, weights)


def fully_connected(case, kind, transposed, weights):
    x = case.input(case.shape(2, 2, 2, 3, 4, 4), -1, 1)
    shape = (math.prod(x.info.shape[1:]), case.randint(1, 5))
    add_weighted(case, kind(case.flag(), transposed), x, shape[::-1] if transposed else shape, weights)


def pooling(case, kind, layout, algorithm, padding_method):
    count = layout.rank - 2
    spatial, size, strides = case.integers(count, 3, 7), case.integers(count, 1, 3), case.integers(count, 1, 3)
    pads = tuple(case.integers(2, 0, length - case.flag(0.9)) for length in size)
    if case.flag(0.1):
        size, strides, pads = spatial, (0,) * count, case.pads(count, 0)
    made = kind(algorithm, size, strides, pads, case.choice(list(layers.OutputShapeRounding)), padding_method, layout)
    case.add(made, case.input(layout.join(case.randint(1, 2), spatial, case.randint(1, 3))))


def resize(case, kind, layout, sampling, **fields):
    flags = {"align_corners": sampling == "corners", "half_pixel_centers": sampling == "centres"}
    case.add(kind(case.integers(2, 1, 7), layout=layout, **flags, **fields), case.input(case.shape(4)))


def detection(case, kind, regular):
    count, classes = 12, 3
    made = kind(classes, 4, 1 if case.flag() else 2, 3, case.choice([0, 0.6]), 0.4, regular, (10, 9, 5, 4))
    info = case.info([1, count, classes + 1])
    # Distinct scores, as Arm NN's order among equal ones is not defined.
    scores = case.numbers.permutation(info.size).reshape(info.shape) * max(
        0.02, info.quantization.scale * info.is_scaled
    )
    scores = case.tensor(info, encode(scores, info), constant=False)
    case.add(made, case.input([1, count, 4]), scores, case.constant([count, 4], 0.25, 1))


POOLING = {"algorithm": layers.PoolingAlgorithm, "padding_method": layers.PaddingMethod}
SAMPLING = {"layout": LAYOUTS, "sampling": ("origin", "corners", "centres")}
ROWS = [
    Row(layers.Convolution2d, convolution, {"layout": LAYOUTS, "weights": WEIGHTS}),
    Row(layers.DepthwiseConvolution2d, convolution, {"layout": LAYOUTS, "weights": WEIGHTS}),
    *(
        Row(kind, wide_convolution, {"layout": LAYOUTS, "size": (1, 3, 5), "weights": ("like_input", "per_axis")})
        for kind in (layers.Convolution2d, layers.DepthwiseConvolution2d)
    ),
    Row(layers.TransposeConvolution2d, convolution, {"layout": LAYOUTS, "weights": WEIGHTS}),
    Row(layers.Convolution3d, convolution, {"layout": LAYOUTS_3D, "weights": WEIGHTS}),
    Row(layers.FullyConnected, fully_connected, {"transposed": (False, True), "weights": WEIGHTS}),
    Row(layers.Pooling2d, pooling, {"layout": LAYOUTS, **POOLING}),
    Row(layers.Pooling3d, pooling, {"layout": LAYOUTS_3D, **POOLING}),
    Row(layers.Resize, resize, {"method": layers.ResizeMethod, **SAMPLING}),
    Row(layers.ResizeBilinear, resize, SAMPLING),
    Row(layers.DetectionPostProcess, detection, {"regular": (False, True)}),
]
