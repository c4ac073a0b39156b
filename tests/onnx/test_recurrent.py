import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armconv import layers
from tests.onnx.models import (
    check_model,
    floats,
    make_model,
    merge,
    node,
    parse,
    refusal,
    run_converted,
    run_onnxruntime,
)
from tests.support.comparing import assert_all_close

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def network(operator, sizes=(4, 2, 5, 3), omit="", lengths=None, live="x h c", outputs=None, opset=21, **attributes):
    """Sizes are time, batch, features and units. Peepholes and lengths are there only when asked for."""
    time, batch, features, units = sizes
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[operator] * units
    values = {
        "x": floats(time, batch, features),
        "w": floats(count, rows, features, seed=1) / 2,
        "r": floats(count, rows, units, seed=2) / 2,
        "b": floats(count, 2 * rows),
        "lengths": None if lengths is None else np.int32(lengths),
        "h": floats(count, batch, units, seed=3),
    }
    if operator == "LSTM":
        values["c"] = floats(count, batch, units, seed=4)
        values["p"] = floats(count, 3 * units) if attributes.pop("peepholes", False) else None
    given = {name: value for name, value in values.items() if value is not None and name not in omit.split()}
    feeds = {name: given.pop(name) for name in live.split() if name in given}
    names = [name if name in given | feeds else "" for name in values]
    outputs = outputs or ["y", "y_h", "y_c"][: 2 + (operator == "LSTM")]
    only = node(operator, names, outputs, hidden_size=units, **attributes)
    return make_model([only], feeds, given, opset=opset), feeds


VARIANTS = {
    "forward": {},
    "reverse": {"direction": "reverse"},
    "both ways": {"direction": "bidirectional"},
    "all equal": {"direction": "bidirectional", "sizes": (2, 2, 2, 2)},
    "one step": {"sizes": (1, 1, 5, 3)},
    "no bias or states": {"omit": "b h c"},
    "only the sequence": {"outputs": ["y"], "direction": "bidirectional", "omit": "h c"},
    "only the hidden state": {"outputs": ["", "y_h"], "direction": "bidirectional"},
    "clip": {"clip": 0.7},
    "lengths": {"lengths": [2, 4], "direction": "bidirectional"},
    "computed lengths": {"lengths": [3, 1], "direction": "bidirectional", "live": "x lengths"},
}
CASES = {f"{operator}, {name}": network(operator, **each) for operator in GATES for name, each in VARIANTS.items()}
CASES |= {
    "linear before reset": network("GRU", linear_before_reset=1, direction="bidirectional"),
    "peepholes": network("LSTM", peepholes=True, direction="bidirectional"),
    "coupled gates": network("LSTM", input_forget=1),
    "empty sequence": network("GRU", lengths=[0, 3]),
    "relu": network("RNN", activations=["Relu"]),
    "activations": network(
        "LSTM",
        direction="bidirectional",
        activations=["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"],
        activation_alpha=[0.3, 1.5, 0.1, 0.5],
        activation_beta=[0.4, 0.7, 0.2],
    ),
    "more activations": network("GRU", activations=["Sigmoid", "Elu"], activation_alpha=[0.5]),
}


@pytest.mark.parametrize("name", CASES)
def test_recurrent(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_recurrent_on_cpuacc(cpuacc):
    chosen = ("both ways", "LSTM, only the sequence", "LSTM, only the hidden state", "GRU, computed lengths")
    check_model(cpuacc, *merge(case for name, case in CASES.items() if name.endswith(chosen)))


@given(
    st.sampled_from(list(GATES)),
    st.tuples(*[st.integers(1, 4)] * 4),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.sampled_from(["x", "x h c", "x w r b"]),
    st.sampled_from([7, 14, 22]),
)
def test_any_sizes(cpuref, operator, sizes, direction, live, opset):
    check_model(cpuref, *network(operator, sizes, direction=direction, live=live, opset=opset))


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("sizes", [(4, 3, 5, 6), (2, 2, 2, 2)])
def test_batch_first(cpuref, operator, sizes):
    """ONNX Runtime lacks this layout, so its results for the other one are transposed."""
    model, feeds = network(operator, sizes, direction="bidirectional")
    expected = {n: np.moveaxis(value, -2, 0) for n, value in run_onnxruntime(model, feeds).items()}
    swapped = {name: value.swapaxes(0, 1) for name, value in feeds.items()}
    batch_first, _ = network(operator, sizes, direction="bidirectional", layout=1)
    batch_first.graph.ClearField("input")
    batch_first.graph.input.extend(make_model(model.graph.node, swapped).graph.input)
    assert_all_close(run_converted(cpuref, batch_first, swapped), expected)


def test_plain_lstm_is_one_layer_for_each_direction():
    kinds = [type(layer.kind) for layer in parse(CASES["LSTM, only the sequence"][0])]
    assert kinds.count(layers.UnidirectionalSequenceLstm) == 2


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (network("GRU", direction="both"), "direction 'both'"),
        (network("RNN", activations=["Swish"]), "activation 'Swish'"),
        (network("LSTM", activations=["Tanh"]), "needs 3 activations"),
        (network("GRU", activations=["Sigmoid", "Elu"], activation_alpha=[0.0, 0.5]), "order is unclear"),
        (network("GRU", sizes=(3000, 1, 1, 1)), "2048 steps"),
    ],
)
def test_refusals(case, reason):
    assert reason in refusal(case[0])
