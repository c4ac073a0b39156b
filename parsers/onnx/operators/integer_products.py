"""Products of 8-bit integers that give wider results. Arm NN has none, so they are computed in float."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array, DataType, Shape
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, matrices, shaping
from armconv.ir.lowering.intervals import MAX_EXACT_INTEGER
from armconv.ir.lowering.quantized import coded_weights, real_weights
from armconv.ir.lowering.value_ranges import value_range
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import conv
from armconv.parsers.onnx.operators.quantized import dequantized, stored_values

DYNAMIC_NOTE = (
    "Arm NN has no dynamic quantization, so those layers compute in float, without rounding their inputs. "
    "armconv quantize makes them compute in int8."
)
_IGNORED_ZERO_POINTS = (
    "MatMulNBits has a g_idx and packed zero points. The file uses them, as the operator is defined, "
    "while ONNX Runtime's CPU kernel ignores them."
)
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
# Quantiles of the normal distribution, as float32.
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_BNB4_LEVELS = {0: (*_FP4, *(-level for level in _FP4)), 1: _NF4}


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """x - zero, as floats."""
    return dequantized(x, x.builder.constant(1.0), zero, axis)


def _integer_product(
    multiply: Callable[[Tensor], Tensor], x: Tensor, weights: Tensor, terms: int, stays_float: bool
) -> Tensor:
    """The sums of `terms` products of x and the weights, as integers. `multiply` computes them in float.

    Where float32 may not hold a sum, x is multiplied a few bits at a time.
    It `stays_float` if `remove_dynamic_quantization` has left an operand float.
    """
    if stays_float:
        x.builder.note(DYNAMIC_NOTE)
        return multiply(x)

    def as_integers(digits: Tensor) -> Tensor:
        # A fast convolution leaves rounding errors, which truncation would turn into whole units.
        return arithmetic.cast(arithmetic.round_half_even(multiply(digits)), DataType.Signed32)

    largest_digit = int(MAX_EXACT_INTEGER / max(terms * value_range(weights.slot).magnitude, 1))
    require(largest_digit > 1, f"its sums of {terms:,} products are too long to be exact")
    base = 1 << (largest_digit.bit_length() - 1)
    parts: list[Tensor] = []
    while value_range(x.slot).magnitude > largest_digit:
        higher = arithmetic.floor(arithmetic.linear(x, 1 / base))
        parts.append(as_integers(arithmetic.clip(x - arithmetic.linear(higher, base), 0, base)))
        x = higher
    return functools.reduce(lambda total, part: total * base + part, reversed(parts), as_integers(x))


@operator("MatMulInteger")
def matmul_integer(
    op: OnnxOp, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """The matrix product of two 8-bit tensors, less their zero points."""
    columns = _centred(b, b_zero, -1)
    multiply = functools.partial(matrices.matmul, b=columns)
    return _integer_product(
        multiply, _centred(a, a_zero, -2), columns, a.shape[-1], a.dtype.is_float or b.dtype.is_float
    )


@operator("ConvInteger")
def conv_integer(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """The convolution of two 8-bit tensors, less their zero points."""
    filters = _centred(weights, weights_zero, 0)
    multiply = functools.partial(
        conv,
        op,
        weights=filters,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    stays_float = x.dtype.is_float or weights.dtype.is_float
    return _integer_product(multiply, _centred(x, x_zero, 1), filters, math.prod(weights.shape[1:]), stays_float)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    op: OnnxOp,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The matrix product of two dequantized tensors, plus any bias."""
    if a.dtype.is_float or b.dtype.is_float:
        op.builder.note(DYNAMIC_NOTE)
    product = matrices.matmul(dequantized(a, a_scale, a_zero, -2), dequantized(b, b_scale, b_zero, -1))
    return product + bias if bias else product


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    op: OnnxOp, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """The product of floats and quantized weights. The floats are not quantized on the way."""
    return matmul_integer_to_float(op, a, b, op.builder.constant(1.0), b_scale, None, b_zero, bias)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    op: OnnxOp,
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """The product with weights of 2, 4 or 8 bits, in blocks. `accuracy_level` only permits less than float32."""
    require(not weight_prepacked, "its weights are packed for a CUDA kernel; export the model for the CPU")
    require(bits in (2, 4, 8), f"weights of {bits} bits are not supported")
    if not packed.size:
        nothing = op.builder.full([*a.shape[:-1], N], 0.0)
        return nothing + bias if bias else nothing
    scales = scales.reshape([N, -1])
    if zeros is None:
        zeros = op.builder.full(scales.shape, 2.0 ** (bits - 1))
    elif not zeros.dtype.is_float:
        if groups:
            op.builder.note(_IGNORED_ZERO_POINTS)
        zeros = op.builder.constant(unpack_bits(zeros.value.reshape(N, -1), bits)[:, : scales.shape[1]])
    stored = op.builder.constant(unpack_bits(packed.value.reshape(N, -1), bits)[:, :K])
    zeros = stored_values(zeros).reshape(scales.shape)
    if groups is None:
        return matrices.fully_connected(a, dequantized(stored, scales, zeros, 1, block_size), bias)
    owners = indexing.wrap_negative(groups, scales.shape[1])
    require(owners.shape == (K,), f"its g_idx has the shape {list(owners.shape)}, and not one entry for each input")
    weights = real_weights(stored, *(indexing.gather(each, owners, 1) for each in (scales, zeros)))
    # Only weights whose blocks are whole can stay quantized, so the inputs are sorted by their blocks.
    order = op.builder.constant(_by_blocks(owners.value, block_size))
    a, weights = (_reordered(each, order) for each in (a, weights))
    return matrices.fully_connected(a, weights, bias)


