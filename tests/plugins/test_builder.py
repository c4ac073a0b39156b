"""Each operation of the public builder and tensor, against NumPy or ONNX Runtime."""

import math

import numpy as np
import pytest

import armconv
from armconv import DataType, layers, plugins
from tests.onnx.models import floats, integers, make_model, node, refusal, run_converted, run_onnxruntime, single
from tests.support.comparing import assert_all_close, assert_close
from tests.support.engines import RUNTIME

FEEDS = {"x": floats(2, 3, 4), "y": floats(3, 4, low=0.5, seed=1), "i": integers(2, 2, low=-3, high=3, dtype=np.int32)}
MATRIX = floats(4, 2, seed=2)

# Written alike for tensors and for arrays.
EXPRESSIONS = {
    "arithmetic": lambda x, y, i: (x + y) * (x - 1) / y,
    "reflected": lambda x, y, i: 1 + 2 * (3 - x) + 4 / y,
    "negative": lambda x, y, i: -x,
    "powers": lambda x, y, i: y**x + x**3 + 2**x,
    "array first": lambda x, y, i: MATRIX[:, 0] * x,
    "matmul": lambda x, y, i: x @ MATRIX,
    "reflected matmul": lambda x, y, i: MATRIX[:3].T @ x,
    "integers": lambda x, y, i: i * 3 - 1.0 + i**2,
    "orderings": lambda x, y, i: ((x < y) & (x >= -1)) | ~((x <= 1.5) | (y > 1)),
    "equal": lambda x, y, i: i == i[:1],
    "not equal": lambda x, y, i: i != 0,
    "slices": lambda x, y, i: x[-1, None, ..., ::-2],
    "iteration": lambda x, y, i: sum(x),
}
# With the builder, and with NumPy.
OPERATIONS = {
    "abs": (lambda b, x, y, i: b.abs(x), lambda x, y, i: np.abs(x)),
    "floor": (lambda b, x, y, i: b.floor(x), lambda x, y, i: np.floor(x)),
    "sqrt": (lambda b, x, y, i: b.sqrt(y), lambda x, y, i: np.sqrt(y)),
    "exp": (lambda b, x, y, i: b.exp(x), lambda x, y, i: np.exp(x)),
    "exp of integers": (lambda b, x, y, i: b.exp(i), lambda x, y, i: np.exp(i)),
    "log": (lambda b, x, y, i: b.log(y), lambda x, y, i: np.log(y)),
    "sin": (lambda b, x, y, i: b.sin(x), lambda x, y, i: np.sin(x)),
    "cos": (lambda b, x, y, i: b.cos(x), lambda x, y, i: np.cos(x)),
    "erf": (lambda b, x, y, i: b.erf(x), lambda x, y, i: np.vectorize(math.erf)(x)),
    "sigmoid": (lambda b, x, y, i: b.sigmoid(x), lambda x, y, i: 1 / (1 + np.exp(-x))),
    "tanh": (lambda b, x, y, i: b.tanh(x), lambda x, y, i: np.tanh(x)),
    "softmax": (lambda b, x, y, i: b.softmax(x, 1), lambda x, y, i: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "relu": (lambda b, x, y, i: b.relu(x), lambda x, y, i: np.maximum(x, 0)),
    "clip": (lambda b, x, y, i: b.clip(x, -1, 0.5), lambda x, y, i: np.clip(x, -1, 0.5)),
    "maximum": (lambda b, x, y, i: b.maximum(1, x), lambda x, y, i: np.maximum(1, x)),
    "minimum": (lambda b, x, y, i: b.minimum(x, y), lambda x, y, i: np.minimum(x, y)),
    "where": (lambda b, x, y, i: b.where(x > 0, y, -1), lambda x, y, i: np.where(x > 0, y, -1)),
    "where of numbers": (lambda b, x, y, i: b.where(x > 0, 1, 0.5), lambda x, y, i: np.where(x > 0, 1, 0.5)),
    "reduce_sum": (lambda b, x, y, i: b.reduce_sum(x), lambda x, y, i: x.sum()),
    "count": (lambda b, x, y, i: b.reduce_sum(x > 0, np.int64(1)), lambda x, y, i: (x > 0).sum(1)),
    "bytes": (lambda b, x, y, i: b.constant(np.uint8([200, 3])) * 2 + i, lambda x, y, i: i + np.array([400, 6])),
    "reduce_mean": (lambda b, x, y, i: b.reduce_mean(x, [0, -1]), lambda x, y, i: x.mean((0, -1))),
    "mean of integers": (lambda b, x, y, i: b.reduce_mean(i, 0), lambda x, y, i: i.mean(0)),
    "reduce_max": (lambda b, x, y, i: b.reduce_max(x, 1, keep_dims=True), lambda x, y, i: x.max(1, keepdims=True)),
    "reduce_min": (lambda b, x, y, i: b.reduce_min(x, -1), lambda x, y, i: x.min(-1)),
    "reshape": (lambda b, x, y, i: b.reshape(x, [-1, 8]), lambda x, y, i: x.reshape(-1, 8)),
    "transpose": (lambda b, x, y, i: b.transpose(x, [2, 0, 1]), lambda x, y, i: x.transpose(2, 0, 1)),
    "concat": (lambda b, x, y, i: b.concat([[[1] * 4], y], 0), lambda x, y, i: np.concatenate([[[1] * 4], y])),
    "pad": (
        lambda b, x, y, i: b.pad(y, [(1, 0), (0, 2)], value=7),
        lambda x, y, i: np.pad(y, [(1, 0), (0, 2)], constant_values=7),
    ),
    "pad by edge": (lambda b, x, y, i: b.pad(y, [(2, 1)] * 2, "edge"), lambda x, y, i: np.pad(y, [(2, 1)] * 2, "edge")),
    "gather": (lambda b, x, y, i: b.gather(x, i, 1), lambda x, y, i: np.take(x, i, 1)),
    "gather by list": (lambda b, x, y, i: b.gather(x, [3, 0, -3], -1), lambda x, y, i: x[..., [3, 0, -3]]),
    "constant": (lambda b, x, y, i: x * b.exp(b.constant(2)).value, lambda x, y, i: x * math.exp(2)),
    "cast": (lambda b, x, y, i: b.cast(x, DataType.Signed32), lambda x, y, i: x.astype(np.int32)),
    "cast to Boolean": (lambda b, x, y, i: b.cast(i, DataType.Boolean), lambda x, y, i: i.astype(bool)),
    "cast from Boolean": (lambda b, x, y, i: b.cast(x > 0, DataType.Float32), lambda x, y, i: np.float32(x > 0)),
    "add_layer": (lambda b, x, y, i: b.add_layer(layers.CumSum(1), x)[0], lambda x, y, i: x.cumsum(1)),
}


def model_of(function, outputs=("z",)):
    plugins.onnx_operator("test", "Subject")(function)
    return make_model([node("Subject", "x y i", list(outputs), domain="test")], FEEDS)


def test_operators_of_tensors(quick_engine):
    model = model_of(lambda b, *inputs: [each(*inputs) for each in EXPRESSIONS.values()], EXPRESSIONS)
    expected = {name: each(*FEEDS.values()) for name, each in EXPRESSIONS.items()}
    assert_all_close(run_converted(quick_engine, model, FEEDS), expected)


def test_operations_of_the_builder(quick_engine):
    model = model_of(lambda b, *inputs: [build(b, *inputs) for build, _ in OPERATIONS.values()], OPERATIONS)
    expected = {name: compute(*FEEDS.values()) for name, (_, compute) in OPERATIONS.items()}
    assert_all_close(run_converted(quick_engine, model, FEEDS), expected)


@pytest.mark.parametrize("channels_first", [True, False])
def test_convolution(channels_first, quick_engine):
    image, weights, bias = floats(1, 4, 7, 6), floats(6, 2, 3, 2), floats(6)
    reference, feeds = single(
        "Conv", image, weights, bias, strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2], group=2
    )
    order = [0, 1, 2, 3] if channels_first else [0, 2, 3, 1]

    @plugins.onnx_operator("test", "Subject")
    def convolve(b, x):
        geometry = {"strides": [2, 1], "pads": [(1, 2), (0, 1)], "dilations": [1, 2]}
        y = b.conv(b.transpose(x, order), weights.transpose(order), bias, channels_first=channels_first, **geometry)
        return b.transpose(y, np.argsort(order))

    model, _ = single("Subject", image, domain="test")
    assert_all_close(run_converted(quick_engine, model, feeds), run_onnxruntime(reference, feeds))


