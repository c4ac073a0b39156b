"""The SSD detectors' last step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, Kind, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.detection import decode_boxes, suppress
from armconv.layers.rules import expect_rank, expect_real, expect_shape


@dataclass(frozen=True)
class DetectionPostProcess(Kind):
    """Gives boxes, classes, scores and their count. Score column 0 is the background; `scales` are (y, x, h, w)."""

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
        return self.max_detections * self.max_classes_per_detection

    def infer(self, boxes: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> Sequence[TensorInfo]:
        expect_real(boxes, scores, anchors)
        expect_rank(boxes, 3, role="boxes")
        count = boxes.shape[1]
        expect_shape(boxes, [1, count, 4], "boxes")
        expect_shape(scores, [1, count, self.class_count + 1], "scores")
        expect_shape(anchors, [count, 4], "anchors")
        expect(0 < self.iou_threshold <= 1, f"its IoU threshold must be in (0, 1], not {self.iou_threshold}")
        positive = min(self.class_count, self.max_detections, self.max_classes_per_detection) > 0
        expect(positive, "it needs at least one class and one detection")
        return [TensorInfo(shape) for shape in ([1, self.capacity, 4], [1, self.capacity], [1, self.capacity], [1])]

    def _select_per_class(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        kept = [
            suppress(boxes, column, self.score_threshold, self.iou_threshold, self.detections_per_class)
            for column in scores.T
        ]
        rows, classes = np.concatenate(kept), np.repeat(np.arange(len(kept)), list(map(len, kept)))
        best = np.argsort(-scores[rows, classes], kind="stable")[: self.max_detections]
        return rows[best], classes[best]

    def _select_by_best_class(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        rows = suppress(boxes, scores.max(1), self.score_threshold, self.iou_threshold, self.max_detections)
        classes = np.argsort(-scores[rows], 1, kind="stable")[:, : self.max_classes_per_detection]
        return np.repeat(rows, classes.shape[1]), classes.ravel()

    def compute(self, encodings: Array, scores: Array, anchors: Array) -> Sequence[Array]:
        boxes, scores = decode_boxes(encodings[0], anchors, self.scales), scores[0, :, 1:]
        rows, classes = (self._select_per_class if self.use_regular_nms else self._select_by_best_class)(boxes, scores)
        table = np.zeros((self.capacity, 6), np.float32)
        table[: len(rows)] = np.column_stack([boxes[rows], classes, scores[rows, classes]])
        return table[:, :4], table[:, 4], table[:, 5], np.array(len(rows))
