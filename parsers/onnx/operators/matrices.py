"""Matrix products."""

from __future__ import annotations

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, matrices
from armconv.ir.lowering.einsum import einsum
from armconv.parsers.onnx.integers import apply_widened
from armconv.parsers.onnx.op import OnnxOp, operator


@operator("MatMul")
def matmul(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, as np.matmul."""
    require(not a.dtype.is_quantized, f"it does not take {a.dtype.numpy}")
    return matrices.matmul(a, b)


@operator("Gemm")
def gemm(
    op: OnnxOp,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """alpha * a @ b + beta * c, where a and b may be transposed first."""
    require(a.rank and b.rank == 2, f"it cannot multiply tensors of shapes {list(a.shape)} and {list(b.shape)}")
    scales_fit = a.dtype.is_float or (a.dtype.is_integer and alpha % 1 == beta % 1 == 0)
    require(scales_fit, f"{a.dtype.numpy} cannot be scaled by {alpha} and {beta}")
    rows = a.move_axis(-1, -2) if transA and a.rank > 1 else a
    weights = b if transB else b.transpose([1, 0])
    addend = _scaled(c, beta) if c and beta else None
    is_bias = addend is not None and addend.shape[-1:] == (addend.size,) == weights.shape[:1]
    if alpha == 1 and is_bias:
        return matrices.fully_connected(rows, weights, addend)
    product = _scaled(matrices.fully_connected(rows, weights), alpha)
    return product + addend if addend else product


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@operator("Einsum")
def einstein_sum(op: OnnxOp, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    """An Einstein summation, as transposes and matrix products."""
    return apply_widened(lambda *operands: einsum(equation, operands), first, *others, overflows=True)