def test_a_constant_is_a_copy_and_cannot_be_changed():
    def subject(b, x, y, i):
        factors = np.float32([1, 2, 3, 4])
        constant = b.constant(factors)
        factors[:] = 0
        assert constant.is_constant and not x.is_constant
        assert not constant.value.flags.writeable
        return x * constant

    assert_close(run_converted(RUNTIME, model_of(subject), FEEDS)["z"], FEEDS["x"] * [1, 2, 3, 4])


def test_a_note_reaches_the_report(tmp_path):
    def subject(b, x, y, i):
        b.note("It is an approximation.")
        return x

    (tmp_path / "model.onnx").write_bytes(model_of(subject).SerializeToString())
    assert "It is an approximation." in armconv.convert(tmp_path / "model.onnx").notes


MISTAKES = {
    "no truth value": lambda b, x, y, i: x if x > 0 else y,
    "use builder.gather": lambda b, x, y, i: x[i],
    "cannot be combined with 0.5; cast it": lambda b, x, y, i: i * 0.5,
    "combined with 1099511627776": lambda b, x, y, i: i + 2**40,
    "combined with 1.5": lambda b, x, y, i: b.clip(i, high=1.5),
    "combined with 2.5": lambda b, x, y, i: b.pad(i, [(1, 1)] * 2, value=2.5),
    "only one constant exponent": lambda b, x, y, i: i**i,
    "indexed by a bool": lambda b, x, y, i: x[True],
    "needs an armconv.DataType": lambda b, x, y, i: b.cast(x, np.int32),
    "needed, not None": lambda b, x, y, i: x + None,
    "depends on the model's input": lambda b, x, y, i: x.value,
    "indices must be Signed32": lambda b, x, y, i: b.gather(x, y),
    "mode 'mean' is none of": lambda b, x, y, i: b.pad(y, [(1, 1)] * 2, "mean"),
    "given no tensors": lambda b, x, y, i: b.concat([], 0),
    "needs an instance of a kind": lambda b, x, y, i: b.add_layer(layers.Floor, x),
    "cannot add a layer of the kind Output": lambda b, x, y, i: b.add_layer(layers.Output(), x),
    "but was given 2": lambda b, x, y, i: b.add_layer(layers.Floor(), x, y),
}


@pytest.mark.parametrize("reason", MISTAKES)
def test_a_mistake_is_refused_with_its_line(reason):
    message = refusal(model_of(MISTAKES[reason]))
    assert reason in message
    assert f"{__file__}, line {MISTAKES[reason].__code__.co_firstlineno}:" in message
