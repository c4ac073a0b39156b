"""Indices, decisions and detections: those near a tie or a threshold are left open, and all others must agree."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from tests.onnx.models import floats, node
from tests.verification.sources import converted, detector, pictures, save_onnx


def run_source(source, feeds):
    session = onnxruntime.InferenceSession(source)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def classifier(folder, last, outputs=None, rows=64):
    nodes = [node("MatMul", "x w", "logits"), last]
    constants = {"w": floats(16, 10), "three": np.array([3]), "zero": np.float32(0)}
    return save_onnx(folder, nodes, {"x": floats(rows, 16)}, constants, outputs)


DECISIONS = {
    "argmax": (node("ArgMax", "logits", axis=1), None),
    "threshold": (node("Greater", "logits zero"), None),
    "top 3": (node("TopK", "logits three", ["scores", "classes"]), ["scores", "classes"]),
}


@pytest.mark.parametrize("name", DECISIONS)
@pytest.mark.parametrize(("calibration_scale", "status"), [(1, 0), (255, 1), (0.05, 1)])
def test_an_int8_files_decisions_pass_only_if_it_is_calibrated(name, calibration_scale, status, tmp_path):
    source = classifier(tmp_path, *DECISIONS[name])
    calibration = calibration_scale * floats(8, 64, 16)
    armconv.quantize(source, tmp_path / "q.armnn", calibration=calibration, min_snr=0)
    report = armconv.verify(source, tmp_path / "q.armnn", inputs=floats(4, 64, 16, seed=1))
    assert report.exit_status == status
    assert "came out otherwise" in report.results[0].remark or status


def test_a_tie_is_open_and_a_clear_choice_is_not(tmp_path):
    source = save_onnx(tmp_path, [node("ArgMax", "x", axis=1, keepdims=0)], {"x": floats(3, 2)})
    file = converted(source)
    x = np.float32([[0.5, 0.5], [0.25, 0.25], [0.1, 0.9]])
    statuses = {
        answer: armconv.verify(source, file, inputs=x, actual=np.array(answer)).exit_status
        for answer in [(0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 0, 0)]
    }
    assert list(statuses.values()) == [0, 0, 4, 1]


def test_a_large_input_is_not_near_a_threshold_for_being_large(tmp_path):
    source = save_onnx(tmp_path, [node("Greater", "x limit")], {"x": floats(4)}, {"limit": np.float32(1000)})
    x = np.float32([1000.1, 10.5, 2000.5, 3.5])
    report = armconv.verify(source, converted(source), inputs=x, actual=np.array([False, False, True, False]))
    assert report.exit_status == 1


def test_pixels_that_are_rounded_at_the_end_are_judged_as_amounts(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a scale", "b"), node("Cast", "b", to=6)]
    source = save_onnx(tmp_path, nodes, {"x": floats(64, 16)}, {"w": floats(16, 10), "scale": np.float32(500)})
    armconv.quantize(source, tmp_path / "q.armnn", calibration=floats(8, 64, 16), min_snr=0)
    assert armconv.verify(source, tmp_path / "q.armnn", inputs=floats(64, 16, seed=1)).passed


@pytest.mark.parametrize("layout", ["apart", "one table"])
@pytest.mark.parametrize(("calibration_scale", "status"), [(1, 0), (255, 1)])
def test_an_int8_detector_passes_only_if_it_is_calibrated(layout, calibration_scale, status, tmp_path):
    source = detector(tmp_path, layout)
    file = tmp_path / "q.armnn"
    armconv.quantize(source, file, max_detections=40, calibration=calibration_scale * pictures(8), min_snr=0)
    report = armconv.verify(source, file, inputs=pictures(4, seed=1))
    assert report.exit_status == status
    assert "detections" in report.results[0].remark


@pytest.fixture(scope="module")
def float_detector(tmp_path_factory):
    """A function that judges a change to ONNX Runtime's rows of a box, a score and a class; and those rows."""
    source = detector(tmp_path_factory.mktemp("detector"), "one table")
    file = converted(source, max_detections=60)
    picture = pictures(1)[0]
    rows = run_source(source, {"x": picture})["y"]

    def status_of(changed):
        actual = {"y": np.pad(changed, [(0, 60 - len(changed)), (0, 0)]), "num_detections": np.int32([len(changed)])}
        return armconv.verify(source, file, inputs=picture, actual=actual).exit_status

    assert 8 < len(rows) < 59
    assert status_of(rows) == 0
    return status_of, rows


CHANGES = {
    "lost": lambda rows, row: np.delete(rows, row, 0),
    "twice": lambda rows, row: np.insert(rows, row, rows[row], 0),
    "moved": lambda rows, row: rows + np.outer(np.arange(len(rows)) == row, np.float32([1, 0, 1, 0, 0, 0])),
    "lower score": lambda rows, row: rows - np.outer(np.arange(len(rows)) == row, np.float32([0, 0, 0, 0, 0.01, 0])),
    "other class": lambda rows, row: rows + np.outer(np.arange(len(rows)) == row, np.float32([0, 0, 0, 0, 0, 1])),
    "reversed": lambda rows, row: rows[::-1],
    "none": lambda rows, row: rows[:0],
}


@settings(max_examples=12)
@given(change=st.sampled_from(list(CHANGES)), row=st.integers(0, 8))
def test_any_change_to_a_float_detectors_list_is_a_mismatch(float_detector, change, row):
    status_of, rows = float_detector
    assert status_of(CHANGES[change](rows, row)) == 1


def test_a_detection_right_at_the_threshold_is_open(tmp_path):
    picture = pictures(1)[0]
    lowest = run_source(detector(tmp_path, "one table"), {"x": picture})["y"][:, 4].min()
    source = detector(tmp_path, "one table", threshold=lowest - 1e-6)
    rows = run_source(source, {"x": picture})["y"]
    rows = rows[rows[:, 4] > lowest]
    actual = {"y": np.pad(rows, [(0, 60 - len(rows)), (0, 0)]), "num_detections": np.int32([len(rows)])}
    report = armconv.verify(source, converted(source, max_detections=60), inputs=picture, actual=actual)
    assert report.passed
    assert report.device_results[0].remark.startswith(f"1 of {len(rows) + 1} detections came out otherwise")


def test_scores_are_judged_beside_boxes_in_float32(tmp_path):
    source = detector(tmp_path, "candidates")
    picture = pictures(1)[0]
    (returned,) = run_source(source, {"x": picture}).values()
    file = converted(source)
    assert armconv.verify(source, file, inputs=picture, actual=returned).passed
    returned[:, 4:] -= 0.01
    report = armconv.verify(source, file, inputs=picture, actual=returned)
    assert report.exit_status == 1
    assert "among its values up to 1," in report.device_results[0].remark
