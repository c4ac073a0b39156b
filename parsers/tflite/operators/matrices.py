"""Matrix products and diagonals."""

from __future__ import annotations

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, logic, matrices, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

# Newer than the schema of the `tflite` package.
_QUANT_SPEC_FIELD = 14


@operator("FULLY_CONNECTED")
def fully_connected(op: TfliteOp) -> Tensor:
    """The input's rows times the weights, plus the bias, followed by the fused activation."""
    x, weights = op[0], op.weights(1)
    options = op.options(tflite.FullyConnectedOptions)
    require(not options.WeightsFormat(), "its weights are shuffled for one of LiteRT's kernels; export them unshuffled")
    require(not options._tab.Offset(_QUANT_SPEC_FIELD), "it has a quant_spec, which is not supported")
    fits = weights.rank == 2 and weights.size and x.size % weights.shape[1] == 0
    require(fits, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    rows = x if options.KeepNumDims() else x.reshape([-1, weights.shape[1]])
    return op.activate(matrices.fully_connected(rows, weights, op.bias(2, x=0, weights=1)), options)


@operator("BATCH_MATMUL")
def batch_matmul(op: TfliteOp) -> Tensor:
    """The products of two batches of matrices, either of which may be transposed first."""
    a, b = op[0], op.weights(1)
    options = op.options(tflite.BatchMatMulOptions)
    require(min(a.rank, b.rank) >= 2, f"its operands need at least two axes, not {a.rank} and {b.rank}")
    return matrices.matmul(a.move_axis(-1, -2) if options.AdjX() else a, b.move_axis(-1, -2) if options.AdjY() else b)


def _with_diagonal(op: TfliteOp, matrix: Tensor, diagonal: Tensor, rows: int, columns: int) -> Tensor:
    check_size([rows, columns])
    # The diagonal runs along the shorter side.
    line = shaping.unsqueeze(diagonal, [-1 if rows <= columns else -2])
    return logic.select(op.builder.constant(np.eye(rows, columns, dtype=bool)), line, matrix)


@operator("MATRIX_DIAG", reading=Reading.STORED)
def matrix_diag(op: TfliteOp) -> Tensor:
    """Matrices of zeros with the input as their diagonals."""
    diagonal = op[0]
    return _with_diagonal(op, diagonal.constant_like(0), diagonal, diagonal.shape[-1], diagonal.shape[-1])


@operator("MATRIX_SET_DIAG", reading=Reading.COPIED)
def matrix_set_diag(op: TfliteOp) -> Tensor:
    """The matrices, with their diagonals replaced."""
    matrix = op[0]
    return _with_diagonal(op, matrix, op[1], matrix.shape[-2], matrix.shape[-1])
