"""No command lets an output overwrite a file that it reads, or another of its outputs."""

import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import armconv
from armconv.cli import armnn_quantizer
from tests.cli.small_models import invoke_json, write_onnx


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    armconv.convert(write_onnx(Path("m.onnx"), external=True))
    Path("samples").mkdir()
    for name, size in (("in.npy", 4), ("samples/0.npy", 4), ("samples/1.npy", 4), ("returned.npy", 3)):
        np.save(name, np.ones((1, size), np.float32))
    Path("samples/input_0.txt").write_text("1 2 3 4")
    Path("table.csv").write_text("0,0,samples/input_0.txt")
    Path("list.toml").write_text("")
    Path("link.npy").symlink_to("in.npy")
    os.link("in.npy", "hard")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.parts[0] != "batch"}


@pytest.mark.parametrize(
    "command",
    [
        "convert m.onnx -o m.onnx.data",
        "convert m.onnx --input samples -o samples/1.npy",
        "convert m.onnx --input in.npy --no-check --fp16 -o hard",
        "convert m.onnx --input in.npy --verify -o link.npy",
        "batch m.onnx -o batch --input samples --junit samples/1.npy",
        "inspect m.onnx --dot m.onnx.data",
        "verify m.onnx m.armnn --input in.npy --report in.npy",
        "verify m.onnx m.armnn --input link.npy --junit in.npy",
        "verify m.onnx m.armnn --input in.npy --junit hard",
        "verify m.onnx m.armnn --input samples --report samples/1.npy",
        "verify m.onnx m.armnn --input samples --samples 1 --report samples/1.npy",
        "verify m.onnx m.armnn --input in.npy --actual returned.npy --junit returned.npy",
        "verify m.onnx m.armnn --input samples/input_0.txt --save-case samples",
        "verify m.onnx m.armnn --report m.armnn",
        "run m.armnn --input samples --save samples/0.npy",
        "profile m.armnn --input in.npy --trace in.npy",
        "quantize m.onnx --calibration samples -o samples/0.npy",
        "batch m.onnx -o batch --manifest list.toml --junit list.toml",
        "batch m.onnx -o batch --report m.onnx.data",
    ],
)
def test_an_input_is_never_overwritten(command):
    before = contents()
    assert "would overwrite" in invoke_json(*command.split(), status=2)["error"]["message"]
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify m.onnx m.armnn --report out --junit samples/../out", "written twice"),
        ("verify m.onnx m.armnn --save-case case --report case/case.json", "written twice"),
        ("verify m.onnx m.armnn --save-case case --report case", "folder of another output"),
        ("batch m.onnx -o out --report x --junit x", "written twice"),
        ("batch m.onnx -o out --report out/m.armnn", "written twice"),
        ("batch m.onnx -o out --report out/.armconv-batch.jsonl", "written twice"),
        ("batch m.onnx -o out --report out", "folder of another output"),
    ],
)
def test_two_outputs_never_share_a_path(command, message):
    before = contents()
    assert message in invoke_json(*command.split(), status=2)["error"]["message"]
    assert contents() == before


def test_the_old_quantizer_keeps_the_files_of_its_table():
    before = contents()
    arguments = ["-f", "m.armnn", "-c", "table.csv", "-d", "samples", "-o", "input_0.txt"]
    assert "would overwrite" in CliRunner().invoke(armnn_quantizer.main, arguments).stderr
    assert contents() == before


def test_an_earlier_result_beside_the_samples_is_replaced():
    Path("samples/report.html").write_text("earlier")
    assert invoke_json("verify", "m.onnx", "m.armnn", "--input", "samples", "--report", "samples/report.html")["ok"]
    assert "Verified" in Path("samples/report.html").read_text()
