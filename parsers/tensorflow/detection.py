"""Operators that make a size that depends on the data: Where, and the versions of non-maximum suppression."""

from __future__ import annotations

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, arithmetic, shaping, suppression
from armconv.ir.lowering.padded import indexing as padded_indexing
from armconv.ir.lowering.padded import slicing
from armconv.parsers.tensorflow.op import TensorflowOp, operator

# The type of each output of these operators.
OUTPUT_TYPES = {
    **dict.fromkeys(("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"), ("int32",)),
    "NonMaxSuppressionV4": ("int32", "int32"),
    "NonMaxSuppressionV5": ("int32", "float", "int32"),
    "CombinedNonMaxSuppression": ("float", "float", "float", "int32"),
    "Where": ("int64",),
}


@operator("Where")
def where(op: TensorflowOp, x: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, a row for each."""
    return padded_indexing.argwhere(x)


@operator("NonMaxSuppression")
def suppress_by_attribute(
    op: TensorflowOp, boxes: Tensor, scores: Tensor, limit: Tensor, *, iou_threshold: float = 0.5
) -> Tensor:
    """The indices of the boxes that are kept, best first."""
    return suppress(op, boxes, scores, limit, op.builder.constant(iou_threshold))


@operator("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(
    op: TensorflowOp,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor | None = None,
    *,
    T_threshold: str = "float",
) -> Tensor:
    """The indices of the boxes that are kept, best first. The thresholds are inputs."""
    settings = suppression.Settings(iou_threshold.item(), kept=int(limit.item()))
    return suppression.suppress_one_class(boxes, scores, score_threshold, settings)


@operator("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress_and_count(
    op: TensorflowOp,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
    *,
    pad_to_max_output_size: bool = False,
    T_threshold: str = "float",
) -> list[Tensor]:
    """The indices, in the fifth version their scores, and how many there are."""
    suppression.refuse_soft(sigma)
    kept = suppress(op, boxes, scores, limit, iou_threshold, score_threshold)
    lists = [kept, padded_indexing.gather(scores, kept)] if op.type.endswith("5") else [kept]
    if pad_to_max_output_size:
        lists = [slicing.first_rows(each, 0, int(limit.item()))[0] for each in lists]
    return [*lists, suppression.count_of(kept).reshape([])]


@operator("CombinedNonMaxSuppression")
def suppress_batch(
    op: TensorflowOp,
    boxes: Tensor,
    scores: Tensor,
    limit_per_class: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Tensor]:
    """For each image the best boxes of all classes, their scores and their classes, padded with zeros, and a count."""
    fits = boxes.rank == 4 and scores.rank == 3 and boxes.shape[:2] == scores.shape[:2]
    require(fits, f"its boxes of shape {list(boxes.shape)} do not fit its scores of shape {list(scores.shape)}")
    per_class = int(limit_per_class.item())
    rows = int(limit.item())
    if pad_per_class:
        rows = min(rows, per_class * scores.shape[2])
    require(min(per_class, rows) > 0, "its limits on the number of boxes must be positive")
    settings = suppression.Settings(iou_threshold.item(), kept_per_class=per_class, kept=rows)
    results = []
    for image in range(boxes.shape[0]):
        own_boxes = shaping.along(boxes, 0, image).move_axis(1, 0)
        own_scores = shaping.along(scores, 0, image).move_axis(1, 0)
        corners = shaping.unstack(suppression.ordered_corners(own_boxes), 0)
        kept = suppression.suppress_classes(corners, own_scores, score_threshold, settings)
        classes, _ = suppression.classes_and_boxes(kept, own_scores)
        lists = (*suppression.boxes_and_scores(kept, own_boxes, own_scores), classes)
        kept_boxes, kept_scores, classes = (slicing.first_rows(each, 0, rows)[0] for each in lists)
        kept_boxes = arithmetic.clip(kept_boxes, 0, 1) if clip_boxes else kept_boxes
        results.append([kept_boxes, kept_scores, arithmetic.to_float(classes), suppression.count_of(kept).reshape([])])
    return [shaping.stack(column, 0) for column in zip(*results, strict=True)]
