"""Operators from quantized tensors to quantized tensors, ONNX Runtime's too. The optimizer fuses their steps."""

from __future__ import annotations

from armconv.errors import ConversionError, require
from armconv.graph import Shape
from armconv.layers import ActivationFunction, PoolingAlgorithm
from armconv.lowering import Tensor, arithmetic, logic, matrices, reduction, shaping
from armconv.parsers.onnx.ops.convolution import conv
from armconv.parsers.onnx.ops.pooling import average_pool, pool_globally
from armconv.parsers.onnx.ops.quantized import MICROSOFT, byte_type, dequantized, quantized, stored_values
from armconv.parsers.onnx.registry import Op, operator


def _encoded(real: Tensor, scale: Tensor | None, zero: Tensor | None, like: Tensor, axis: int = 1) -> Tensor:
    """Without a zero point, the result has the type of the input."""
    return quantized(real, given(scale), zero, byte_type(zero or like), axis)


def given(x: Tensor | None) -> Tensor:
    """For a required input that comes after an optional one."""
    if x is None:
        raise ConversionError("an input is missing")
    return x


@operator("QLinearConv")
@operator("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    channels = -1 if channels_last else 1
    real = conv(
        op,
        dequantized(x.move_axis(channels, 1), x_scale, x_zero),
        dequantized(weights, weights_scale, weights_zero, 0),
        stored_values(bias) * (x_scale * weights_scale) if bias else None,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _encoded(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearMatMul")
def qlinear_matmul(
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    product = matrices.matmul(dequantized(a, a_scale, a_zero, -2), dequantized(b, b_scale, b_zero, -1))
    return _encoded(product, scale, zero, a, -2)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    rows = dequantized(a.transpose([1, 0]) if transA else a, a_scale, a_zero, 0)
    weights = dequantized(b if transB else b.transpose([1, 0]), b_scale * alpha, b_zero, 0)
    bias = stored_values(c) * (a_scale * b_scale * alpha) if c else None
    if bias is None or bias.shape in (weights.shape[:1], (1, weights.shape[0])):
        real = matrices.fully_connected(rows, weights, bias)
    else:
        real = matrices.fully_connected(rows, weights) + bias
    return _encoded(real, scale, zero, a) if scale else real


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    left, right = dequantized(a, a_scale, a_zero), dequantized(given(b), given(b_scale), b_zero)
    return _encoded(left + right if op.type == "QLinearAdd" else left * right, scale, zero, a)


@operator("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    return _encoded(arithmetic.sigmoid(dequantized(x, x_scale, x_zero)), scale, zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    real = arithmetic.activation(dequantized(x, x_scale, x_zero), ActivationFunction.LeakyReLu, alpha)
    return _encoded(real, scale, zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    # Before opset 13, Softmax runs over all axes from `axis` on.
    rows = x.reshape([*x.shape[: x.axis(axis)], -1]) if opset < 13 else x
    real = reduction.softmax(dequantized(rows, x_scale, x_zero), x.axis(axis))
    return _encoded(real, scale, zero, x).reshape(x.shape)


@operator("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    channels = -1 if channels_last else 1
    real = average_pool(
        op,
        dequantized(x.move_axis(channels, 1), x_scale, x_zero),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _encoded(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    op: Op, x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    channels = -1 if channels_last else 1
    real = pool_globally(dequantized(x.move_axis(channels, 1), x_scale, x_zero), PoolingAlgorithm.Average)
    return _encoded(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(op: Op, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    require(triples and len(triples) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = list(map(dequantized, triples[0::3], triples[1::3], triples[2::3]))
    return _encoded(shaping.concat(parts, axis), scale, zero, zero)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    op: Op,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    chosen = logic.select(condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _encoded(chosen, scale, zero, a)
