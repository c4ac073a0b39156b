"""Inputs and outputs with a size of 0."""

import onnx
import pytest

import armconv
from tests.onnx.models import floats, make_model, node, parse, refusal

FEEDS = {"past": floats(1, 0, 4), "x": floats(1, 3, 4)}
NODES = [node("Concat", "past x", "present", axis=1), node("Relu", "present")]


def with_a_named_length():
    model = make_model(NODES, FEEDS)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    return model


@pytest.mark.parametrize("options", [None, {"dims": {"length": 0}}, {"input_shapes": {"past": [1, 0, 4]}}])
def test_an_empty_cache_is_left_out(tmp_path, options):
    onnx.save(with_a_named_length() if options else make_model(NODES, FEEDS), tmp_path / "model.onnx")
    report = armconv.convert(tmp_path / "model.onnx", verify=True, **options or {})
    assert [(layer.name, layer.kind.binding_id) for layer in armconv.load(report.output).inputs] == [("x", 0)]
    assert any("'past' is [1, 0, 4], and so empty" in note for note in report.notes)
    assert armconv.verify(tmp_path / "model.onnx", report.output).passed


def test_an_empty_output_is_left_out():
    network = parse(make_model([*NODES, node("Neg", "past", "z")], FEEDS, outputs="zy"))
    assert [layer.name for layer in network.outputs] == ["y"]


def test_a_declared_0_that_does_not_grow_is_an_unknown_size():
    model = make_model([node("Relu", "past", "z"), node("Relu", "x")], FEEDS, outputs="zy")
    assert "--input-shape past=1,N,4" in refusal(model)
