"""The judge notices faults, and the command reports and saves them."""

import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest

import armconv
from tests.random_graphs.__main__ import main
from tests.random_graphs.judging import Mode, Outcome, compare, judge


@pytest.mark.parametrize(
    ("actual", "outcome"),
    [
        ({"y": np.array([1.05, 2])}, Outcome.PASS),
        ({"y": np.array([1.2, 2])}, Outcome.WRONG),
        ({"y": np.array([np.nan, 2])}, Outcome.WRONG),
        ({"y": np.array([[1, 2]])}, Outcome.WRONG),
        ({}, Outcome.WRONG),
    ],
    ids=["near", "far", "nan", "shape", "missing"],
)
def test_comparison(actual, outcome):
    assert compare(actual, {"y": np.array([1.0, 2.0])}, {"y": 0.1}).outcome == outcome


def test_each_graph_of_a_batch_gets_its_own_verdict(cpuref, monkeypatch):
    errors = {
        "seed0": armconv.ConversionError("refused"),
        "seed2": armconv.MismatchError("differs"),
        "seed3": KeyError("slip"),
    }
    convert = armconv.convert

    def convert_or_raise(source, destination, **options):
        if error := errors.get(onnx.load(source).graph.name):
            raise error
        convert(source, destination, **options)

    monkeypatch.setattr(armconv, "convert", convert_or_raise)
    mode = Mode(cpuref)
    verdicts = judge(mode, [mode.graph(seed) for seed in range(5)])
    expected = [Outcome.REFUSED, Outcome.PASS, Outcome.SELF_CHECK, Outcome.INTERNAL, Outcome.PASS]
    assert [verdict.outcome for verdict in verdicts] == expected


def test_a_file_that_arm_nn_does_not_load_is_a_fault(cpuref):
    mode = Mode(replace(cpuref, backends="NoSuchBackend"))
    (verdict,) = judge(mode, [mode.graph(0)])
    assert verdict.outcome == Outcome.REJECTED


def test_the_command_shrinks_saves_and_repeats_a_fault(cpuref, monkeypatch, tmp_path, capsys):
    convert = armconv.convert

    def convert_relu_as_abs(source, destination, **options):
        model = onnx.load(source)
        for node in model.graph.node:
            if node.op_type == "Relu":
                node.op_type = "Abs"
        onnx.save(model, source)
        convert(source, destination, **options)

    monkeypatch.setattr(armconv, "convert", convert_relu_as_abs)
    graphs = {seed: Mode(cpuref).graph(seed) for seed in range(20)}
    seed = next(seed for seed, graph in graphs.items() if any(node.op_type == "Relu" for node in graph.nodes))

    assert main(["--seeds", str(seed), "--keep", str(tmp_path)]) == 1
    report = capsys.readouterr().out
    assert report.startswith(f"seed {seed}: Arm NN computed something else")
    assert " = Relu(" in report

    saved = onnx.load(tmp_path / f"seed{seed}.onnx").graph
    assert [node.op_type for node in saved.node] == ["Relu"]
    with np.load(tmp_path / f"seed{seed}.npz") as feeds:
        assert list(feeds) == [saved.input[0].name]

    arguments = report.partition("repeat with: python -m tests.random_graphs")[2].splitlines()[0]
    assert main(shlex.split(arguments)) == 1
    assert capsys.readouterr().out == report


def test_the_command_quantizes(cpuref, capsys):
    assert main(["--seeds", "0:3", "--quantize", "int8"]) == 0
    assert capsys.readouterr().out == "3 graphs: 3 pass, 0 refused, 0 faults\n"
