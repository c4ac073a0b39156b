"""Writes the transpose of a matrix in the way that CpuAcc is quick on, with old and new Compute Libraries alike."""

from __future__ import annotations

from armconv.compiler.tuning.choosing import reshaped
from armconv.ir.lowering import Tensor

_VECTOR_BYTES = 16
# Threads share the lines of the planes, so there should be one for each core.
_LINES = range(4, 17)


def transposed_matrix(x: Tensor, rows: int) -> Tensor:
    """The transpose of x as a matrix with this many rows.

    It is written as the change from planes to pixels, with a plane for each row. The library has always had a
    vectorized routine for that, but for a Transpose of two axes only since 2024.
    """
    columns = x.size // rows
    if 1 in (rows, columns):
        return reshaped(x, [columns, rows])
    lanes = _VECTOR_BYTES // x.dtype.numpy.itemsize
    lines = next((count for count in _LINES if columns % (count * lanes) == 0), 1)
    return reshaped(x, [rows, lines, -1]).transpose([1, 2, 0]).reshape([columns, rows])
