import numpy as np
import pytest
from PIL import Image

import armconv
from tests.cli.small_models import invoke, invoke_json
from tests.onnx.models import floats, node
from tests.verification.sources import change_weight, save_onnx, two_heads


def test_the_summary_shows_the_bindings_and_what_was_compared(tmp_path):
    result = invoke("convert", two_heads(tmp_path), "--verify")
    assert result.exit_code == 0
    parts = ("[1, 3, 8, 8]", "right", "read back, agrees with the graph as parsed", "source run by ONNX Runtime")
    assert [part for part in parts if part not in result.stdout] == []


def test_the_same_model_gives_the_same_bytes_checked_or_not(tmp_path):
    source = two_heads(tmp_path)
    assert invoke_json("convert", source, "-o", tmp_path / "a.armnn")["check"]["tensors"] >= 7
    assert invoke_json("convert", source, "-o", tmp_path / "b.armnn", "--no-check")["check"] is None
    assert (tmp_path / "a.armnn").read_bytes() == (tmp_path / "b.armnn").read_bytes()


def test_fp16_computes_in_float16(tmp_path):
    report = invoke_json("convert", two_heads(tmp_path), "--fp16", "--verify")
    types = {info.dtype for layer in armconv.load(report["output"]) for info in layer.output_infos}
    assert armconv.DataType.Float16 in types


def test_a_fault_in_writing_leaves_the_earlier_file(tmp_path, monkeypatch):
    from armconv.compiler import compiling

    def faulty(network, *arguments, serialize=compiling.serialize):
        change_weight(network, "conv2")
        return serialize(network, *arguments)

    monkeypatch.setattr(compiling, "serialize", faulty)
    (tmp_path / "model.armnn").write_text("earlier")
    assert "first at 'conv2' (Conv)" in invoke_json("convert", two_heads(tmp_path), status=1)["error"]["message"]
    assert (tmp_path / "model.armnn").read_text() == "earlier"


def test_a_model_too_large_to_check_needs_no_check(tmp_path):
    source = save_onnx(tmp_path, [node("Relu", "x")], {"x": floats(1, 4)})
    arguments = ["convert", source, "--input-shape", "1,400000000"]
    assert "--no-check" in invoke_json(*arguments, status=3)["error"]["way_out"]
    assert invoke_json(*arguments, "--no-check")["outputs"][0]["shape"] == [1, 400_000_000]


def test_the_source_is_never_overwritten(tmp_path):
    source = two_heads(tmp_path)
    assert "overwrite" in invoke_json("convert", source, "-o", source, status=2)["error"]["message"]


def test_the_summary_names_the_backend_that_a_file_is_for(tmp_path):
    source = two_heads(tmp_path)
    result = invoke("convert", source, "-o", tmp_path / "m.armnn", "--backend", "GpuAcc")
    assert "for GpuAcc of Arm NN 23.08" in result.stdout


def test_the_check_and_verify_use_the_pictures_that_are_given(tmp_path):
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"photos/{index}.png")
    flags = ["--input", tmp_path / "photos", "--samples", 2, "--mean", 127, "--std", 64, "--verify"]
    report = invoke_json("convert", two_heads(tmp_path), *flags)
    assert "on 2 samples from" in report["check"]["compared"]
    assert report["check"]["structured_samples"]
    assert report["verification"]["samples"].startswith("2 samples from")


def test_the_check_finds_a_fault_that_only_a_later_sample_shows(tmp_path, monkeypatch):
    from armconv.compiler import compiling

    def clipped(network, *arguments, serialize=compiling.serialize):
        (relu,) = [layer for layer in network if isinstance(layer.kind, armconv.layers.Activation)]
        relu.kind = armconv.layers.Activation(armconv.layers.ActivationFunction.BoundedReLu, 1e20, 0)
        return serialize(network, *arguments)

    monkeypatch.setattr(compiling, "serialize", clipped)
    source = save_onnx(tmp_path, [node("Relu", "x")], {"x": floats(1, 4)})
    samples = np.float32([[1, 2, 3, 4], [1, 2, 3, 1e25]])
    assert armconv.convert(source, inputs=samples, samples=1).check
    with pytest.raises(armconv.MismatchError):
        armconv.convert(source, inputs=samples)


def test_a_sample_must_keep_the_promise_of_a_range(tmp_path):
    source = save_onnx(tmp_path, [node("Relu", "x")], {"x": floats(1, 4)})
    samples = np.float32([[0, 0.1, 0.1, 0], [0, 0, 0, 7]])
    assert armconv.convert(source, inputs=samples[:1], input_ranges={"x": (0, 0.1)}).check
    with pytest.raises(armconv.UsageError, match="sample '1', 'x' goes from 0 to 7"):
        armconv.convert(source, inputs=samples, input_ranges={"x": (0, 0.1)})
