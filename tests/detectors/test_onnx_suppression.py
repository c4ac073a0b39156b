"""ONNX's NonMaxSuppression, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv import layers
from tests.detectors.scenes import assert_files_agree, convert_onnx, crowd, grid, scores, with_rows
from tests.onnx.models import make_model, node, refusal, run_onnxruntime, single

ROWS = 120


def case(path, samples, limit=ROWS, iou=0.5, threshold=None, options=None, **attributes):
    """The converted file, with ONNX Runtime's result for each pair of boxes and scores."""
    thresholds = [[iou], None if threshold is None else [threshold]]
    model, _ = single("NonMaxSuppression", *samples[0], [limit], *thresholds, live=2, **attributes)
    output = convert_onnx(model, path, max_detections=ROWS, **options or {}).output
    feeds = [{"x0": boxes, "x1": values} for boxes, values in samples]
    return {output: [(each, with_rows(run_onnxruntime(model, each), ROWS)) for each in feeds]}


def odd_boxes():
    boxes = crowd(60)
    boxes[:9] = boxes[9]
    boxes[0, 2] = np.inf
    boxes[1] = -np.inf, -np.inf, np.inf, np.inf
    boxes[2] = 3e38, 3e38, 3.1e38, 3.1e38
    boxes[3] = 1e6, 1e6, 1e6 + 0.0625, 1e6 + 0.0625
    boxes[4:6] = 0, 0, 1e-38, 1e-38
    boxes[6:8] = 0
    return boxes


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suppression")
    tied = [(grid(100, seed)[None], scores(1, 1, 100, levels=4, seed=seed)) for seed in range(4)]
    centred = [(grid(80, seed)[None] - 1, scores(1, 1, 80, seed=seed)) for seed in range(2)]
    batches = [(crowd(60).reshape(2, 30, 4), scores(2, 3, 30, levels=8) * scale) for scale in (1, 0.7, 0)]
    odd = scores(1, 1, 60) - 0.5
    odd[..., 20:23] = np.inf, -np.inf, -0.0
    return {
        **case(folder / "ties", tied, threshold=0.25),
        **case(folder / "touching", tied, iou=0.0),
        **case(folder / "quarter", [(boxes * 37, values) for boxes, values in tied], iou=0.25),
        **case(folder / "nothing_suppressed", tied[:1], iou=1.0),
        **case(folder / "centres", centred, center_point_box=1),
        **case(folder / "batches", batches, limit=4, threshold=0.5),
        **case(folder / "odd", [(odd_boxes()[None], odd)]),
        **case(folder / "one_box", [(crowd(1)[None], scores(1, 2, 1))]),
        # Too many for their positions to be sorted in one round.
        **case(folder / "long", [(crowd(5000)[None], scores(1, 1, 5000, levels=16))], iou=0.7),
    }


def test_the_same_boxes_are_kept_in_the_same_order(cases, engine):
    assert_files_agree(engine, cases)


def test_ties_and_thresholds_on_gpuacc(cases, gpuacc):
    assert_files_agree(gpuacc, dict([next(iter(cases.items()))]))


@settings(max_examples=6)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 9), st.sampled_from([0.0, 0.125, 0.5]), st.integers(0, 99))
def test_drawn_scenes(cpuref, tmp_path_factory, count, classes, limit, iou, seed):
    samples = [(grid(count, seed + n)[None], scores(1, classes, count, levels=4, seed=seed + n)) for n in range(4)]
    assert_files_agree(cpuref, case(tmp_path_factory.mktemp("drawn") / "m", samples, limit, iou, 0.0))


def test_float16_files_still_count_exactly(tmp_path, cpuref):
    samples = [(grid(3000)[None], scores(1, 1, 3000, levels=8))]
    assert_files_agree(cpuref, case(tmp_path / "m", samples, options={"fp16": True}))


@pytest.mark.parametrize("from_file", [False, True])
def test_quantizing_leaves_the_counting_alone(from_file, tmp_path, cpuref):
    nodes = [
        node("MatMul", "x weights", "features"),
        node("Greater", "scores lowest", "mask"),
        node("Compress", "boxes mask", "likely_boxes", axis=0),
        node("Compress", "scores mask", "likely_scores"),
        node("Unsqueeze", "likely_boxes zero", "a"),
        node("Unsqueeze", "likely_scores front", "b"),
        node("NonMaxSuppression", "a b limit iou"),
    ]
    feeds = {"x": scores(2, 8), "boxes": crowd(900), "scores": scores(900, levels=16)}
    constants = {"weights": scores(8, 8), "lowest": 0.2, "zero": [0], "front": [0, 1], "limit": [ROWS], "iou": [0.5]}
    model = make_model(nodes, feeds, constants, ["features", "y"])
    converted = convert_onnx(model, tmp_path / "m", max_detections=ROWS).output
    source, options = (converted, {}) if from_file else (tmp_path / "m.onnx", {"max_detections": ROWS})
    output = armconv.quantize(source, tmp_path / "int8.armnn", calibration=feeds, **options).output
    expected = with_rows({"y": run_onnxruntime(model, feeds)["y"]}, ROWS)
    np.testing.assert_array_equal(cpuref.run(output, feeds)["y"], expected["y"])


