"""Branches, loops and composites."""

import numpy as np
import pytest

from tests.tflite.case import fed
from tests.tflite.graph_cases import branching, composite, composite_of, looping
from tests.tflite.models import Model, assert_like_litert, refusal


@pytest.mark.parametrize("condition", [np.True_, np.False_])
def test_a_known_branch_is_taken(condition, tmp_path, quick_engine):
    assert_like_litert(branching(condition), tmp_path, quick_engine)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_a_counted_loop_is_unrolled(rounds, tmp_path, quick_engine):
    assert_like_litert(looping(np.int32(rounds)), tmp_path, quick_engine)


@pytest.mark.parametrize("condition", [True, False])
def test_a_computed_condition_chooses_between_both_branches(condition, tmp_path, quick_engine):
    assert_like_litert(branching(fed([condition])), tmp_path, quick_engine)


def test_a_loop_that_depends_on_the_input_is_refused_by_name(tmp_path):
    message = refusal(looping(fed(np.int32(3))), tmp_path)
    assert "- WHILE " in message
    assert "no control flow" in message


def test_an_endless_loop_is_refused(tmp_path):
    assert "at most 2048 times" in refusal(looping(np.int32(1), step=0), tmp_path)


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    assert "nest more than" in refusal(composite(Model(), 0), tmp_path)


def test_a_blocker_inside_a_subgraph_is_named(tmp_path):
    assert "contains FlexErf" in refusal(composite_of("FlexErf"), tmp_path)
