"""TFLite's NON_MAX_SUPPRESSION and WHERE, and the operators after them, against LiteRT."""

import numpy as np
import pytest

import armconv
from tests.detectors.scenes import assert_files_agree, crowd, grid, scores, with_rows
from tests.tflite.graph_cases import DETECTOR_OPTIONS, detector
from tests.tflite.models import Model, Result, Value, refusal, run_litert

ROWS = 40
INTEGERS = Result(np.int32)


def suppress(model, boxes, iou=0.5, threshold=0.3, sigma=None):
    """The tensors of the boxes and the scores, and the operator's outputs."""
    inputs = [model.tensor(Value(boxes, fed=True)), model.tensor(Value(scores(len(boxes)), fed=True))]
    settings = [np.int32(ROWS), np.float32(iou), np.float32(threshold)]
    if sigma is None:
        return *inputs, model.add("NON_MAX_SUPPRESSION_V4", *inputs, *settings, out=[INTEGERS] * 2)
    outputs = [INTEGERS, Result(), INTEGERS]
    return *inputs, model.add("NON_MAX_SUPPRESSION_V5", *inputs, *settings, np.float32(sigma), out=outputs)


def alone(boxes, **settings):
    model = Model()
    model.expose(*suppress(model, boxes, **settings)[2])
    return model


def sliced_to_count(padded_again):
    """As TensorFlow's converter writes tf.image.non_max_suppression and the gathers after it."""
    model = Model()
    boxes, values, (indices, count) = suppress(model, crowd(60))
    (size,) = model.add("RESHAPE", count, np.int32([1]), out=INTEGERS)
    (kept,) = model.add("SLICE", indices, np.int32([0]), size, out=INTEGERS)
    (kept_boxes,) = model.add("GATHER", boxes, kept)
    (kept_scores,) = model.add("GATHER", values, kept)
    (column,) = model.add("EXPAND_DIMS", kept_scores, np.int32(1))
    (scaled,) = model.add("DIV", kept_boxes, column)
    (table,) = model.add("CONCATENATION", scaled, column, axis=1)
    if padded_again:
        (shape,) = model.add("SHAPE", table, out=INTEGERS, outType=2)
        (rows,) = model.add("STRIDED_SLICE", shape, *np.int32([[0], [1], [1]]), out=INTEGERS, shrinkAxisMask=1)
        (missing,) = model.add("SUB", np.int32(ROWS), rows, out=INTEGERS)
        (pair,) = model.add("PACK", np.int32(0), missing, out=INTEGERS, valuesCount=2)
        (pads,) = model.add("PACK", pair, np.int32([0, 0]), out=INTEGERS, valuesCount=2)
        (table,) = model.add("PAD", table, pads)
    model.expose(table)
    return model


def with_area(corners):
    """LiteRT repeats a box that has none until its list is full."""
    return corners[(corners[:, :2] != corners[:, 2:]).all(1)]


def masked():
    model = Model()
    boxes, values = (model.tensor(Value(each, fed=True)) for each in (crowd(60), scores(60)))
    (mask,) = model.add("GREATER", values, np.float32(0.6), out=Result(np.bool_))
    (found,) = model.add("WHERE", mask, out=Result(np.int64))
    (rows,) = model.add("GATHER_ND", boxes, found)
    (corners,) = model.add("STRIDED_SLICE", rows, *np.int32([[0, 1], [0, 3], [1, 1]]), endMask=1)
    model.expose(*model.add("SUM", corners, np.int32([1])))
    return model


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tflite")
    models = {
        "fourth": alone(crowd(60)),
        "fifth": alone(crowd(30), sigma=0),
        "equal_overlaps": alone(with_area(grid(80))),
        "all_overlap": alone(crowd(20), iou=0),
        "identical": alone(with_area(grid(80) // 3), iou=1),
        "padded_again": sliced_to_count(True),
        "open_sliced": sliced_to_count(False),
        "open_masked": masked(),
    }
    found = {}
    for name, model in models.items():
        path = model.save(folder / f"{name}.tflite")
        rows = ROWS if name.startswith("open") else None
        boxes, values = model.feeds
        results = []
        for scale in (1, 0.65, 0):
            feeds = {boxes: model.feeds[boxes], values: model.feeds[values] * np.float32(scale)}
            expected = run_litert(path, feeds)
            results.append((feeds, with_rows(expected, rows) if rows else expected))
        found[armconv.convert(path, max_detections=rows, verify=True).output] = results
    return found


def test_suppression(cases, engine):
    assert_files_agree(engine, cases)


def test_a_backend_without_detection_post_process_is_refused(tmp_path):
    model = detector(DETECTOR_OPTIONS, quantized=True)
    message = refusal(model, tmp_path, backend="CpuAcc")
    assert "list CpuRef last" in message
    # Its inputs are the model's own, so nothing comes before it.
    assert "--output-name" not in message


def test_soft_suppression_is_refused(tmp_path):
    assert "soft suppression" in refusal(alone(crowd(9), sigma=0.5), tmp_path)