def test_constants_are_suppressed_at_once(tmp_path, quick_engine):
    constants = {"boxes": crowd(30)[None], "scores": scores(1, 2, 30), "limit": [5], "iou": [0.3]}
    nodes = [node("NonMaxSuppression", "boxes scores limit iou", "kept"), node("Gather", "x kept")]
    feeds = {"x": scores(30)}
    model = make_model(nodes, feeds, constants)
    assert_files_agree(
        quick_engine, {convert_onnx(model, tmp_path / "m").output: [(feeds, run_onnxruntime(model, feeds))]}
    )


def sliced_detector(*more_nodes):
    nodes = [
        node("Sigmoid", "logits", "scores"),
        node("Relu", "raw", "boxes"),
        node("NonMaxSuppression", "boxes scores limit iou", "kept", name="suppress"),
        node("Slice", "kept zero five", "y"),
        *more_nodes,
    ]
    constants = {"limit": [2**63 - 1], "iou": [0.5], "zero": [0], "five": [5]}
    feeds = {"raw": crowd(50)[None], "logits": scores(1, 1, 50)}
    return make_model(nodes, feeds, constants, ["y", *(each.output[0] for each in more_nodes)]), feeds


@pytest.mark.parametrize(("more_nodes", "rows"), [([], 5), ([node("Shape", "kept", "shape")], 50)])
def test_suppression_stops_at_the_last_box_that_is_read(more_nodes, rows, tmp_path, cpuref):
    model, feeds = sliced_detector(*more_nodes)
    output = convert_onnx(model, tmp_path / "m", max_detections=8).output
    kinds = [layer.kind for layer in armconv.load(output) if isinstance(layer.kind, layers.DetectionPostProcess)]
    assert [kind.max_detections for kind in kinds if kind.class_count == 1] == [rows]
    expected = run_onnxruntime(model, feeds)
    assert_files_agree(cpuref, {output: [(feeds, expected | with_rows({"y": expected["y"]}, 8))]})


@pytest.mark.parametrize(("iou", "passes"), [(0.5, True), (0.45, False)])
def test_verify_tells_another_overlap_threshold_from_rounding(iou, passes, tmp_path):
    feeds = {"x0": crowd(5000)[None], "x1": scores(1, 1, 5000)}
    (output,) = case(tmp_path / "file", [tuple(feeds.values())], iou=iou)
    source, _ = single("NonMaxSuppression", *feeds.values(), [ROWS], [0.5], live=2)
    (tmp_path / "source.onnx").write_bytes(source.SerializeToString())
    assert armconv.verify(tmp_path / "source.onnx", output, inputs=feeds).passed == passes


def test_verify_is_inconclusive_where_rounding_puts_many_overlaps_above_the_threshold(tmp_path):
    feeds = {"x0": grid(400)[None] * np.float32(0.0137), "x1": np.ones((1, 1, 400), np.float32)}
    (output,) = case(tmp_path / "m", [tuple(feeds.values())])
    assert armconv.verify(tmp_path / "m.onnx", output, inputs=feeds).exit_status == 4


def test_the_summary_says_to_list_cpuref_last(tmp_path):
    notes = convert_onnx(sliced_detector()[0], tmp_path / "m", max_detections=8).notes
    assert [note for note in notes if "CpuRef" in note] == [
        "CpuAcc and GpuAcc do not run this file's DetectionPostProcess: list CpuRef last."
    ]


@pytest.mark.parametrize("options", [{"backend": "CpuAcc", "max_detections": 8}, {"backend": "GpuAcc"}], ids=str)
def test_a_refusal_offers_a_cut_that_converts(options, tmp_path):
    model, _ = sliced_detector()
    with pytest.raises(armconv.ConversionError) as caught:
        convert_onnx(model, tmp_path / "m", **options)
    assert [blocker.node for blocker in caught.value.blockers] == ["suppress"]
    assert ("list CpuRef last" if "max_detections" in options else "--max-detections K") in caught.value.way_out
    cut = caught.value.way_out.partition("pass: ")[2].split()[1::2]
    report = convert_onnx(model, tmp_path / "m", output_names=cut, **options)
    assert sorted(output.name for output in report.outputs) == ["boxes", "scores"]


def test_a_computed_overlap_threshold_is_refused():
    model, _ = single("NonMaxSuppression", crowd(3)[None], scores(1, 1, 3), [3], [0.5], live=4)
    assert "depends on the model's input" in refusal(model, max_detections=3)
