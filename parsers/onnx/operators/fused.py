"""The fused float operators that ONNX Runtime's optimizer leaves in a model that it saves."""

from __future__ import annotations

from armconv.base.errors import require
from armconv.ir.graph import Shape
from armconv.ir.lowering import Tensor, arithmetic, matrices
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import conv
from armconv.parsers.onnx.operators.named_activations import named_activations
from armconv.parsers.onnx.operators.normalization import normalize_layer


def _activated(x: Tensor, name: str, *parameters: float) -> Tensor:
    require(len(parameters) <= 2, f"no activation takes {len(parameters)} parameters")
    return named_activations([name], parameters[:1], parameters[1:])[0](x) if name else x


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A convolution, plus any residual, followed by a named activation."""
    result = conv(
        op,
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(result + residual if residual else result, activation, *activation_params)


def _transposed(x: Tensor, matrix_flag: int, batch_flag: int) -> Tensor:
    if x.rank == 1:
        return x
    x = x.move_axis(0, -2) if batch_flag else x
    return x.move_axis(-1, -2) if matrix_flag else x


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    op: OnnxOp,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """alpha times the product of two operands, either of which may be transposed first."""
    return arithmetic.linear(
        matrices.matmul(_transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB)), alpha
    )


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    op: OnnxOp,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Gemm, followed by a named activation."""
    product = fused_matmul(op, a, b, alpha=alpha, transA=transA, transB=transB)
    result = product + arithmetic.linear(c, beta) if c else product
    alphas = [] if activation_alpha is None else [activation_alpha]
    betas = [] if activation_beta is None else [activation_beta]
    return named_activations([activation], alphas, betas)[0](result) if activation else result


@operator("BiasGelu", "FastGelu", "Gelu", domain=MICROSOFT)
def gelu(op: OnnxOp, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """GELU of x plus any bias. FastGelu is the tanh approximation."""
    return arithmetic.gelu(x + bias if bias else x, approximate=op.type == "FastGelu")


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(op: OnnxOp, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return x * arithmetic.sigmoid(arithmetic.linear(x, alpha))


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    op: OnnxOp,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """Layer normalization of x + bias + skip. The last output is that sum."""
    total = (x + bias if bias else x) + skip
    return [*normalize_layer(total, -1, epsilon, gamma, beta, centred=op.type == "SkipLayerNormalization"), total]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    op: OnnxOp, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    """RMS normalization of x + bias + skip."""
    return skip_layer_normalization(op, x, skip, gamma, None, bias, epsilon=epsilon)
