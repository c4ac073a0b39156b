"""--input-range."""

import numpy as np
import pytest
from onnx import TensorProto

import armconv
from armconv.base.errors import UsageError
from armconv.frontend.samples import SampleOptions, load_samples
from armconv.ir.lowering.value_ranges import value_range
from tests.cli.small_models import invoke, invoke_json
from tests.interface.models import node, write


@pytest.fixture
def model(tmp_path):
    nodes = [node("Relu", ["x"], ["y"]), node("Neg", ["n"], ["m"])]
    return write(tmp_path / "model.onnx", nodes, {"x": [2, 60], "n": (TensorProto.INT32, [60])}, outputs=["y", "m"])


def test_the_summary_and_the_file_have_the_promise(model):
    flags = ["--rename", "x=boxes", "--input-range", "boxes=100,1920", "--input-range", "19.5,50"]
    assert "'boxes' must lie from 100 to 1920, as --input-range promised" in invoke("convert", model, *flags).stdout
    report = invoke_json("inspect", model.with_suffix(".armnn"))
    assert [each["range"] for each in report["inputs"]] == [
        {"low": 100, "high": 1920, "origin": "stated"},
        {"low": 20, "high": 50, "origin": "stated"},
    ]


def test_proofs_and_samples_follow_the_recorded_range(model):
    network = armconv.load(armconv.convert(model, input_ranges={"x": (100, 1920)}, verify=True).output)
    result = value_range(network.outputs[0].inputs[0].source)
    assert (result.low, result.high, result.may_be_nan) == (100, 1920, False)
    for ranges in ({}, {"x": (-16, 16)}, {"": (0, 5000)}):
        x = load_samples(network, SampleOptions(input_ranges=ranges))[0]["x"]
        assert 100 <= x.min() < 300 < 1700 < x.max() <= 1920


def test_check_quantize_and_batch_take_it(model, tmp_path):
    assert invoke_json("check", model, "--backend", "CpuAcc", "--input-range", "x=0,1")["supported"]
    samples = {"x": np.ones((2, 60), np.float32), "n": np.ones(60, np.int32)}
    quantized = armconv.quantize(model, tmp_path / "8.armnn", calibration=samples, input_ranges={"x": (0, 2)})
    assert quantized.inputs[0].range.high == 2
    manifest = tmp_path / "models.toml"
    manifest.write_text('[[model]]\npath = "model.onnx"\ninput_ranges = { x = [0, 3] }\n')
    (converted,) = armconv.batch(manifest, tmp_path / "out").models
    assert converted.conversion["inputs"][0]["range"]["high"] == 3


@pytest.mark.parametrize(
    ("ranges", "message"),
    [({"z": (0, 1)}, "no input 'z'"), ({"x": (1, 0)}, "the lower first"), ({"n": (0.2, 0.8)}, "has no values")],
)
def test_a_wrong_range_is_bad_usage(model, ranges, message):
    with pytest.raises(UsageError, match=message):
        armconv.convert(model, input_ranges=ranges)


def test_a_converted_file_cannot_be_given_a_wider_range(model, tmp_path):
    narrow = armconv.convert(model, input_ranges={"x": (0, 1)}).output
    with pytest.raises(UsageError, match="only right for 'x' from 0 to 1"):
        armconv.convert(narrow, tmp_path / "wide.armnn", input_ranges={"x": (0, 2)})
    with pytest.raises(UsageError, match="only right for 'x' from 0 to 1"):
        armconv.verify(model, narrow, input_ranges={"x": (0, 2)})
