"""TFLite_Detection_PostProcess."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.support.comparing import assert_close
from tests.tflite.case import Draw, fed
from tests.tflite.checking import convert, refusal
from tests.tflite.models import Model, Result, Value, run_litert

BOXES, CLASSES = 30, 3
OPTIONS = {
    "num_classes": CLASSES,
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(options, background=True, width=4, quantized=False):
    draw, columns = Draw(5), CLASSES + background
    boxes, anchors = draw.floats(1, BOXES, width), draw.weights(BOXES, 4, low=0.2, high=0.6)
    # No two scores are equal, since ties come in no fixed order.
    steps = 2 * draw.rng.permutation(BOXES * columns).reshape(1, BOXES, columns).astype(np.uint8)
    scores = fed(steps, 1 / 256) if quantized else fed(steps / np.float32(256))
    if quantized:
        boxes = draw.quantized(1, BOXES, width, dtype=np.uint8, zero=128)
        anchors = Value((anchors * 200).astype(np.uint8), 0.005)
    model, custom = Model(), bytes(flexbuffers.Dumps(options))
    model.expose(*model.add("TFLite_Detection_PostProcess", boxes, scores, anchors, custom=custom, out=[Result()] * 4))
    return model


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({}, {}),
        ({"use_regular_nms": True}, {}),
        ({"use_regular_nms": True, "detections_per_class": 1}, {}),
        ({"nms_score_threshold": 0.9}, {}),
        ({}, {"background": False}),
        ({}, {"width": 6}),
        ({}, {"quantized": True}),
    ],
    ids=str,
)
def test_detections(options, form, tmp_path, quick_engine):
    model = detector(OPTIONS | options, **form)
    actual = quick_engine.run(convert(model, tmp_path).output, model.feeds)
    *tables, (name, count) = run_litert(tmp_path / "model.tflite", model.feeds).items()
    assert actual[name] == count > 0
    # LiteRT leaves the rows after the last detection as it found them.
    rows = int(count[0])
    for name, expected in tables:
        assert actual[name].shape == expected.shape
        assert_close(actual[name][:, :rows], expected[:, :rows], name=name)


def test_several_classes_for_a_box_are_refused_since_arm_nn_gets_them_wrong(tmp_path):
    assert "max_classes_per_detection 2" in refusal(detector(OPTIONS | {"max_classes_per_detection": 2}), tmp_path)


def test_missing_options_are_named(tmp_path):
    assert "lack w_scale" in refusal(detector({key: OPTIONS[key] for key in list(OPTIONS)[:-1]}), tmp_path)
