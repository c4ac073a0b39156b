"""Models that a program holds, and what is said of those that cannot be read."""

import importlib.util
import zipfile

import numpy as np
import onnx
import pytest

import armconv

MODEL = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> m (float[2] x) => (float[2] y) { y = Neg(x) }')


@pytest.mark.parametrize("model", [MODEL, MODEL.SerializeToString()], ids=["proto", "bytes"])
def test_onnx_in_memory_converts_and_verifies(model, tmp_path, cpuref):
    report = armconv.convert(model, tmp_path / "m.armnn", verify=True)
    assert report.verification.passed
    assert cpuref.run(report.output, {"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]
    assert armconv.verify(model, (tmp_path / "m.armnn").read_bytes()).passed


def test_a_model_in_memory_needs_an_output():
    with pytest.raises(armconv.UsageError, match=r"in memory.*pass an output"):
        armconv.convert(MODEL)


@pytest.mark.parametrize("model", [3, None, ["m.onnx"]])
def test_any_other_object_is_bad_usage(model):
    with pytest.raises(armconv.UsageError, match="takes a path"):
        armconv.load(model)


@pytest.mark.parametrize("address", ["hf://", "hf://name", "hf://a/b@", "hf://a/b/../c.onnx", "hf://a b/c"])
def test_a_bad_address_is_bad_usage(address):
    with pytest.raises(armconv.UsageError, match="Write hf://OWNER/NAME"):
        armconv.load(address)


@pytest.mark.parametrize(
    ("member", "missing", "extra"),
    [("m/archive_format", "torch", "torch"), ("model.weights.h5", "tensorflow", "tensorflow")],
)
def test_a_missing_framework_is_named(tmp_path, monkeypatch, member, missing, extra):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr(member, "")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == missing else True)
    with pytest.raises(armconv.UsageError, match=rf"needs {missing}\. Run: pip install {missing}.*\[{extra}\]"):
        armconv.convert(tmp_path / "m")


def test_a_cut_archive_is_called_damaged(tmp_path):
    (tmp_path / "m.pt2").write_bytes(b"PK\x03\x04" + bytes(100))
    with pytest.raises(armconv.ConversionError, match="damaged or cut short"):
        armconv.convert(tmp_path / "m.pt2")
