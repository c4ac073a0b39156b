"""TensorFlow's Where and suppressions, against ONNX Runtime, whose NonMaxSuppression is defined as they are."""

import numpy as np
import pytest

import armconv
from tests.detectors.scenes import assert_files_agree, crowd, grid, scores, with_rows
from tests.onnx.models import run_onnxruntime, single
from tests.tensorflow.models import Graph

LIMIT = 25
FLOAT = {"T": np.float32}


def kept_by_onnxruntime(boxes, values, limit=LIMIT, threshold=-np.inf):
    """The class and the index of each box that is kept, for scores of shape [classes, N]."""
    model, feeds = single("NonMaxSuppression", boxes[None], values[None], [limit], [0.5], [threshold], live=2)
    return run_onnxruntime(model, feeds)["y0"][:, 1:].T


def start(feeds, **constants):
    graph = Graph()
    for name, values in feeds.items():
        graph.placeholder(name, values.shape)
    for name, value in ({"limit": LIMIT, "iou": 0.5, "lowest": 0.25, "zero": 0} | constants).items():
        graph.constant(name, value)
    return graph


def version(number, folder, padded=False):
    feeds = {"boxes": grid(40), "scores": scores(40, levels=4)}
    graph = start(feeds, sigma=0.0)
    inputs = ["boxes", "scores", "limit", "iou", "lowest", "sigma"][: min(number + 2, 5) + (number == 5)]
    attributes = {"pad_to_max_output_size": padded} if number > 3 else {}
    graph.add("NonMaxSuppression" + (f"V{number}" if number > 1 else ""), "y", *inputs, **attributes)
    _, kept = kept_by_onnxruntime(feeds["boxes"], feeds["scores"][None], threshold=0.25 if number > 2 else -np.inf)
    expected = with_rows({"y": kept} | ({"y:1": feeds["scores"][kept]} if number == 5 else {}), LIMIT)
    if number > 3:
        expected[f"y:{number - 3}"] = expected.pop("num_detections") if padded else expected["num_detections"]
    return {armconv.convert(graph.write(folder), max_detections=LIMIT).output: [(feeds, expected)]}


def masked_then_suppressed(folder):
    """tf.boolean_mask, tf.image.non_max_suppression and tf.gather."""
    feeds = {"boxes": crowd(50), "scores": scores(50)}
    graph = start(feeds, one=1)
    graph.add("Greater", "mask", "scores", "lowest", **FLOAT)
    graph.add("Where", "found", "mask", T=bool)
    graph.add("Squeeze", "at", "found", squeeze_dims=[1], T=np.int64)
    for name in feeds:
        graph.add("GatherV2", f"likely_{name}", name, "at", "zero")
    graph.add("NonMaxSuppressionV2", "kept", "likely_boxes", "likely_scores", "limit", "iou")
    graph.add("GatherV2", "kept_boxes", "likely_boxes", "kept", "zero")
    graph.add("Mul", "halved", "kept_boxes", "iou", **FLOAT)
    graph.add("ConcatV2", "y", "kept_boxes", "halved", "one", **FLOAT)
    boxes = feeds["boxes"][kept_by_onnxruntime(feeds["boxes"], feeds["scores"][None], threshold=0.25)[1]]
    expected = with_rows({"y": np.c_[boxes, boxes / 2]}, 40)
    return {armconv.convert(graph.write(folder), max_detections=40).output: [(feeds, expected)]}


def combined(folder, box_sets):
    feeds = {"boxes": crowd(40 * box_sets).reshape(2, 20, box_sets, 4) / 70, "scores": scores(2, 20, 3)}
    feeds["scores"][1] *= 0.27
    graph = start(feeds, per_class=5, limit=12)
    graph.add("CombinedNonMaxSuppression", "y", "boxes", "scores", "per_class", "limit", "iou", "lowest")
    images = []
    for boxes, values in zip(*feeds.values(), strict=True):
        rows = []
        for label in range(3):
            own = boxes[:, label % box_sets]
            _, kept = kept_by_onnxruntime(own, values[None, :, label], 5, 0.25)
            rows += [(*own[index].clip(0, 1), values[index, label], label) for index in kept]
        table = np.float32(sorted(rows, key=lambda row: -row[4]))
        images.append(with_rows({"y": table[:, :4], "y:1": table[:, 4], "y:2": table[:, 5]}, 12))
    expected = {name: np.stack([image[name] for image in images]) for name in images[0]}
    expected["y:3"] = expected.pop("num_detections").ravel()
    return {armconv.convert(graph.write(folder)).output: [(feeds, expected)]}


def test_suppression(tmp_path_factory, cpuref):
    def folder():
        return tmp_path_factory.mktemp("tensorflow")

    cases = masked_then_suppressed(folder()) | combined(folder(), 1) | combined(folder(), 3)
    for number, padded in [(1, False), (2, False), (3, False), (4, True), (5, False), (5, True)]:
        cases |= version(number, folder(), padded)
    assert_files_agree(cpuref, cases)


def test_soft_suppression_is_refused(tmp_path):
    graph = start({"boxes": crowd(5), "scores": scores(5)}, sigma=0.5)
    graph.add("NonMaxSuppressionV5", "y", "boxes", "scores", "limit", "iou", "lowest", "sigma")
    with pytest.raises(armconv.ConversionError, match="soft suppression"):
        armconv.convert(graph.write(tmp_path), max_detections=5)
