import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import armconv
from armconv.cli import main
from tests.quantizer.models import mobile_net


@pytest.fixture
def quantize(tmp_path):
    """Runs the command on a float .armnn file, beside a folder of samples."""
    model = mobile_net(tmp_path)
    armconv.convert(model.path, tmp_path / "float.armnn")
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(model.samples(4)["x"]):
        np.save(tmp_path / "samples" / f"{number}.npy", sample)

    def invoke(*arguments, output="out.armnn"):
        command = ["quantize", tmp_path / "float.armnn", "-o", tmp_path / output, *arguments]
        return CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)

    return invoke


def test_the_summary_has_the_size_the_ratio_and_the_worst_layers(tmp_path, quantize):
    result = quantize("--calibration", tmp_path / "samples", "--scheme", "UINT8", "--keep-float", "y")
    assert result.exit_code == 0
    for part in ("uint8", "% of the source", "on the 4 calibration samples", " dB", "lose most", "--keep-float names"):
        assert part in result.stdout


def test_the_summary_has_the_cost_and_names_the_held_out_samples(tmp_path, quantize):
    np.save(tmp_path / "many.npy", mobile_net(tmp_path).samples(18)["x"])
    result = quantize("--calibration", tmp_path / "many.npy", "--quantized-input", "--task", "classification")
    for part in ("of the float file's", "on 3 samples that were held out of calibration", "top-1 agreement"):
        assert part in result.stdout
    assert "(many.npy[" in result.stdout
    flags = shlex.split(result.stdout.splitlines()[-1])
    assert flags[0] == "--keep-float"
    assert "--keep-float names them" in quantize("--calibration", tmp_path / "many.npy", *flags).stdout


def test_a_long_redirected_run_prints_a_line_for_each_stage(tmp_path, quantize, monkeypatch):
    monkeypatch.setattr("armconv.cli.text._QUIET_SECONDS", 0)
    result = quantize("--calibration", tmp_path / "samples", "--json")
    stages = [line.partition("] ")[2] for line in result.stderr.splitlines()]
    assert stages.count("calibrating") == stages.count("measuring") == 1
    assert json.loads(result.stdout)["ok"]


def test_weights_only_needs_no_samples(quantize):
    report = json.loads(quantize("--scheme", "int8-weights", "--json").stdout)
    assert (report["scheme"], report["quality"]) == ("int8-weights", [])


def test_json(tmp_path, quantize):
    report = json.loads(quantize("--calibration", tmp_path / "samples", "--quantized-io", "--json").stdout)
    assert report["size_bytes"] == (tmp_path / "out.armnn").stat().st_size
    assert report["inputs"][0]["type"] == "QAsymmS8"
    assert report["quality"][0]["snr_db"] > 30


def test_without_samples_it_refuses_or_warns(tmp_path, quantize):
    refused = quantize()
    assert (refused.exit_code, (tmp_path / "out.armnn").exists()) == (2, False)
    assert "--calibration" in refused.stderr
    warned = quantize("--fixed-ranges")
    assert warned.exit_code == 0
    assert "Warning" in warned.stderr


def test_a_ranges_file_as_notepad_saves_it(tmp_path, quantize):
    (tmp_path / "ranges.json").write_bytes(b'\xef\xbb\xbf{\r\n"x": [0, 255]\r\n}\r\n')
    result = quantize("--ranges", tmp_path / "ranges.json", "--fixed-ranges", "--quantized-io", "--json")
    assert json.loads(result.stdout)["inputs"][0]["scale"] == 1


@pytest.mark.parametrize("content", ["x: 0, 255", "[0, 255]", '{"x": 3}', '{"x": [0, 1e999]}', "[" * 100_000])
def test_a_bad_ranges_file_is_bad_usage(tmp_path, quantize, content):
    (tmp_path / "ranges.json").write_text(content)
    result = quantize("--ranges", tmp_path / "ranges.json")
    assert result.exit_code == 2
    assert "--ranges" in result.stderr


@pytest.mark.parametrize("output", ["float.armnn", "samples/0.npy"])
def test_it_overwrites_nothing_that_it_reads(tmp_path, quantize, output):
    result = quantize("--calibration", tmp_path / "samples" / "0.npy", output=output)
    assert result.exit_code == 2
    assert "overwrite" in result.stderr
