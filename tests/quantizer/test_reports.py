"""Outputs with parts of unlike range, and the figures of the report."""

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv import DataType, layers
from armconv.accuracy import quality
from armconv.compiler.quantizer import losses
from tests.project import stand_ins
from tests.quantizer.models import make, mobile_net

HEADS = {
    "concat": "p = Sigmoid(box) pixels = Mul(p, size) joined = Concat<axis=1>(pixels, scores)",
    "channels": "p = Sigmoid(box) both = Concat<axis=1>(p, scores) joined = Mul(both, sizes)",
}


def detector(folder, head="concat", ends="(float[1,12,64] y)", tail="y = Reshape(joined, shape)"):
    """Four coordinates up to 640 and eight scores, for each of 64 places."""
    text = f"""(float[1,3,8,8] x) => {ends} {{
        c = Conv<pads=[1,1,1,1]>(x, w1) r = Relu(c) box = Conv(r, w2) logits = Conv(r, w3, b3) scores = Sigmoid(logits)
        {HEADS[head]} {tail}
    }}"""
    constants = {"size": 640.0, "sizes": np.array([640.0] * 4 + [1] * 8)[:, None, None], "shape": [1, 12, 64]}
    weights = {"w1": (16, 3, 3, 3), "w2": (4, 16, 1, 1), "w3": (8, 16, 1, 1), "b3": np.full(8, -1.5)}
    return make(folder, text, **weights, **constants, split=[4, 8])


def decibels(expected, actual):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(expected - actual))


@pytest.mark.parametrize("head", HEADS)
def test_scores_never_share_a_scale_with_coordinates(tmp_path, cpuacc, head):
    model = detector(tmp_path, head)
    report = model.quantize(quantized_io=True, task="detection")
    assert [binding.type for binding in report.inputs + report.outputs] == ["QAsymmS8", "Float32"]
    assert any("'y' stays float" in note for note in report.notes)
    (quality,) = report.quality
    assert [part.size for part in quality.parts] == [4 * 64, 8 * 64]
    assert quality.snr_db == min(part.snr_db for part in quality.parts)
    assert 0.9 * quality.detections.float_model < quality.detections.matched
    x = model.samples(1, seed=1)["x"][0]
    (expected,) = onnxruntime.InferenceSession(model.path).run(None, {"x": x})
    stored = np.clip(np.rint(x / report.inputs[0].scale) + report.inputs[0].offset, -128, 127)
    assert decibels(expected[:, 4:], cpuacc.run(report.output, {"x": stored})["y"][:, 4:]) > 30
    assert armconv.verify(model.path, report.output, input_ranges={"x": (-1, 1)}).passed


def test_nor_do_they_where_the_model_splits_them_again(tmp_path, quick_engine):
    ends = "(float[1,4,8,8] boxes, float[1,8,8,8] classes)"
    model = detector(tmp_path, ends=ends, tail="boxes, classes = Split<axis=1>(joined, split)")
    report = model.quantize(quantized_io=True)
    assert [binding.type for binding in report.outputs] == ["QAsymmS8"] * 2
    assert model.snr(quick_engine, report) > 30


@pytest.mark.parametrize("head", HEADS)
def test_verify_fails_a_file_that_loses_the_scores(tmp_path, head):
    model = detector(tmp_path, head)
    network = armconv.load(model.quantize().output)
    result = network.outputs[0].inputs[0].source
    coarse = result.info.with_type(DataType.QAsymmU8, armconv.Quantization(640 / 255))
    network.insert_after(result, layers.Quantize(), info=coarse)
    armconv.save(network, tmp_path / "coarse.armnn")
    report = armconv.verify(model.path, tmp_path / "coarse.armnn")
    assert report.results[0].metrics.snr_db > 30
    assert not report.passed
    assert "among its values up to 1," in report.results[0].remark


def test_probabilities_are_one_part_however_small_some_are(tmp_path):
    text = "(float[1,3,8,8] x) => (float[1,3,8,8] y) { c = Conv(x, w, b) y = Softmax<axis=1>(c) }"
    report = make(tmp_path, text, w=(3, 3, 1, 1), b=[0.0, -4, -9]).quantize(quantized_output=True)
    assert (report.outputs[0].type, report.quality[0].parts) == ("QAsymmS8", [])


