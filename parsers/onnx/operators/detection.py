"""Operators that make a size that depends on the data."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, shaping, suppression
from armconv.ir.lowering.padded import Size, data_of, sizes_of
from armconv.ir.lowering.padded import indexing as padded_indexing
from armconv.ir.lowering.padded import shaping as padded_shaping
from armconv.ir.lowering.padded.tensor import is_constant, with_sizes
from armconv.parsers.onnx.integers import widen
from armconv.parsers.onnx.op import OnnxOp, operator


@operator("NonZero")
def non_zero(op: OnnxOp, x: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, with a row for each axis."""
    numbers = with_sizes(widen(data_of(x)), sizes_of(x))
    # ONNX Runtime takes a scalar for a vector.
    numbers = numbers if sizes_of(x) else numbers.reshape([1])
    return padded_shaping.transpose(padded_indexing.argwhere(numbers), [1, 0])


@operator("Compress")
def compress(op: OnnxOp, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """Keep the slices for which the condition is true."""
    source = padded_shaping.reshape(x, [-1]) if axis is None else x
    if is_constant(condition):
        return padded_indexing.gather(source, op.builder.constant(np.flatnonzero(condition.value)), axis or 0)
    return padded_indexing.compress(source, condition, axis or 0)


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    op: OnnxOp,
    boxes: Tensor,
    scores: Tensor,
    kept_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """The batch, the class and the index of each box that is kept, by batch, then by class, and then best first."""
    require(center_point_box in (0, 1), f"its center_point_box is {center_point_box}, not 0 or 1")
    require(data_of(boxes).rank == data_of(scores).rank == 3, "its boxes and its scores must have three axes")
    batch_size = sizes_of(boxes)[0]
    require(batch_size.is_fixed and batch_size == sizes_of(scores)[0], "its boxes and scores need one fixed batch size")
    require(sizes_of(boxes)[2] == Size(4), "it needs four numbers for each box")
    settings = suppression.Settings(
        iou_threshold=iou_threshold.item() if iou_threshold else 0.0,
        kept_per_class=int(kept_per_class.item()) if kept_per_class else 0,
    )
    if center_point_box:
        corners = with_sizes(suppression.corners_around(*shaping.split(data_of(boxes), 2, 2)), sizes_of(boxes))
    else:
        corners = suppression.ordered_corners(boxes)
    tables = []
    for batch in range(batch_size.constant):
        own_corners, own_scores = (padded_indexing.gather(x, op.builder.constant(batch)) for x in (corners, scores))
        kept = suppression.suppress(own_corners, own_scores, score_threshold, settings)
        classes, indices = suppression.classes_and_boxes(suppression.in_order_of_class(kept, own_scores), own_scores)
        batches = padded_shaping.broadcast_to(op.builder.constant(np.int32(batch)), sizes_of(kept))
        tables.append(padded_shaping.stack([batches, classes, indices], 1))
    return padded_shaping.concat(tables, 0)
