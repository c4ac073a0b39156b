"""Caffe's DetectionOutput, against OpenCV."""

import numpy as np
import pytest

import armconv
from tests.caffe.models import input_layer, layer, random, write
from tests.detectors.scenes import assert_files_agree, scores, with_rows
from tests.support.public_models import public_file

cv2 = pytest.importorskip("cv2")

PRIORS = 75
CLASSES = 4
ROWS = 60
DEFAULTS = {
    "num_classes": CLASSES,
    "share_location": "true",
    "background_label_id": 0,
    "code_type": "CENTER_SIZE",
    "keep_top_k": 200,
    "confidence_threshold": 0.5,
    "nms_param": "{ nms_threshold: 0.3 }",
}
VARIANTS = {
    "plain": {},
    "few_candidates": {"nms_param": "{ nms_threshold: 0.45 top_k: 7 }"},
    "few_kept": {"keep_top_k": 9},
    "other_background": {"background_label_id": 2, "code_type": "CORNER"},
    "no_background": {"background_label_id": 9},
    "boxes_by_class": {"share_location": "false", "keep_top_k": 12, "nms_param": "{ nms_threshold: 0.3 top_k: 20 }"},
}


def detector(folder, batch=1, **changes):
    fields = DEFAULTS | changes
    width = 4 if fields["share_location"] == "true" else 4 * CLASSES
    shapes = {"loc": (batch, PRIORS * width), "conf": (batch, PRIORS * CLASSES)}
    prior_fields = "min_size: 2 aspect_ratio: 2 clip: false variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    text = " ".join(f"{name}: {value}" for name, value in fields.items())
    prototxt = [
        *(input_layer(name, shape) for name, shape in shapes.items()),
        layer("Slice", "slice_param { slice_point: 25 }", ["conf"], ["cells", "unused"], "cut"),
        layer("Silence", "", ["unused"], [], "silence"),
        layer("Reshape", "reshape_param { shape { dim: 0 dim: 1 dim: 5 dim: 5 } }", ["cells"], ["map"]),
        layer("PriorBox", f"prior_box_param {{ {prior_fields} }}", ["map", "map"], ["priors"]),
        layer("DetectionOutput", f"detection_output_param {{ {text} }}", ["loc", "conf", "priors"], ["found"]),
    ]
    folder.mkdir(exist_ok=True)
    return write(folder, "".join(prototxt)), shapes


def run_opencv(path, feeds):
    net = cv2.dnn.readNetFromCaffe(str(path))
    for name, values in feeds.items():
        net.setInput(values, name)
    table = net.forward("found")
    return with_rows({"found": table[:, :, table[0, 0, :, 2] > 0]}, ROWS, axis=2)


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caffe")
    found = {}
    for name, changes in [*VARIANTS.items(), ("batch", {"batch": 2, "keep_top_k": 20})]:
        path, shapes = detector(folder / name, **changes)
        all_scores = [scores(*shapes["conf"]), scores(*shapes["conf"]) / 2]
        samples = [{"loc": random(shapes["loc"]), "conf": each} for each in all_scores]
        found[armconv.convert(path, max_detections=ROWS).output] = [(x, run_opencv(path, x)) for x in samples]
    return found


def test_detections(cases, engine):
    assert_files_agree(engine, cases)


def test_corner_size_scales_the_offsets_by_the_prior(tmp_path, cpuref):
    # OpenCV lacks this code type. Square priors of one size make it CORNER with smaller offsets.
    paths = [detector(tmp_path / code, code_type=code)[0] for code in ("CORNER_SIZE", "CORNER")]
    for path in paths:
        path.write_text(path.read_text().replace("aspect_ratio: 2", "min_size: 2 min_size: 2"))
    feeds = {"loc": random((1, PRIORS * 4)), "conf": scores(1, PRIORS * CLASSES)}
    expected = run_opencv(paths[1], feeds | {"loc": feeds["loc"] * np.float32(2 / 5)})
    assert_files_agree(cpuref, {armconv.convert(paths[0], max_detections=ROWS).output: [(feeds, expected)]})


def test_variances_that_are_in_the_offsets_are_not_applied_again(tmp_path, cpuref):
    path, shapes = detector(tmp_path / "encoded", variance_encoded_in_target="true")
    feeds = {"loc": random(shapes["loc"]), "conf": scores(*shapes["conf"])}
    expected = run_opencv(detector(tmp_path)[0], feeds)
    feeds["loc"] *= np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), PRIORS)
    assert_files_agree(cpuref, {armconv.convert(path, max_detections=ROWS).output: [(feeds, expected)]})


def test_of_equal_scores_the_first_are_the_candidates(tmp_path, cpuref):
    path, shapes = detector(tmp_path, nms_param="{ nms_threshold: 0.45 top_k: 7 }")
    feeds = {"loc": random(shapes["loc"]), "conf": scores(*shapes["conf"], levels=4)}
    actual = cpuref.run(armconv.convert(path, max_detections=ROWS).output, feeds)
    # OpenCV lists equal scores in any order.
    tables = [sorted(outputs["found"][0, 0].tolist()) for outputs in (actual, run_opencv(path, feeds))]
    np.testing.assert_allclose(*tables, atol=1e-5)


def test_an_adaptive_threshold_is_refused(tmp_path):
    path, _ = detector(tmp_path, nms_param="{ nms_threshold: 0.6 eta: 0.9 }")
    with pytest.raises(armconv.ConversionError, match=r"eta is 0\.9"):
        armconv.convert(path, max_detections=ROWS)


def test_a_real_detector_verifies_whole(tmp_path):
    path = public_file("yuface_ssd")
    options = {"input_shapes": [1, 3, 120, 160], "max_detections": 50}
    output = armconv.convert(path, tmp_path / "face.armnn", **options).output
    report = armconv.verify(path, output, samples=1, input_ranges={"": (-128, 128)})
    assert report.passed
    assert [result.name for result in report.results] == ["detection_out", "num_detections"]
