import numpy as np
import pytest

from tests.onnx.models import check, check_model, floats, merge, refusal, run_converted, single
from tests.support.comparing import assert_close

X = floats(2, 6, 3, 5)
SHAPES = [(2, 4, 5), (2, 4, 3, 5), (4, 4, 4, 4), (2, 4, 3, 2, 5)]


def statistics(*shape):
    return [*(floats(*shape, seed=seed) for seed in (1, 2, 3)), floats(*shape, low=0.1)]


CASES = {f"batch {s}": single("BatchNormalization", floats(*s), *statistics(4), epsilon=0.1) for s in [(3, 4), *SHAPES]}
CASES |= {f"instance {s}": single("InstanceNormalization", floats(*s), *statistics(4)[:2], epsilon=0.1) for s in SHAPES}
CASES |= {
    f"layer {axis}": single("LayerNormalization", X, *statistics(*X.shape[axis:])[:2], axis=axis, outputs=3)
    for axis in (0, 2, -1)
}
CASES |= {f"l{p} {axis}": single("LpNormalization", X, axis=axis, p=p) for p in (1, 2) for axis in (0, 1, -1)}
CASES |= {
    "computed statistics": single("BatchNormalization", X, *statistics(6), live=5),
    "layer without bias": single("LayerNormalization", X, floats(5)),
    "group": single("GroupNormalization", X, *statistics(6)[:2], num_groups=2),
    "mean and variance": single("MeanVarianceNormalization", X),
    "local response": single("LRN", X, size=3, alpha=0.5, beta=0.6, bias=2.0),
    "wide local response": single("LRN", floats(4, 4, 4, 4), size=5),
    "norm of zeros": single("LpNormalization", np.float32([[0, 0], [3, 4]])),
}


@pytest.mark.parametrize("name", CASES)
def test_normalization(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_normalizations_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


def test_other_opsets(cpuref):
    check(cpuref, "BatchNormalization", X, *statistics(6, 3, 5), spatial=0, opset=7)
    check(cpuref, "BatchNormalization", X, *statistics(6), momentum=0.5, opset=9)
    check(cpuref, "LayerNormalization", X, floats(5), floats(5, seed=1), opset=11)
    check(cpuref, "SimplifiedLayerNormalization", X, floats(5), opset=14)
    check(cpuref, "RMSNormalization", X, floats(3, 5), axis=2, opset=23)


def test_layer_normalization_keeps_its_digits_under_a_large_mean(cpuref):
    x = floats(2, 8).round(1) + np.float32(1000)
    centred = x.astype(float) - x.astype(float).mean(1, keepdims=True)
    actual = run_converted(cpuref, *single("LayerNormalization", x, np.ones(8, np.float32)))
    assert_close(actual["y0"], centred / centred.std(1, keepdims=True), 1e-3)


def test_local_response_of_even_size(cpuref):
    """ONNX Runtime has only odd sizes."""
    x = floats(2, 5, 3)
    sums = np.stack([np.square(x[:, max(c - 1, 0) : c + 3]).sum(1) for c in range(5)], 1)
    assert_close(run_converted(cpuref, *single("LRN", x, size=4, alpha=2.0))["y0"], x / (1 + sums / 2) ** 0.75)


def test_retired_operators(cpuref):
    check(cpuref, "ImageScaler", floats(2, 3, 3, 3), scale=0.5, bias=[1.0, 2.0, 3.0], opset=7)
    check(cpuref, "Affine", X, alpha=2.0, beta=-1.0, opset=7)


def test_refusals():
    assert "training mode" in refusal(single("BatchNormalization", X, *statistics(6), training_mode=1)[0])
    assert "do not fit the channels" in refusal(single("BatchNormalization", X, *statistics(5))[0])
    assert "p must be 1 or 2" in refusal(single("LpNormalization", X, p=3)[0])
