"""The list of stages, and the switch that validates after each."""

import dataclasses

import pytest

from armconv import DataType, Network, TensorInfo, layers
from armconv.base.errors import ValidationError
from armconv.base.targets import Target
from armconv.compiler import pipeline
from armconv.compiler.goal import Goal
from tests.quantizer.models import make


def running_sum():
    network = Network()
    x = network.add_input("x", TensorInfo((1, 4), DataType.Float32))
    network.add_output("y", network.add(layers.CumSum(1), x).output)
    return network


def misshape(network, goal):
    result = network.outputs[0].inputs[0].source
    result.info = result.info.with_shape((5,))


def add_composite(network, goal):
    network.insert_after(network.inputs[0].output, layers.CumSum(1))


@pytest.mark.parametrize(
    ("damage", "message"), [(misshape, r"has the shape \[5\]"), (add_composite, "'expand composites' removes its kind")]
)
def test_validating_names_the_stage_that_breaks_the_network(monkeypatch, damage, message):
    stages = [dataclasses.replace(stage, run=damage) if stage.name == "tune" else stage for stage in pipeline.STAGES]
    monkeypatch.setattr(pipeline, "STAGES", stages)
    with pytest.raises(ValidationError, match=f"after the stage 'tune': .*{message}"):
        pipeline.prepare(running_sum(), Goal(Target(), validate_stages=True))


def test_a_stage_follows_only_earlier_stages():
    names = [stage.name for stage in pipeline.STAGES]
    assert len(set(names)) == len(names)
    for position, stage in enumerate(pipeline.STAGES):
        assert set(stage.follows) <= set(names[:position])


@pytest.mark.parametrize("name", ["scaled", "scaled#1", "scaled@1,0"])
def test_the_spelling_of_a_source_tensors_name_does_not_choose_its_precision(tmp_path, name):
    text = f"""(float[4,16] x) => (int32[4,16] y) {{
        product = MatMul(x, w) "{name}" = MatMul(product, w) y = Cast<to=6>("{name}")
    }}"""
    report = make(tmp_path, text, w=(16, 16)).quantize()
    assert not [note for note in report.notes if "whole numbers" in note]
