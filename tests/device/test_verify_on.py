"""verify, convert, run and batch with --on, on the emulator."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest

import armconv
from armconv import layers
from armconv.accuracy.verification import frameworks
from armconv.armnn.device.runner import Runner
from armconv.ir.lowering import logic
from tests.cli.small_models import invoke, invoke_json
from tests.device import models
from tests.onnx.models import floats, node, run_onnxruntime
from tests.support.comparing import assert_all_close
from tests.support.networks import build, kinds_in, write_as_is
from tests.verification.sources import converted, save_onnx, two_heads

pytestmark = pytest.mark.usefixtures("gpuacc")
EMULATOR = ("--on", "emulator")


@pytest.mark.parametrize("backends", ["CpuRef", "cpuacc, cpuref", "GpuAcc,CpuRef"])
def test_a_right_file_passes_and_the_summary_says_where(backends, tmp_path):
    source = two_heads(tmp_path)
    report = invoke_json("verify", source, converted(source), *EMULATOR, "--backends", backends)
    listed = backends.replace("cpuacc, cpuref", "CpuAcc,CpuRef")
    assert report["summary"].endswith(f"so do its outputs on {listed} of Arm NN 23.08 on the emulator")
    assert [result["passed"] for result in report["device_results"]] == [True, True]


def test_all_samples_go_through_one_load(tmp_path, monkeypatch):
    calls = []
    for name in ("load", "infer"):
        method = getattr(Runner, name)
        monkeypatch.setattr(Runner, name, lambda *given, name=name, method=method: calls.append(name) or method(*given))
    source = two_heads(tmp_path)
    assert armconv.verify(source, converted(source), on="emulator", backends=["CpuRef"], samples=4).passed
    assert calls == ["load"] + ["infer"] * 4


def test_a_fault_of_shared_memory_is_narrowed_down_and_saved(tmp_path):
    source, file = models.concat_fault(tmp_path)
    invoke_json("verify", source, file, *EMULATOR, "--backends", "CpuRef")
    report = invoke_json("verify", source, file, *EMULATOR, "--save-case", tmp_path / "case", status=1)
    narrowing = report["device"]["narrowing"]
    assert report["first_divergence"]["operator"] == "Concat"
    assert [layer["operator"] for layer in narrowing["layers"]] == ["Tanh", "Sigmoid", "Concat"]
    assert narrowing["is_hidden_by_exposing"]
    assert narrowing["has_random_weights"]
    assert "write straight into its output" in report["device"]["known_problems"][0]

    smallest = narrowing["saved_file"]
    assert len(armconv.load(smallest)) < len(armconv.load(file))
    assert not armconv.verify(smallest, smallest, on="emulator", inputs=narrowing["saved_inputs"]).passed
    # The folder still serves as the case of the whole model.
    assert armconv.verify(source, file, inputs=tmp_path / "case").passed


def test_a_crash_is_a_finding_with_its_layer(tmp_path):
    file = models.crashing(tmp_path)
    flags = [*EMULATOR, "--backends", "CpuRef", "--save-case", tmp_path / "case", "--junit", tmp_path / "out.xml"]
    report = invoke_json("verify", file, file, *flags, status=1)
    assert "crashed with SIGABRT while running" in report["device"]["failure"]
    assert "SIGABRT" in (tmp_path / "out.xml").read_text()
    smallest = armconv.load(tmp_path / "case/smallest.armnn")
    assert kinds_in(smallest) == {"ElementwiseBinary": 1}
    (exponents,) = [layer.output.constant for layer in smallest if layer.is_constant]
    assert np.float32(models.SECRET) not in exponents
    assert "SIGABRT" in invoke_json("run", file, *EMULATOR, "--backends", "CpuRef", status=1)["error"]["message"]


def test_a_refusal_is_a_finding_with_arm_nns_reason(tmp_path):
    file = write_as_is(
        build(lambda x: (x + 1).apply(layers.ElementwiseUnary(layers.UnaryOperation.Ceil)) * x, (4,)),
        tmp_path / "a.armnn",
    )
    report = invoke_json("verify", file, file, *EMULATOR, "--backends", "CpuAcc", status=1)
    assert "ElementwiseUnary is not supported" in report["device"]["failure"]
    assert [layer["kind"] for layer in report["device"]["narrowing"]["layers"]] == ["ElementwiseUnary"]


def test_a_hang_is_a_finding(tmp_path):
    file = models.slow(tmp_path)
    flags = ["--backends", "CpuRef", "--device-timeout", 1, "--samples", 1]
    assert "hung while running" in invoke_json("verify", file, file, *EMULATOR, *flags, status=1)["summary"]


def test_convert_writes_nothing_that_the_device_fails_on(old_cpuref, tmp_path):
    source = save_onnx(tmp_path, [node("Tile", "x times")], {"x": floats(4)}, {"times": np.array([2])})
    flags = ["-o", tmp_path / "out.armnn", "--backend", "CpuRef"]
    message = invoke_json("convert", source, *flags, "--on", "emulator:20.08", status=2)["error"]["message"]
    assert "Convert with --target 20.08, or pass --on emulator:23.08" in message
    assert not (tmp_path / "out.armnn").exists()
    assert invoke_json("convert", source, *flags, *EMULATOR)["verification"]["device"]["load_options"]["backends"] == [
        "CpuRef"
    ]


def test_the_target_chooses_the_emulators_release(old_cpuacc, tmp_path):
    report = armconv.convert(two_heads(tmp_path), target="20.08", verify=True, on="emulator")
    assert report.verification.device.title == "CpuAcc,CpuRef of Arm NN 20.08 on the emulator"
    with pytest.raises(armconv.UsageError, match=r"--fast-math needs Arm NN 20\.11"):
        armconv.run(report.output, on="emulator:20.08", fast_math=True)


def test_fp16_turbo_reaches_arm_nn_and_is_judged_as_float16(tmp_path):
    source = two_heads(tmp_path)
    report = armconv.verify(source, converted(source), on="emulator", backends="CpuRef", fp16_turbo=True)
    assert report.passed
    assert min(result.metrics.max_rel_error for result in report.device_results) > 1e-5
    assert [results[0].limit for results in (report.results, report.device_results)] == [
        "0.10% of the peak",
        "2% of the peak",
    ]


def test_without_the_framework_the_device_is_compared_with_the_parsed_graph(tmp_path, monkeypatch):
    source = two_heads(tmp_path)
    file = converted(source)
    monkeypatch.delitem(sys.modules, f"{frameworks.__name__}.onnx_runtime", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    report = armconv.verify(source, file, on="emulator", backends="CpuRef")
    assert report.passed
    assert "reference runtime" in report.framework
    assert "pip install onnxruntime" in report.warnings[0]


def test_run_gives_the_frameworks_outputs(tmp_path):
    source, x = two_heads(tmp_path), floats(1, 3, 8, 8)
    assert_all_close(armconv.run(source, {"x": x}, on="emulator"), run_onnxruntime(onnx.load(source), {"x": x}))
    assert "on CpuAcc,CpuRef of Arm NN 23.08 on the emulator" in invoke("run", converted(source), *EMULATOR).stdout


def test_a_boolean_output_of_cpu_acc_is_a_proper_one():
    network = build(lambda x, y: logic.compare(x, layers.ComparisonOperation.Greater, y), (8,), (8,))
    x, y = floats(8), floats(8, seed=1)
    (output,) = armconv.run(
        network, dict(zip([x.name for x in network.inputs], (x, y), strict=True)), on="emulator"
    ).values()
    assert output.view(np.uint8).tolist() == (x > y).astype(int).tolist()


def test_a_batch_takes_the_device_from_its_manifest(tmp_path):
    shutil.copy(two_heads(tmp_path), tmp_path / "a.onnx")
    manifest = tmp_path / "models.toml"
    manifest.write_text('[defaults]\non = "Emulator"\n[[model]]\npath = "a.onnx"\nbackends = ["CpuAcc"]\nthreads = 1\n')
    (model,) = invoke_json("batch", manifest, "-o", tmp_path / "out", "--fast-math")["models"]
    title = "CpuAcc (--fast-math --threads 1) of Arm NN 23.08 on the emulator"
    assert model["conversion"]["verification"]["device"]["title"] == title
    assert (
        json.dumps(invoke_json("batch", manifest, "-o", tmp_path / "out", "--fast-math")["counts"])
        == '{"up to date": 1}'
    )
