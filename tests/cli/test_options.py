"""An option is declared once, and one that would have no effect, or contradicts itself, is bad usage."""

import inspect
import pydoc
from pathlib import Path

import numpy as np
import pytest

import armconv
from tests.cli.small_models import invoke_json, write_onnx


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    armconv.convert(write_onnx(Path("m.onnx"), shape=("n", 4)), check=False)
    np.save("x.npy", np.ones((1, 4), np.float32))


def message_of(command):
    return invoke_json(*command.split(), status=2)["error"]["message"]


@pytest.mark.parametrize(
    "command",
    [
        "convert m.onnx --dim n=1 --dim n=8",
        "convert m.onnx --target 22.05 --target 23.08",
        "convert m.onnx --input-shape 1,4 --input-shape 2,4",
        "convert m.onnx -o a.armnn -o b.armnn",
        "quantize m.onnx -o q.armnn --scheme int8 --scheme uint8",
        "run m.armnn --seed 1 --seed 2",
        "batch m.onnx -o out -j 1 --jobs 2",
        "device info --on local --on emulator",
    ],
)
def test_a_flag_with_two_values(command):
    assert "is given twice" in message_of(command)


def test_a_switch_that_is_both_on_and_off():
    assert message_of("convert m.onnx --check --no-check") == "--check and --no-check contradict each other"


def test_a_flag_may_repeat_its_value():
    flags = ["--dim", "n=2", "--dim", "n=2", "--backend", "cpuacc", "--backend", "CpuAcc"]
    assert invoke_json("convert", "m.onnx", *flags)["inputs"][0]["shape"] == [2, 4]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("quantize m.onnx -o q.armnn --fixed-ranges", "--samples 16"),
        ("quantize m.onnx -o q.armnn --fixed-ranges", "--mean 127"),
        ("quantize m.onnx -o q.armnn --fixed-ranges", "--method minmax"),
        ("quantize m.onnx -o q.armnn --calibration x.npy", "--seed 1"),
        ("quantize m.onnx -o q.armnn --scheme int8-weights", "--quantized-io"),
        ("convert m.onnx --no-check", "--input x.npy"),
        ("convert m.onnx --no-check", "--samples 2"),
        ("convert m.onnx", "--min-snr 40"),
        ("convert m.onnx", "--keep-float product"),
        ("convert m.onnx", "--task embedding"),
        ("convert m.onnx --input x.npy", "--seed 1"),
        ("convert m.onnx --input x.npy", "--mean 127"),
        ("run m.armnn", "--bgr"),
        ("run m.armnn --on emulator --backends GpuAcc", "--threads 2"),
        ("run m.armnn --on emulator --backends CpuRef", "--fast-math"),
        ("verify m.onnx m.armnn --input x.npy", "--std 2"),
        ("inspect m.armnn", "--backend GpuAcc"),
        ("check m.armnn --backend CpuAcc", "--fp16"),
        ("profile m.armnn", "--no-optimize"),
        ("profile m.armnn", "--optimize-for memory"),
        ("convert m.onnx --no-optimize", "--optimize-for memory"),
        ("convert m.onnx --backend CpuRef", "--optimize-for memory"),
        ("quantize m.onnx -o q.armnn --scheme int8-weights --target 20.08", "--optimize-for memory"),
        ("starter m.armnn -o app", "--samples 2"),
    ],
)
def test_a_flag_without_effect(command, flag):
    assert message_of(f"{command} {flag}").startswith(f"{flag.split()[0]} would have no effect")


@pytest.mark.parametrize("command", ["inspect", "profile", "check"])
def test_a_source_is_taken_as_convert_would_write_it(command):
    flags = ["--fp16", "--backend", "CpuAcc", "--cpu", "armv8.2", "--input-range", "-1,1"]
    written = invoke_json("inspect", invoke_json("convert", "m.onnx", *flags)["output"])
    assert "Cast" in written["operators"]
    report = invoke_json(command, "m.onnx", *flags)
    assert {layer.get("type") or layer["kind"] for layer in report["layers"]} >= {"Cast", "FullyConnected"}


def test_python_checks_a_value_as_the_command_does():
    with pytest.raises(armconv.UsageError, match=r"--dim is .* but takes names and sizes"):
        armconv.convert("m.onnx", dims={"n": -1})
    with pytest.raises(TypeError, match="dimms"):
        armconv.convert("m.onnx", dimms={"n": 1})


def test_help_shows_the_keywords_with_their_defaults():
    shown = pydoc.render_doc(armconv.convert, renderer=pydoc.plaintext)
    assert "convert(source, output=None, *, " in shown
    assert "target='23.08'" in shown
    assert inspect.signature(armconv.save).parameters["optimize"].default is False
