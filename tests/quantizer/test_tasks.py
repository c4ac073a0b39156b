"""Which task an output is taken to have, and each task's figure."""

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv.accuracy.tasks import output_tasks
from armconv.accuracy.tasks.figures import Comparison, task_tallies
from armconv.ir.runtime import run
from tests.quantizer.models import make

ROWS = "(float[1,16] x) => (float[1,16] y) { h = MatMul(x, w) %s }"
MAP = "(float[1,3,8,8] x) => (%s y) { c = Conv(x, k) %s }"
SETTLED = {
    "logits": (ROWS % "y = Identity(h)", None),
    "softmax": (ROWS % "y = Softmax(h)", "classification"),
    "unit length": (ROWS % "y = LpNormalization(h)", "embedding"),
    "torch's normalize": (
        ROWS % "n = ReduceL2<axes=[1]>(h) c = Clip(n, tiny) e = Expand(c, shape) y = Div(h, e)",
        "embedding",
    ),
    "unit sum": (ROWS % "y = LpNormalization<p=1>(h)", None),
    "layer normalization": (ROWS % "y = LayerNormalization(h, gain)", None),
    "features": (MAP % ("float[1,12,8,8]", "y = Relu(c)"), None),
    "softmax of channels": (MAP % ("float[1,12,8,8]", "y = Softmax<axis=1>(c)"), "segmentation"),
    "best channel": (MAP % ("int64[1,8,8]", "y = ArgMax<axis=1, keepdims=0>(c)"), "segmentation"),
    "vocabulary": ("(int32[1,4] x) => (float[1,4,40] y) { h = Gather(table, x) y = MatMul(h, head) }", "tokens"),
    "hidden state": ("(int32[1,4] x) => (float[1,4,16] y) { h = Gather(table, x) y = MatMul(h, w) }", None),
}
CONSTANTS = {"w": (16, 16), "k": (12, 3, 1, 1), "table": (40, 16), "head": (16, 40)}
CONSTANTS |= {"tiny": 1e-12, "shape": [1, 16], "gain": np.ones(16)}


@pytest.mark.parametrize("name", SETTLED)
def test_only_structure_that_settles_it_gives_a_task(tmp_path, name):
    text, task = SETTLED[name]
    assert output_tasks(armconv.load(make(tmp_path, text, **CONSTANTS).path), None).get("y") == task


def test_without_a_task_there_is_a_note_and_no_figure(tmp_path):
    model = make(tmp_path, SETTLED["logits"][0], **CONSTANTS)
    report = model.quantize()
    assert (report.quality[0].top1, report.quality[0].embedding_cosine) == (None, None)
    assert sum("--task" in note for note in report.notes) == 1
    report = model.quantize(task="embedding", min_snr=20)
    assert not any("--task" in note for note in report.notes)
    made = armconv.load(report.output).record.provenance
    assert (made.task, made.min_snr) == ("embedding", 20)
    with pytest.raises(armconv.UsageError, match=r"--task detection needs boxes .* 'y' \[1, 16\]"):
        model.quantize(task="detection")


def both_outputs(model, report, samples):
    """The first output for each sample: from ONNX Runtime, and from the file."""
    session = onnxruntime.InferenceSession(model.path)
    network = armconv.load(report.output)
    expected = [session.run(None, {"x": x})[0] for x in samples]
    return np.array(expected), np.array([run(network, {"x": x})["y"] for x in samples])


def test_the_figures_of_rows_are_those_of_the_test_samples(tmp_path):
    model = make(tmp_path, SETTLED["logits"][0], **CONSTANTS)
    tests = model.samples(21, seed=1)["x"] * 1.5
    tests[7] *= 4
    report = model.quantize(calibration=model.samples(16), test_inputs=tests, task="classification")
    expected, actual = (each[:, 0] for each in both_outputs(model, report, tests))
    assert (report.sample_count, report.held_out_count, report.test_count) == (16, 0, 21)
    (quality,) = report.quality
    assert quality.top1 == (expected.argmax(1) == actual.argmax(1)).mean() < 1
    ratios = 20 * np.log10(np.linalg.norm(expected, axis=1) / np.linalg.norm(expected - actual, axis=1))
    spread = quality.spread
    assert spread.worst_sample == "7"
    assert [spread.worst_db, spread.median_db, spread.best_db] == pytest.approx(np.quantile(ratios, [0, 0.5, 1]), 1e-3)
    (quality,) = model.quantize(calibration=model.samples(16), test_inputs=tests, task="embedding").quality
    cosines = (expected * actual).sum(1) / np.linalg.norm(expected, axis=1) / np.linalg.norm(actual, axis=1)
    assert [quality.embedding_cosine, quality.worst_embedding_cosine] == pytest.approx([cosines.mean(), cosines.min()])


@pytest.mark.parametrize(
    ("tail", "shape", "axis"), [("Identity(c)", "1,12,8,8", 2), ("Transpose<perm=[0,2,3,1]>(c)", "1,8,8,12", 4)]
)
def test_pixels_agree_along_the_axis_of_the_classes(tmp_path, tail, shape, axis):
    model = make(tmp_path, MAP % (f"float[{shape}]", f"y = {tail}"), **CONSTANTS)
    tests = model.samples(3, seed=1)["x"] * 2
    report = model.quantize(test_inputs=tests, task="segmentation")
    expected, actual = (each.argmax(axis) for each in both_outputs(model, report, tests))
    occurring = np.union1d(expected, actual)
    overlaps = [((expected == c) & (actual == c)).sum() / ((expected == c) | (actual == c)).sum() for c in occurring]
    assert report.quality[0].pixel_agreement == (expected == actual).mean() < 1
    assert report.quality[0].mean_iou == pytest.approx(np.mean(overlaps))