def _by_blocks(owners: Array, size: int) -> Array:
    """The positions in the order of their owners. Each owner's are filled up to whole blocks with the end position."""
    members = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    return np.concatenate([np.pad(each, (0, -each.size % size), constant_values=owners.size) for each in members])


def _reordered(x: Tensor, order: Tensor) -> Tensor:
    """x with its last axis in this order. The position after its end gives a zero."""
    extra = int(order.value.max()) + 1 - x.shape[-1]
    return indexing.gather(shaping.pad(x, [(0, 0)] * (x.rank - 1) + [(0, extra)]), order, -1)


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    op: OnnxOp,
    a: Tensor,
    packed: Tensor,
    maxima: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """The product with bitsandbytes' FP4 or NF4 weights: one of 16 levels, times the largest magnitude of its block."""
    require(quant_type in _BNB4_LEVELS, f"the quant_type {quant_type} is not supported")
    count = N * K
    fits = min(N, K, block_size) > 0 and 2 * packed.size >= count and maxima.size * block_size >= count
    require(fits, f"{packed.size} bytes and {maxima.size} scales do not fit weights of {[N, K]}")
    # Here the high bits come first.
    codes = unpack_bits(packed.value.reshape(-1, 1), 4)[:, ::-1].ravel()[:count]
    scales = maxima.value.ravel()[np.arange(count) // block_size].reshape(N, K)
    weights = coded_weights(op.builder, np.array(_BNB4_LEVELS[quant_type], np.float32)[codes].reshape(N, K), scales)
    return matrices.fully_connected(a, weights if transB else weights.transpose([1, 0]))


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    op: OnnxOp,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Look up slices of a table of 2, 4 or 8 bits, which has a scale for each block."""
    require(bits in (2, 4, 8), f"a table of {bits} bits is not supported")
    if table.dtype is DataType.QAsymmU8 and not op.stored_type(0):
        # Bytes hold several values along the last axis.
        table = op.builder.constant(unpack_bits(table.value, bits))
        if zeros is None:
            zeros = op.builder.full(scales.shape, 2.0 ** (bits - 1))
        else:
            zeros = op.builder.constant(unpack_bits(zeros.value, bits)[..., : scales.shape[-1]])
    length = table.shape[table.axis(quantize_axis)]
    if table.dtype.is_float:
        # A table of FP8 or FP4 may have one block, and scales that broadcast.
        block_size = block_size or length
        blocks = replace_at(table.shape, table.axis(quantize_axis), shaping.ceil_div(length, block_size))
        scales = shaping.broadcast_to(scales, blocks)
    real = dequantized(table, scales, zeros, quantize_axis, block_size)
    return indexing.gather(real, indexing.wrap_negative(indices, real.shape[real.axis(gather_axis)]), gather_axis)


def unpack_bits(rows: Array, bits: int) -> Array:
    """Split each byte into fields of this many bits. The low bits come first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = (rows[..., None] >> shifts) & (2**bits - 1)
    return np.reshape(fields, (*rows.shape[:-1], -1))
