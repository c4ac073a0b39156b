"""The SSD detectors' custom last operator."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import ConversionError, require
from armconv.ir import layers
from armconv.ir.lowering import Tensor, shaping
from armconv.parsers.tflite.op import TfliteOp, operator

_REQUIRED = ("num_classes", "max_detections", "max_classes_per_detection", "nms_score_threshold", "nms_iou_threshold")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_DEFAULTS = {"detections_per_class": 100.0, "use_regular_nms": 0.0}


def _read_options(data: bytes) -> dict[str, float]:
    """The options as numbers. Only the known keys are read, since a damaged FlexBuffer may nest without end."""
    from flatbuffers import flexbuffers

    options = dict(_DEFAULTS)
    entries = flexbuffers.GetRoot(data).AsMap
    for key in (*_REQUIRED, *_SCALES, *_DEFAULTS):
        try:
            entry = entries[key]
        except KeyError:
            if key not in options:
                raise ConversionError(f"its options lack {key}") from None
        else:
            options[key] = float(entry.AsBool if entry.IsBool else entry.AsFloat)
    return options


@operator("TFLite_Detection_PostProcess", is_custom=True)
def detection_post_process(op: TfliteOp) -> Sequence[Tensor]:
    """Decode SSD's boxes against the anchors, and apply non-maximum suppression."""
    options = _read_options(op.record.custom_options)
    kind = layers.DetectionPostProcess(
        class_count=int(options["num_classes"]),
        max_detections=int(options["max_detections"]),
        max_classes_per_detection=int(options["max_classes_per_detection"]),
        detections_per_class=int(options["detections_per_class"]),
        score_threshold=options["nms_score_threshold"],
        iou_threshold=options["nms_iou_threshold"],
        use_regular_nms=bool(options["use_regular_nms"]),
        scales=tuple(options[key] for key in _SCALES),
    )
    boxes, scores, anchors = op[0], op[1], op[2]
    require(anchors.has_value, "its anchors are computed, but Arm NN needs a constant")
    require(scores.rank == 3, f"its scores must have rank 3, not the shape {list(scores.shape)}")
    if scores.shape[2] == kind.class_count:
        # Arm NN always expects a column for the background.
        scores = shaping.pad(scores, [(0, 0), (0, 0), (1, 0)])
    # Key points may follow a box's four numbers.
    return op.builder.add_multiple(kind, shaping.along(boxes, -1, slice(4)), scores, anchors)