def test_a_map_of_classes_is_no_mask_though_its_first_sample_has_only_two(tmp_path):
    network = armconv.load(make(tmp_path, SETTLED["best channel"][0], **CONSTANTS).path)
    (tally,) = task_tallies(network, output_tasks(network, None)).values()
    for expected, actual in ((1, 1), (2, 3)):
        tally.add(Comparison({}, {"y": np.full((1, 8, 8), expected)}, {"y": np.full((1, 8, 8), actual)}))
    assert (tally.figures().pixel_agreement, tally.figures().mean_iou) == (0.5, 1 / 3)


# Rows of centre, size, class and score. The second is the first again, and the last is too weak.
FLOAT = [(20, 20, 10, 10, 0, 0.9), (21, 20, 10, 10, 0, 0.8), (60, 20, 10, 10, 1, 0.7), (60, 60, 10, 10, 2, 0.7)]
FLOAT += [(20, 60, 10, 10, 1, 0.6), (90, 90, 8, 8, 0, 0.1)]
# In another order. One has another class, one has moved too far, and the weak one has grown.
FILE = [(90, 90, 8, 8, 0, 0.6), (20, 60, 10, 10, 1, 0.6), (66, 60, 10, 10, 2, 0.7), (60, 20, 10, 10, 2, 0.7)]
FILE += [(21, 21, 10, 10, 0, 0.9)]


def candidates(objects):
    """The boxes and the three classes' scores of 32 candidates."""
    boxes = np.tile([50.0, 50, 2, 2], (32, 1))
    scores = np.full((32, 3), 0.001)
    for row, (*box, kind, score) in enumerate(objects):
        boxes[row] = box
        scores[row, kind] = score
    return boxes, scores


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def nothing(scores):
    return 1 - scores.sum(1, keepdims=True)


BRANCHES = "b = Conv(x, w4) l = Conv(x, w3) s = Sigmoid(l) j = Concat<axis=1>(b, s) r = Reshape(j, seven)"
PAIR = "(float[1,32,4] y, float[1,32,%d] logits) { r = Reshape(x, rows) y = MatMul(r, m4) logits = MatMul(r, m%d) }"
# The network, its outputs for some boxes and scores, and the count in the float model: 5 without a suppression.
LAYOUTS = {
    "channels first": (f"(float[1,7,32] y) {{ {BRANCHES} y = Identity(r) }}", lambda b, s: [np.hstack([b, s]).T], 4),
    "channels last": (
        f"(float[1,32,7] y) {{ {BRANCHES} y = Transpose<perm=[0,2,1]>(r) }}",
        lambda b, s: [np.hstack([b, s])],
        4,
    ),
    "objectness": (
        """(float[1,32,8] y) { c = Conv(x, w8) r = Reshape(c, eight) t = Transpose<perm=[0,2,1]>(r) p = Sigmoid(t)
            a, s = Split<axis=2>(p, halves) b = Mul(a, size) y = Concat<axis=2>(b, s) }""",
        lambda b, s: [np.hstack([b, s.max(1, keepdims=True), s / s.max(1, keepdims=True)])],
        4,
    ),
    "no-object logit": (PAIR % (4, 4), lambda b, s: [b / 100, np.log(np.hstack([s, nothing(s)])) + 5], 5),
    "sigmoid logits": (PAIR % (3, 3), lambda b, s: [b / 100, np.log(s / (1 - s))], 5),
    "background first": (PAIR % (4, 4), lambda b, s: [corners(b), np.hstack([nothing(s), s])], 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_raw_candidates_are_decoded_and_matched(tmp_path, layout):
    text, encode, found = LAYOUTS[layout]
    weights = {f"w{n}": (n, 3, 1, 1) for n in (3, 4, 8)} | {"m3": (3, 3), "m4": (3, 4)}
    shapes = {"seven": [1, 7, 32], "eight": [1, 8, 32], "rows": [1, 32, 3], "halves": [4, 4]}
    network = armconv.load(make(tmp_path, f"(float[1,3,4,8] x) => {text}", size=100.0, **weights, **shapes).path)
    expected, actual = (
        {layer.name: values[None] for layer, values in zip(network.outputs, encode(*candidates(each)), strict=True)}
        for each in (FLOAT, FILE)
    )
    (tally,) = task_tallies(network, output_tasks(network, None)).values()
    tally.add(Comparison({}, expected, actual))
    counts = tally.figures().detections
    assert (counts.float_model, counts.file, counts.matched) == (found, 5, 2)


def test_a_list_after_suppression_is_matched_in_any_order(tmp_path):
    text = """(float[1,32,4] boxes, float[1,3,32] scores) => (float[N,4] y, float[N] best, int64[N] kind) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        row = Gather<axis=1>(kept, two) kind = Gather<axis=1>(kept, one)
        all = Reshape(boxes, table) y = Gather(all, row) best = GatherND(scores, kept)
    }"""
    model = make(tmp_path, text, most=[8], overlap=[0.45], least=[0.05], one=1, two=2, table=[32, 4])
    network = armconv.load(model.path, max_detections=12)
    expected, actual = (
        run(network, {"boxes": corners(boxes)[None].astype("f") / 100, "scores": scores.T[None].astype("f")})
        for boxes, scores in map(candidates, (FLOAT, FILE))
    )
    (tally,) = task_tallies(network, output_tasks(network, None)).values()
    tally.add(Comparison({}, expected, actual))
    counts = tally.figures().detections
    assert (counts.float_model, counts.file, counts.matched) == (4, 5, 2)
