import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from armconv import layers
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from tests.onnx.models import booleans, check_model, floats, make_model, merge, node, parse, run_converted, single
from tests.support.comparing import assert_close

LOWEST = np.finfo(np.float32).min
# Rows: partly masked, fully masked, masked but for the lowest float, and open.
MASK = np.float32([[0, -np.inf, 0, 0], [-np.inf] * 4, [-np.inf, LOWEST, -np.inf, -np.inf], [0] * 4])
Q, K, V = (floats(2, 4, 4, 4, seed=seed) for seed in range(3))
GUARD = [node("Softmax", "scores", "p"), node("IsNaN", "p", "bad"), node("Where", "bad zero p")]


def guarded(nodes, feeds, constants=None):
    return make_model([*nodes, *GUARD], feeds, {"zero": 0.0, **(constants or {})}), feeds


def test_a_fully_masked_row_gives_zeros(engine):
    masked = [node("MatMul", "q k", "product"), node("Add", "product mask", "scores")]
    chosen = [node("MatMul", "q k", "product"), node("Where", "open product fill", "scores")]
    cases = [
        guarded(masked, {"q": Q, "k": K, "mask": MASK}),
        guarded(masked, {"q": Q, "k": K}, {"mask": MASK}),
        guarded(masked, {"q": Q, "k": K, "mask": MASK[:, :1]}),
        guarded(chosen, {"q": Q, "k": K, "open": MASK == 0}, {"fill": -np.inf}),
        guarded([], {"scores": Q + MASK}),
    ]
    check_model(engine, *merge(cases))


@pytest.mark.parametrize("mask", [None, np.triu(np.full((4, 4), -np.inf, np.float32), 1)], ids=["none", "causal"])
def test_the_guard_is_dropped_where_no_row_can_be_nan(quick_engine, mask):
    last = node("Identity", "product", "scores") if mask is None else node("Add", "product mask", "scores")
    nodes = [node("Gather", "table ids", "q"), node("MatMul", "q k", "product"), last]
    constants = {"table": Q[0, 0], "k": K} | ({} if mask is None else {"mask": mask})
    model, feeds = guarded(nodes, {"ids": np.int64([3, 0, 1, 1])}, constants)
    check_model(quick_engine, model, feeds)
    network = parse(model)
    prepare(network, Goal(Target(), validate_stages=True))
    assert isinstance(network.outputs[0].producers[0].kind, layers.Softmax)


def test_the_guard_gives_zeros_for_a_row_with_nan_or_infinity(engine):
    scores = np.float32([[0, 1, np.nan, 2], [0, 1, 2, 3], [np.nan, 0, 0, 0], [0, 0, 0, np.inf], [-np.inf] * 4])
    check_model(engine, *guarded([], {"scores": scores}))


def test_a_fully_masked_row_of_token_scores_gives_zeros_without_a_gather(engine):
    nodes = [
        node("Gather", "table ids", "q"),
        node("MatMul", "q k", "product"),
        node("Where", "open zero fill", "mask"),
        node("Add", "product mask", "scores"),
    ]
    feeds = {"ids": np.int64([3, 0, 1, 1]), "open": MASK == 0}
    model, feeds = guarded(nodes, feeds, {"table": Q[0, 0], "k": K, "fill": -np.inf})
    check_model(engine, model, feeds)
    network = parse(model)
    prepare(network, Goal(Target(), validate_stages=True))
    gathers = [layer for layer in network if layer.kind.name == "Gather"]
    assert sum(not layer.producers[1].is_constant for layer in gathers) == 1


def test_masking_again_after_softmax_leaves_no_nan(engine):
    feeds = {"x": Q, "open": MASK == 0}
    nodes = [
        node("Where", "open x fill", "scores"),
        node("Softmax", "scores", "p"),
        node("Not", "open", "shut"),
        node("Where", "open p zero", "a"),
        node("Where", "shut zero p", "b"),
    ]
    check_model(engine, make_model(nodes, feeds, {"zero": 0.0, "fill": -np.inf}, outputs="ab"), feeds)


def test_other_selections_after_softmax_are_no_guard(quick_engine):
    feeds = {"x": Q, "rows": booleans(4, 1), "cells": booleans(4, 4)}
    nodes = [
        node("Softmax", "x", "p"),
        node("Where", "rows zero p", "a"),
        node("Where", "cells zero p", "b"),
        node("Where", "rows one p", "c"),
    ]
    check_model(quick_engine, make_model(nodes, feeds, {"zero": 0.0, "one": 1.0}, outputs="abc"), feeds)


def test_attention(engine):
    flat = [x.reshape(2, 4, 16) for x in (Q, K, V)]
    cases = [
        single("Attention", *inputs, live=6, opset=23, **attributes)
        for inputs, attributes in [
            ((Q, K, V), {}),
            ((Q, K, V), {"is_causal": 1, "scale": 0.3}),
            ((Q, K, V, floats(4, 4)), {"softcap": 2.0}),
            ((Q, K, V, np.tri(4, dtype=bool)), {}),
            ((Q, K[:, :2], V[:, :2, :, :3]), {}),
            (flat, {"q_num_heads": 2, "kv_num_heads": 2}),
            ((Q, K, V, None, floats(2, 4, 3, 4), floats(2, 4, 3, 4, seed=1)), {"outputs": 4}),
        ]
    ]
    check_model(engine, *merge(cases))


@pytest.mark.parametrize("live", [3, 4], ids=["constant", "computed"])
def test_attention_with_a_fully_masked_row(engine, live):
    model, feeds = single("Attention", Q, K, V, MASK == 0, live=live, opset=23)
    result = run_converted(engine, model, feeds)["y0"]
    assert_close(result, ReferenceEvaluator(model).run(None, feeds)[0])
    assert not result[:, :, 1].any()


@pytest.mark.parametrize("mode", range(4))
def test_attention_with_windows_and_key_counts(quick_engine, mode):
    """ONNX's reference gives the values, as ONNX Runtime lacks the windows."""
    details = {"live": 7, "opset": 25, "outputs": 4, "qk_matmul_output_mode": mode, "softcap": 3.0}
    for inputs, attributes in [
        ((Q, K[:, :2], V[:, :2], None, None, None, np.int64([2, 4])), {"is_causal": 1}),
        ((Q, K, V, booleans(4, 5), K, V), {"left_window_size": 2, "right_window_size": 1}),
    ]:
        model, feeds = single("Attention", *inputs, **details, **attributes)
        found = run_converted(quick_engine, model, feeds)
        expected = ReferenceEvaluator(model).run(None, feeds)
        # In mode 0 the reference caps the products too, unlike the specification and ONNX Runtime.
        for position in range(4 if mode else 3):
            assert_close(found[f"y{position}"], expected[position])


def test_rotary_embedding(engine):
    positions = np.int64([[0, 1, 2, 3], [5, 2, 0, 4]])
    cases = [
        single("RotaryEmbedding", x, floats(6, half), floats(6, half, seed=1), positions, opset=23, **attributes)
        for x, half, attributes in [
            (Q, 2, {}),
            (Q, 2, {"interleaved": 1}),
            (Q, 1, {"rotary_embedding_dim": 2, "num_heads": 4}),
            (Q.reshape(2, 4, 16), 4, {"num_heads": 2}),
        ]
    ]
    check_model(engine, *merge(cases))
