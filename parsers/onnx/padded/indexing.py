"""Gathering and scattering."""

from __future__ import annotations

from typing import Any

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import indexing
from armconv.ir.lowering.padded.tensor import NEEDS_FIXED_SIZES
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.padded.rules import ordinary, refuse_8_bit, rule


@rule("Gather")
def gather(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take slices of x along an axis."""
    return indexing.gather(x, indices, axis)


@rule("GatherElements")
def gather_elements(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take one element of x for each index along an axis."""
    return indexing.gather_elements(x, indices, axis)


@rule("GatherND")
def gather_nd(op: OnnxOp, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Take the slices of x that index tuples point to."""
    require(not batch_dims, f"with batch_dims, {NEEDS_FIXED_SIZES}")
    return indexing.gather_nd(x, indices)


@rule("ScatterND")
def scatter_nd(op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, **attributes: Any) -> Tensor:
    """Write or combine slices into x at index tuples."""
    refuse_8_bit(x)
    replaces = attributes.get("reduction", "none") == "none"
    return indexing.scatter_nd(x, indices, updates, lambda *data: ordinary(op, *data, **attributes)[0], replaces)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, **attributes: Any
) -> Tensor:
    """Write or combine one element into x for each index along an axis."""
    refuse_8_bit(x)
    return indexing.scatter_elements(
        x, indices, updates, axis, lambda *data: ordinary(op, *data, axis=axis, **attributes)[0]
    )
