"""SSD's DetectionOutput."""

from __future__ import annotations

from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array
from armconv.ir.lowering import Tensor, arithmetic, indexing, shaping, suppression
from armconv.ir.lowering.padded import Size, data_of, sizes_of
from armconv.ir.lowering.padded import shaping as padded_shaping
from armconv.ir.lowering.padded.tensor import with_sizes
from armconv.parsers.caffe.op import CaffeOp, operator
from armconv.parsers.messages import enum_name


@operator("DetectionOutput")
def detection_output(
    op: CaffeOp, offsets: Tensor, confidences: Tensor, priors: Tensor, image: Tensor | None = None
) -> Tensor:
    """A row of the image, the class, the score and the corners for each box: by image, and then best first.

    The fourth bottom is only for drawing.
    """
    params = op.message.detection_output_param
    require(params.num_classes, "it needs num_classes")
    require(params.nms_param.eta == 1, f"its eta is {params.nms_param.eta:g}, and Arm NN's threshold cannot adapt")
    require(priors.rank == 3 and priors.shape[1] == 2, f"its priors have the shape {list(priors.shape)}, not [1, 2, N]")
    corners, variances = priors.value[0].reshape(2, -1, 4)
    batch_size = offsets.shape[0]
    box_sets = 1 if params.share_location else params.num_classes
    for bottom, width in ((offsets, 4 * box_sets), (confidences, params.num_classes)):
        fits = bottom.shape[0] == batch_size and bottom.size == batch_size * len(corners) * width
        require(fits, f"a bottom of shape {list(bottom.shape)} does not have {width} numbers for {len(corners)} priors")
    labels = np.array([label for label in range(params.num_classes) if label != params.background_label_id])
    require(labels.size, "its only class is the background")
    if labels.size > 1:
        op.builder.note("DetectionOutput lists its boxes best first, as OpenCV does. Caffe groups them by class.")

    offsets = offsets.reshape([batch_size, len(corners), box_sets, 4]).transpose([0, 2, 1, 3])
    scores = confidences.reshape([batch_size, len(corners), -1]).transpose([0, 2, 1])
    scores = indexing.gather(scores, op.builder.constant(labels), 1)
    if not params.share_location:
        offsets = indexing.gather(offsets, op.builder.constant(labels), 1)
    boxes = _decode(offsets if params.variance_encoded_in_target else offsets * variances, corners, params)
    tables = [
        _detect(params, image_id, shaping.along(boxes, 0, image_id), shaping.along(scores, 0, image_id), labels)
        for image_id in range(batch_size)
    ]
    return padded_shaping.unsqueeze(padded_shaping.concat(tables, 0), [0, 1])


def _decode(offsets: Tensor, priors: Array, params: Any) -> Tensor:
    """The corners of the boxes, from their offsets against the priors' corners."""
    code_type = enum_name(params, "code_type")
    sides = priors[:, 2:] - priors[:, :2]
    if code_type == "CORNER":
        return offsets + priors
    if code_type == "CORNER_SIZE":
        return offsets * np.tile(sides, 2) + priors
    require(code_type == "CENTER_SIZE", f"its code_type is {code_type}")
    shifts, growths = shaping.split(offsets, -1, 2)
    return suppression.corners_around(
        shifts * sides + (priors[:, :2] + priors[:, 2:]) / 2, arithmetic.exp(growths) * sides
    )


def _detect(params: Any, image_id: int, boxes: Tensor, scores: Tensor, labels: Array) -> Tensor:
    """The rows for one image, from its boxes [1 or classes, N, 4] and its scores [classes, N]."""
    builder = boxes.builder
    nms = params.nms_param
    settings = suppression.Settings(
        iou_threshold=min(nms.nms_threshold, 1.0),
        candidates_per_class=nms.top_k if nms.top_k >= 0 else None,
        kept=params.keep_top_k if params.keep_top_k >= 0 else None,
    )
    threshold = builder.constant(params.confidence_threshold) if params.HasField("confidence_threshold") else None
    kept = suppression.suppress_classes(shaping.unstack(boxes, 0), scores, threshold, settings)
    classes, _ = suppression.classes_and_boxes(kept, scores)
    kept_boxes, kept_scores = suppression.boxes_and_scores(kept, boxes, scores)
    identities = builder.constant(np.column_stack([np.full(len(labels), float(image_id)), labels]))
    columns = [
        indexing.gather(identities, data_of(classes)),
        data_of(kept_scores).reshape([-1, 1]),
        data_of(kept_boxes),
    ]
    return with_sizes(shaping.concat(columns, 1), [*sizes_of(kept), Size(7)])
