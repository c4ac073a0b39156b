"""The post-processing of SSD detectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, TensorInfo
from armconv.ir.kernels.detection import decode_boxes, non_max_suppression
from armconv.ir.layers.rules import expect_rank, expect_real, expect_shape


@frozen
class DetectionPostProcess(Kind):
    """Decodes an SSD detector's boxes, and keeps the best by non-maximum suppression.

    For N anchors, the inputs are the box encodings [1, N, 4], the scores [1, N, class_count + 1] with the background
    in column 0, and the anchors [N, 4]. Encodings, anchors and `scales` are in the order (y, x, height, width).

    The outputs are the boxes [1, capacity, 4] as (top, left, bottom, right), their classes [1, capacity], their
    scores [1, capacity], and the number of detections [1]. With `use_regular_nms` each class is suppressed by
    itself; without it, each box competes with its best score.
    """

    class_count: int
    max_detections: int
    max_classes_per_detection: int = 1
    detections_per_class: int = 100
    score_threshold: float = 0.0
    iou_threshold: float = 0.5
    use_regular_nms: bool = False
    scales: tuple[float, ...] = (10.0, 10.0, 5.0, 5.0)
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("boxes", "scores", "anchors")

    @property
    def output_count(self) -> int:
        return 4

    @property
    def capacity(self) -> int:
        """The number of detections that the outputs have room for."""
        return self.max_detections * self.max_classes_per_detection

    def infer(self, boxes: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> Sequence[TensorInfo]:
        expect_real(boxes, scores, anchors)
        expect_rank(boxes, 3, role="box tensor")
        count = boxes.shape[1]
        expect_shape(boxes, [1, count, 4], "box tensor")
        expect_shape(scores, [1, count, self.class_count + 1], "score tensor")
        expect_shape(anchors, [count, 4], "anchor tensor")
        if not 0 < self.iou_threshold <= 1:
            raise ValidationError(f"its iou_threshold is {self.iou_threshold}, but must be in (0, 1]")
        for name in ("class_count", "max_detections", "max_classes_per_detection"):
            if getattr(self, name) <= 0:
                raise ValidationError(f"its {name} is {getattr(self, name)}, but must be positive")
        per_detection = TensorInfo([1, self.capacity])
        return [TensorInfo([1, self.capacity, 4]), per_detection, per_detection, TensorInfo([1])]

    def _select_per_class(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        if len(boxes) == 1 and self.detections_per_class > 0:
            # Nothing can be suppressed, and there may be very many classes.
            classes = np.flatnonzero(scores[0] >= np.float32(self.score_threshold))
            best = np.argsort(-scores[0, classes], kind="stable")[: self.max_detections]
            return np.zeros(len(best), np.int64), classes[best]
        kept = [
            non_max_suppression(boxes, column, self.score_threshold, self.iou_threshold, self.detections_per_class)
            for column in scores.T
        ]
        rows = np.concatenate(kept)
        classes = np.repeat(np.arange(len(kept)), list(map(len, kept)))
        best = np.argsort(-scores[rows, classes], kind="stable")[: self.max_detections]
        return rows[best], classes[best]

    def _select_by_best_class(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        best_scores = scores.max(1)
        rows = non_max_suppression(boxes, best_scores, self.score_threshold, self.iou_threshold, self.max_detections)
        classes = np.argsort(-scores[rows], 1, kind="stable")[:, : self.max_classes_per_detection]
        return np.repeat(rows, classes.shape[1]), classes.ravel()

    def compute(self, encodings: Array, scores: Array, anchors: Array) -> Sequence[Array]:
        boxes = decode_boxes(encodings[0], anchors, self.scales)
        scores = scores[0, :, 1:]
        select = self._select_per_class if self.use_regular_nms else self._select_by_best_class
        rows, classes = select(boxes, scores)
        # A row for each detection: the box's four sides, its class and its score.
        table = np.zeros((self.capacity, 6), np.float32)
        table[: len(rows)] = np.column_stack([boxes[rows], classes, scores[rows, classes]])
        return table[:, :4], table[:, 4], table[:, 5], np.array(len(rows))
