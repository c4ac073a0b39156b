"""Random inputs that leave every output constant are replaced, or else the file is not called verified."""

import json

import numpy as np
import pytest

import armconv
from armconv.frontend.samples import SampleOptions, load_samples
from tests.cli.small_models import invoke
from tests.onnx.models import floats, integers, node
from tests.support.networks import build
from tests.verification.sources import converted, save_onnx


def above(folder, threshold, outputs=("y",)):
    """y is zero until x exceeds the threshold."""
    nodes = [node("Sub", "x threshold", "shifted"), node("Relu", "shifted")]
    return save_onnx(folder, nodes, {"x": floats(1, 9)}, {"threshold": threshold}, list(outputs))


def test_token_ids_that_also_feed_an_arg_max_cover_their_table(tmp_path):
    nodes = [
        node("Gather", "table ids", "rows"),
        node("ArgMax", "ids", "last", keepdims=0),
        node("Gather", "rows last"),
    ]
    source = save_onnx(tmp_path, nodes, {"ids": integers(2000)}, {"table": floats(50, 4)})
    report = armconv.convert(source, verify=True)
    ids = load_samples(armconv.load(report.output), SampleOptions())[0]["ids"]
    assert np.unique(ids).tolist() == list(range(50))


def test_an_index_that_must_be_small_leaves_the_other_integers_varied(tmp_path):
    constants = {"table": floats(50, 4), "one_row": floats(1, 4)}
    nodes = [
        node("ReduceSum", "k", "total"),
        node("Gather", "one_row total", "row"),
        node("Gather", "table ids", "rows"),
    ]
    source = save_onnx(tmp_path, [*nodes, node("Add", "row rows")], {"ids": integers(6), "k": integers(9)}, constants)
    report = armconv.verify(source, converted(source))
    assert (report.passed, report.conclusive, report.warnings) == (True, True, [])


@pytest.mark.parametrize("samples", [1, 3])
def test_another_range_is_tried(tmp_path, samples):
    source = above(tmp_path, 20.0)
    report = armconv.verify(source, converted(source), samples=samples)
    assert (report.passed, report.conclusive, report.warnings) == (True, True, [])
    assert "from 0 to 255" in report.samples


def test_the_other_range_finds_a_fault_that_the_usual_one_hides(tmp_path):
    blank = build(lambda x: x * 0, [1, 9])
    blank.inputs[0].name, blank.outputs[0].name = "x", "y"
    assert not armconv.verify(above(tmp_path, 20.0), blank).passed


@pytest.mark.parametrize(
    "options", [{"input_ranges": {"": (0, 1)}}, {"input_ranges": {"x": (0, 1)}}, {"inputs": floats(1, 9)}]
)
def test_the_users_own_inputs_stay(tmp_path, options):
    source = above(tmp_path, 20.0)
    report = armconv.verify(source, converted(source), **options)
    assert (report.passed, report.conclusive) == (False, False)


def test_one_output_that_varies_is_enough(tmp_path):
    source = above(tmp_path, 20.0, ["y", "shifted"])
    report = armconv.verify(source, converted(source))
    assert (report.conclusive, report.samples) == (True, "3 random samples (seed 0)")
    assert "'y' is constant" in report.warnings[0]


def test_nothing_says_verified_if_no_range_helps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    above(tmp_path, 1e6)
    for command in (
        "convert model.onnx --verify",
        "verify model.onnx model.armnn --report verify.html --junit verify.xml",
        "batch model.onnx -o out --verify --jobs 1 --report batch.html --junit batch.xml",
    ):
        result = invoke(*command.split())
        assert result.exit_code == 4
        for text in (result.stdout, *(path.read_text() for path in tmp_path.glob(f"{command.split()[0]}.*"))):
            assert "inconclusive" in text.lower()
            assert "verified" not in text.lower()
    assert json.loads(invoke("verify", "model.onnx", "model.armnn", "--json").stdout)["conclusive"] is False
