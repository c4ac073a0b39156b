"""Operators from quantized tensors to quantized tensors, ONNX Runtime's too. The optimizer fuses their layers."""

from __future__ import annotations

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Shape
from armconv.ir.layers import ActivationFunction, PoolingAlgorithm
from armconv.ir.lowering import Tensor, arithmetic, logic, matrices, reduction, shaping
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import conv
from armconv.parsers.onnx.operators.pooling import average_pool, pool_globally
from armconv.parsers.onnx.operators.quantized import byte_type, dequantized, quantized, stored_values


def _requantized(real: Tensor, scale: Tensor | None, zero: Tensor | None, like: Tensor, axis: int = 1) -> Tensor:
    """Quantize an operator's result. Without a zero point it gets the type of `like`."""
    return quantized(real, required(scale), zero, byte_type(zero or like), axis)


def required(x: Tensor | None) -> Tensor:
    """Refuse the absence of a required input, which the signature must give a default if it follows an optional one."""
    if x is None:
        raise ConversionError("an input is missing")
    return x


@operator("QLinearConv")
@operator("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    op: OnnxOp,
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
    """A quantized convolution. Its bias counts in steps of the input's scale times the weights'."""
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
    return _requantized(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearMatMul")
def qlinear_matmul(
    op: OnnxOp,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    """A quantized matrix product."""
    product = matrices.matmul(dequantized(a, a_scale, a_zero, -2), dequantized(b, b_scale, b_zero, -1))
    return _requantized(product, scale, zero, a, -2)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    op: OnnxOp,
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
    """A quantized Gemm. Without an output scale it gives floats."""
    rows = dequantized(a.transpose([1, 0]) if transA else a, a_scale, a_zero, 0)
    weights = dequantized(b if transB else b.transpose([1, 0]), b_scale * alpha, b_zero, 0)
    bias = stored_values(c) * (a_scale * b_scale * alpha) if c else None
    if bias is None or bias.shape in (weights.shape[:1], (1, weights.shape[0])):
        real = matrices.fully_connected(rows, weights, bias)
    else:
        real = matrices.fully_connected(rows, weights) + bias
    return _requantized(real, scale, zero, a) if scale else real


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    op: OnnxOp,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    """A quantized sum or product."""
    left = dequantized(a, a_scale, a_zero)
    right = dequantized(required(b), required(b_scale), b_zero)
    return _requantized(left + right if op.type == "QLinearAdd" else left * right, scale, zero, a)


@operator("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    op: OnnxOp,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    """A quantized Sigmoid."""
    return _requantized(arithmetic.sigmoid(dequantized(x, x_scale, x_zero)), scale, zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    op: OnnxOp,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    """A quantized LeakyRelu."""
    real = arithmetic.activation(dequantized(x, x_scale, x_zero), ActivationFunction.LeakyReLu, alpha)
    return _requantized(real, scale, zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    op: OnnxOp,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """A quantized Softmax, with the meaning that it has in the opset of its attribute."""
    # Before opset 13, Softmax runs over all axes from `axis` on.
    rows = x.reshape([*x.shape[: x.axis(axis)], -1]) if opset < 13 else x
    real = reduction.softmax(dequantized(rows, x_scale, x_zero), x.axis(axis))
    return _requantized(real, scale, zero, x).reshape(x.shape)


@operator("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    op: OnnxOp,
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
    """A quantized AveragePool."""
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
    return _requantized(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    op: OnnxOp, x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    """A quantized GlobalAveragePool."""
    channels = -1 if channels_last else 1
    real = pool_globally(dequantized(x.move_axis(channels, 1), x_scale, x_zero), PoolingAlgorithm.Average)
    return _requantized(real, scale, zero, x).move_axis(1, channels)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(op: OnnxOp, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    """Join quantized tensors, each of which is followed by its scale and its zero point."""
    require(
        triples and len(triples) % 3 == 0,
        f"each of its tensors needs a scale and a zero point, but it has {len(triples)} inputs for them",
    )
    parts = list(map(dequantized, triples[0::3], triples[1::3], triples[2::3]))
    return _requantized(shaping.concat(parts, axis), scale, zero, zero)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    op: OnnxOp,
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
    """A quantized Where."""
    chosen = logic.select(condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _requantized(chosen, scale, zero, a)