def test_the_figures_come_from_samples_that_calibration_did_not_see(tmp_path):
    model = make(tmp_path, "(float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=(16, 16))
    usual = model.samples(18)["x"]
    ratios = []
    for position in range(len(usual)):
        samples = usual.copy()
        samples[position] *= 50
        report = model.quantize(calibration=samples, method="minmax")
        ratios.append(report.quality[0].snr_db)
    assert (report.sample_count, report.held_out_count) == (18, 3)
    # The large sample is clipped only where it is held out.
    assert sum(ratio < 1 for ratio in ratios) == 3


def test_the_losses_add_up_to_no_more_than_the_files(tmp_path):
    report = mobile_net(tmp_path).quantize(min_snr=0, task="classification")
    noise = sum(10 ** (-loss.snr_db / 10) for loss in report.worst_layers)
    assert len(report.worst_layers) == 5
    assert -10 * np.log10(noise) == pytest.approx(report.quality[0].snr_db, abs=0.01)
    assert report.quality[0].top1 is not None


def test_the_offset_that_logits_share_is_no_signal(tmp_path):
    text = "(int32[1,4] ids) => (float[1,4,5000] y) { h = Gather(table, ids) p = MatMul(h, w) y = Add(p, offset) }"
    ids = np.arange(32, dtype=np.int32).reshape(8, 1, 4)
    ratios = []
    for offset in (0.0, -100.0):
        model = make(tmp_path, text, table=(5000, 32), w=(32, 5000), offset=offset)
        (quality,) = model.quantize(scheme="int8-weights", calibration=ids).quality
        assert quality.top1 > 0.8
        ratios.append(quality.snr_db)
    assert ratios[1] == pytest.approx(ratios[0], abs=1)


def test_padding_tokens_do_not_count(tmp_path):
    text = """(float[1,6,16] x, float[1,6] attention_mask) => (float[1,6,64] y) {
        h = MatMul(x, w) mask = Unsqueeze(attention_mask, axis) y = Add(h, mask)
    }"""
    model = make(tmp_path, text, w=(16, 64), axis=[2])
    x = model.samples()["x"]
    x[:, :, 4:] *= 100
    calibration = {"x": x, "attention_mask": np.array([[1, 1, 1, 1, 0, 0]], "f")}
    ranges = {"x": (-1, 1), "h": (-2, 2), "y": (-2, 3)}
    (quality,) = model.quantize(calibration=calibration, ranges=ranges, task="embedding").quality
    assert quality.snr_db > 30
    assert 0.999 < quality.embedding_cosine < 1


def test_without_a_backend_the_cost_is_that_on_cpuacc(tmp_path):
    model = detector(tmp_path)
    for_any = model.quantize()
    for_cpu = model.quantize(backend="CpuAcc")
    assert for_any.float_device_cost == pytest.approx(for_cpu.float_device_cost, rel=0.25)


def test_a_detector_is_judged_before_its_suppression(tmp_path):
    stand_ins.detector(tmp_path / "a.onnx")
    # Every cell scores almost the same, so rounding reorders the boxes.
    pictures = np.random.default_rng(0).uniform(0.5, 0.6, (2, 1, 3, 288, 384)).astype(np.float32)
    report = armconv.quantize(tmp_path / "a.onnx", tmp_path / "a.armnn", calibration=pictures, min_snr=30)
    detections, scores = report.quality
    assert (detections.name, scores.name) == ("output0", "scores (before suppression)")
    assert detections.snr_db < 10 < 30 < scores.snr_db
    assert not report.warnings
    assert not any(loss.kept_float for loss in report.worst_layers)
    assert [layer.name for layer in armconv.load(tmp_path / "a.armnn").outputs] == ["output0"]


@pytest.mark.parametrize("most_trials", [100, 2])
def test_trials_that_start_from_float_values_measure_what_whole_runs_do(tmp_path, monkeypatch, most_trials):
    pairs = []

    def both_ways(network, cases, parts, known):
        assert len(known) == len(cases) > 1 and all(known)
        pairs.append([quality.measure_outputs(network, cases, parts, given) for given in (known, ())])
        return pairs[-1][0]

    monkeypatch.setattr(losses, "measure_outputs", both_ways)
    monkeypatch.setattr(losses, "_MAX_TRIALS", most_trials)
    detector(tmp_path).quantize()
    assert len(pairs) >= 2
    assert all(resumed == whole for resumed, whole in pairs)


def test_an_int16_file_is_reported_for_the_only_backend_that_runs_it(tmp_path):
    report = mobile_net(tmp_path).quantize(scheme="int16")
    assert (report.backend, report.device_cost, report.float_device_cost) == ("CpuRef", None, None)
