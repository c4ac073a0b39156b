"""Branches, loops and composites."""

import numpy as np
import pytest

from tests.tflite.case import BOOL, INT32, Draw, fed
from tests.tflite.checking import assert_like_litert, refusal
from tests.tflite.models import Model, Result

draw = Draw(6)


def applying(model, operator):
    graph = model.subgraph()
    graph.expose(*graph.add(operator, draw.floats(2, 3)))
    return graph.index


def branching(condition):
    model = Model()
    branches = {"thenSubgraphIndex": applying(model, "TANH"), "elseSubgraphIndex": applying(model, "ABS")}
    model.expose(*model.add("IF", condition, draw.floats(2, 3), **branches))
    return model


def looping(limit, step=1):
    """A recurrent cell that reads one row of a sequence in each round, as Keras exports those that it cannot fuse."""
    model = Model()
    condition, body = model.subgraph(), model.subgraph()
    carried = [fed(np.int32(0)), fed(np.int32(0)), draw.floats(4, 1, 3), draw.floats(1, 3)]
    time, end, _, _ = map(condition.tensor, carried)
    condition.expose(*condition.add("LESS", time, end, out=BOOL))
    time, end, sequence, hidden = map(body.tensor, carried)
    (row,) = body.add("GATHER", sequence, time)
    (total,) = body.add("ADD", row, *body.add("FULLY_CONNECTED", hidden, draw.weights(3, 3), draw.weights(3)))
    body.expose(*body.add("ADD", time, np.int32(step), out=INT32), end, sequence, *body.add("TANH", total))
    inputs = np.int32(0), limit, draw.floats(4, 1, 3), draw.floats(1, 3)
    graphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    model.expose(model.add("WHILE", *inputs, out=[INT32, INT32, Result(), Result()], **graphs)[3])
    return model


@pytest.mark.parametrize("condition", [np.True_, np.False_])
def test_a_known_branch_is_taken(condition, tmp_path, quick_engine):
    assert_like_litert(branching(condition), tmp_path, quick_engine)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_a_counted_loop_is_unrolled(rounds, tmp_path, quick_engine):
    assert_like_litert(looping(np.int32(rounds)), tmp_path, quick_engine)


def composite(model, index):
    options = {"name": "odml.example", "decompositionSubgraphIndex": index, "compositeAttributes": []}
    model.expose(*model.add("STABLEHLO_COMPOSITE", draw.floats(2, 3), **options))
    return model


def test_a_composite_is_inlined(tmp_path, quick_engine):
    model = Model()
    assert_like_litert(composite(model, applying(model, "LOGISTIC")), tmp_path, quick_engine)


def test_conditions_that_depend_on_the_input_are_refused_by_name(tmp_path):
    for name, model in (("IF", branching(fed(True))), ("WHILE", looping(fed(np.int32(3))))):
        message = refusal(model, tmp_path)
        assert f"- {name} " in message
        assert "no control flow" in message


def test_an_endless_loop_is_refused(tmp_path):
    assert "at most 2048 times" in refusal(looping(np.int32(1), step=0), tmp_path)


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    assert "nest more than" in refusal(composite(Model(), 0), tmp_path)


def test_a_blocker_inside_a_subgraph_is_named(tmp_path):
    model = Model()
    assert "contains FlexErf" in refusal(composite(model, applying(model, "FlexErf")), tmp_path)
