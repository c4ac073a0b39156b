"""Variable tensors and resource variables: LiteRT keeps them between calls, and Arm NN cannot."""

import numpy as np
import pytest

import armconv
from tests.support.comparing import assert_close
from tests.tflite.case import Draw, label, variable
from tests.tflite.graph_cases import accumulator, handle
from tests.tflite.models import TANH, Model, assert_like_litert, convert, invoke, open_litert, refusal
from tests.tflite.recurrent_cases import RECURRENT_CASES

draw = Draw(7)
ONE_OF_EACH = list({label(each): each for each in RECURRENT_CASES if each.tolerance <= 1e-5}.values())


def assert_carries_state(model, folder, engine, initial, steps=0):
    """Three calls, with each new state fed back, against three calls of one interpreter."""
    report = convert(model, folder, expose_state=True)
    interpreter = open_litert(folder / "model.tflite")
    assert sorted(binding.name for binding in report.inputs) == sorted([*model.feeds, *initial])
    state = initial
    network = armconv.load(report.output)
    assert {name: each.output for name, each in network.record.states.items()} == {x: f"{x}_next" for x in initial}
    for layer in network.inputs[len(model.feeds) :]:
        assert np.array_equal(network.record.states[layer.name].initial_value(layer.bound_info), initial[layer.name])
    for _ in range(3):
        actual = engine.run(report.output, model.feeds | state)
        for name, expected in invoke(interpreter, model.feeds).items():
            assert_close(actual[name], expected, steps=steps, name=name)
        state = {name: actual[f"{name}_next"] for name in state}
    assert not any("initial state" in note for note in report.notes)


def variables_of(model):
    tensors = [tensor for tensor in model.table.tensors if tensor.isVariable]
    return {t.name: np.full(t.shape, t.quantization.zeroPoint[0] if t.quantization else 0) for t in tensors}


@pytest.mark.parametrize("each", ONE_OF_EACH, ids=label)
def test_variable_tensors_are_exposed(each, tmp_path, quick_engine):
    model = each.model()
    assert_carries_state(model, tmp_path, quick_engine, variables_of(model), each.steps)


@pytest.mark.parametrize("each", ONE_OF_EACH, ids=label)
def test_hidden_variable_tensors_are_noted(each, tmp_path):
    assert any("--expose-state" in note for note in convert(each.model(), tmp_path).notes)


def test_two_operators_that_share_a_variable_tensor_run_in_turn(tmp_path, quick_engine):
    model = Model()
    state = model.tensor(variable(1, 4, name="state"))
    for _ in range(2):
        cell = draw.weights(4, 3), draw.weights(4, 4), draw.weights(4), state
        model.expose(*model.add("RNN", draw.floats(1, 3), *cell, fusedActivationFunction=TANH))
    assert_like_litert(model, tmp_path, quick_engine)
    assert_carries_state(model, tmp_path, quick_engine, {"state": np.zeros((1, 4))})


def test_a_resource_variable_starts_from_its_initial_value(tmp_path, quick_engine):
    report = assert_like_litert(accumulator(), tmp_path, quick_engine)
    assert any("--expose-state" in note for note in report.notes)


def test_a_resource_variable_is_exposed(tmp_path, quick_engine):
    assert_carries_state(accumulator(), tmp_path, quick_engine, {"total": np.float32([1, 2, 3])})


def test_a_variable_that_nothing_assigns_is_a_weight(tmp_path, quick_engine):
    model = accumulator(assigns=False)
    assert assert_like_litert(model, tmp_path, quick_engine).notes == []
    assert len(convert(model, tmp_path, expose_state=True).inputs) == 1


def test_a_variable_without_an_initial_value_must_be_exposed(tmp_path):
    model = accumulator(initial=False)
    assert "'total' has no initial value" in refusal(model, tmp_path)
    assert convert(model, tmp_path, expose_state=True).inputs[1].name == "total"


def test_state_inside_a_branch_is_refused(tmp_path):
    model = accumulator()
    branch = model.subgraph()
    branch.add("ASSIGN_VARIABLE", handle(branch), np.float32([0, 0, 0]), out=[])
    model.add("IF", np.True_, thenSubgraphIndex=branch.index, elseSubgraphIndex=branch.index, out=[])
    assert "keeps state inside" in refusal(model, tmp_path)
