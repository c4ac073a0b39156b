"""TFLite_Detection_PostProcess."""

import pytest

from tests.support.comparing import assert_close
from tests.tflite.graph_cases import DETECTOR_OPTIONS, detector
from tests.tflite.models import convert, refusal, run_litert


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
    model = detector(DETECTOR_OPTIONS | options, **form)
    actual = quick_engine.run(convert(model, tmp_path).output, model.feeds)
    *tables, (name, count) = run_litert(tmp_path / "model.tflite", model.feeds).items()
    assert actual[name] == count > 0
    # LiteRT leaves the rows after the last detection as it found them.
    rows = int(count[0])
    for name, expected in tables:
        assert actual[name].shape == expected.shape
        assert_close(actual[name][:, :rows], expected[:, :rows], name=name)


def test_several_classes_for_a_box_are_refused_since_arm_nn_gets_them_wrong(tmp_path):
    assert "max_classes_per_detection 2" in refusal(
        detector(DETECTOR_OPTIONS | {"max_classes_per_detection": 2}), tmp_path
    )


def test_missing_options_are_named(tmp_path):
    assert "lack w_scale" in refusal(
        detector({key: DETECTOR_OPTIONS[key] for key in list(DETECTOR_OPTIONS)[:-1]}), tmp_path
    )
