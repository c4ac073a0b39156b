import functools

import numpy as np
import pytest

from tests.onnx.models import check_model, floats, integers, make_model, merge, node, single

fused = functools.partial(single, domain="com.microsoft")
X, IMAGE, KERNEL = floats(2, 3, 4), floats(1, 3, 5, 6), floats(2, 3, 3, 3)
PROJECTION = floats(4, 12) / 2, floats(12)
CASES = {
    "conv": fused("FusedConv", IMAGE, KERNEL, floats(2), activation="Relu"),
    "conv and clip": fused("FusedConv", IMAGE, KERNEL, activation="Clip", activation_params=[-1.0, 2.0]),
    "conv and sum": fused(
        "FusedConv", IMAGE, KERNEL, None, floats(1, 2, 3, 4), activation="HardSigmoid", activation_params=[0.1, 0.4]
    ),
    "matmul": fused("FusedMatMul", X, floats(2, 5, 3), alpha=0.5, transA=1, transB=1, live=2),
    "matmul with batches second": fused("FusedMatMul", X, floats(4, 3, 5), transBatchA=1, transBatchB=1, live=2),
    "gemm": fused(
        "FusedGemm",
        floats(3, 4),
        floats(5, 4),
        floats(5),
        transB=1,
        beta=2.0,
        activation="LeakyRelu",
        activation_alpha=0.1,
    ),
    "gelu": fused("Gelu", X),
    "bias gelu": fused("BiasGelu", X, floats(4)),
    "fast gelu": fused("FastGelu", X, floats(4)),
    "quick gelu": fused("QuickGelu", X, alpha=1.5),
    "attention": fused("Attention", X, floats(4, 14), floats(14), num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.3),
    "causal attention": fused(
        "Attention", X, *PROJECTION, None, None, floats(2, 2, 3, 3), num_heads=2, unidirectional=1
    ),
    "masked keys": fused("Attention", X, *PROJECTION, np.int32([[1, 1, 0], [0, 1, 1]]), num_heads=2, live=4),
    "masked pairs": fused("Attention", X, *PROJECTION, np.int32([np.tri(3), np.eye(3)]), num_heads=2),
}


@pytest.mark.parametrize("name", CASES)
def test_fused(quick_engine, name):
    check_model(quick_engine, *CASES[name])


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [("SkipLayerNormalization", "x skip gamma beta bias"), ("SkipSimplifiedLayerNormalization", "x skip gamma bias")],
)
def test_normalized_sum(cpuref, operator, inputs):
    feeds = {"x": X, "skip": floats(2, 3, 4, seed=1)}
    constants = {name: floats(4, seed=seed) for seed, name in enumerate(inputs.split()[2:])}
    only = node(operator, inputs, ["y", "", "", "sum"], domain="com.microsoft", epsilon=0.01)
    check_model(cpuref, make_model([only], feeds, constants), feeds)


def test_fused_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


def test_encoder_with_padding(cpuref):
    nodes = [
        node(
            "EmbedLayerNormalization",
            "ids kinds words places segments gamma beta mask",
            "x lengths",
            domain="com.microsoft",
        ),
        node("Attention", "x w b lengths", num_heads=2, domain="com.microsoft"),
    ]
    feeds = {name: integers(2, 3, low=0, high=high, dtype=np.int32) for name, high in [("ids", 9), ("kinds", 2)]}
    feeds["mask"] = np.int32([[1, 1, 0], [1, 0, 0]])
    constants = {"words": floats(9, 4), "places": floats(5, 4), "segments": floats(2, 4), "gamma": floats(4)}
    constants |= {"beta": floats(4, seed=1), "w": PROJECTION[0], "b": PROJECTION[1]}
    check_model(cpuref, make_model(nodes, feeds, constants), feeds)
