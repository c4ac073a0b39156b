import functools

import pytest

from tests.onnx.models import check_model, floats, make_model, node, single

fused = functools.partial(single, domain="com.microsoft")
X, IMAGE, KERNEL = floats(2, 3, 4), floats(1, 3, 5, 6), floats(2, 3, 3, 3)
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
