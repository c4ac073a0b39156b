"""Cases for the operators that keep state in variable tensors."""

import itertools

import numpy as np

from tests.tflite.case import Draw, case, variable
from tests.tflite.models import RELU, RELU6, RELU_N1_TO_1, TANH, Result, Value

draw = Draw(3)
f, w = draw.floats, draw.weights
BATCH, STEPS, FEATURES, UNITS = 2, 4, 3, 5


def sequence(time_major, features=FEATURES):
    return f(STEPS, BATCH, features) if time_major else f(BATCH, STEPS, features)


def gates(*shape, cifg=False):
    return [None if cifg and gate == 0 else w(*shape) for gate in range(4)]


def lstm_parameters(cifg=False, peephole=False, width=None, projection_bias=True):
    """Inputs 1 to 17. A width means a projection."""
    peepholes = gates(UNITS, cifg=cifg)[:3] if peephole else [None] * 3
    projection = [w(width, UNITS), w(width) if projection_bias else None] if width else [None] * 2
    weights = [*gates(UNITS, FEATURES, cifg=cifg), *gates(UNITS, width or UNITS, cifg=cifg)]
    return [*weights, *peepholes, *gates(UNITS, cifg=cifg), *projection]


def lstm_states(width=None):
    return [variable(BATCH, width or UNITS), variable(BATCH, UNITS)]


def lstms():
    variants = [
        ({}, False, {}),
        ({"cifg": True}, False, {"cellClip": 0.4}),
        ({"peephole": True, "width": 2}, False, {"projClip": 0.3}),
        ({"cifg": True, "peephole": True, "width": 2, "projection_bias": False}, True, {}),
        ({}, True, {}),
        *(({}, False, {"fusedActivationFunction": activation}) for activation in (RELU, RELU6)),
    ]
    for shape, layer_norm, options in variants:
        norms = gates(UNITS, cifg=shape.get("cifg")) if layer_norm else []
        inputs = *lstm_parameters(**shape), *lstm_states(shape.get("width")), *norms
        options = {"fusedActivationFunction": TANH} | options
        yield case("LSTM", f(BATCH, FEATURES), *inputs, **options)
        for major in (False, True):
            yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence(major), *inputs, timeMajor=major, **options)
    inputs = f(BATCH, FEATURES), variable(BATCH, UNITS), w(4 * UNITS, FEATURES + UNITS), w(4 * UNITS)
    yield case("LSTM", *inputs, variable(BATCH, UNITS), kernelType=1, fusedActivationFunction=TANH, out=[Result()] * 4)


def bidirectional():
    """LiteRT reads beyond its state if a batch-major LSTM merges its outputs, so that form has no case."""
    for (major, merge), auxiliary in itertools.product(
        ((True, True), (False, False)), ("none", "weighted", "backward")
    ):
        options = {"timeMajor": major, "mergeOutputs": merge, "out": [Result()] * (2 - merge)}
        options["fusedActivationFunction"] = TANH
        extra = None if auxiliary == "none" else sequence(major)
        extra_weights = [w(UNITS, FEATURES) if auxiliary == "weighted" else None for _ in range(8)]
        parameters = *lstm_parameters(), *lstm_parameters(peephole=True), *lstm_states(), *lstm_states()
        yield case("BIDIRECTIONAL_SEQUENCE_LSTM", sequence(major), *parameters, extra, *extra_weights, **options)
        cells = *rnn_cell(), *rnn_cell()
        if major or auxiliary != "backward":
            yield case("BIDIRECTIONAL_SEQUENCE_RNN", sequence(major), *cells, extra, *extra_weights[:2], **options)


def rnn_cell():
    return w(UNITS, FEATURES), w(UNITS, UNITS), w(UNITS), variable(BATCH, UNITS)


def rnns():
    for activation, major in ((TANH, False), (RELU_N1_TO_1, True)):
        options = {"fusedActivationFunction": activation}
        yield case("RNN", f(BATCH, FEATURES), *rnn_cell(), **options)
        yield case("UNIDIRECTIONAL_SEQUENCE_RNN", sequence(major), *rnn_cell(), timeMajor=major, **options)
    for rank, bias in ((1, w(6)), (2, None)):
        inputs = f(BATCH, FEATURES), w(6, FEATURES), w(6, 4), bias, variable(BATCH, 24)
        yield case("SVDF", *inputs, rank=rank, fusedActivationFunction=RELU)


def quantized():
    x, hidden = draw.quantized(BATCH, STEPS, FEATURES, zero=4), (0.004, -10)
    from_input = [draw.quantized_weights(UNITS, FEATURES) for _ in range(4)]
    recurrent = [draw.quantized_weights(UNITS, UNITS) for _ in range(4)]
    biases = [draw.bias(x, weights, UNITS) for weights in from_input]
    states = [
        variable(BATCH, UNITS, dtype=np.int8, scale=hidden[0], zero=hidden[1]),
        variable(BATCH, UNITS, dtype=np.int16, scale=2**-12),
    ]
    inputs = x, *from_input, *recurrent, None, None, None, *biases, None, None, *states, None, None, None, None
    out = Result(np.int8, *hidden)
    options = {"out": out, "intermediates": [Result()] * 4 + [out], "fusedActivationFunction": TANH, "cellClip": 10}
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **options).within(steps=1)

    state, over_time = variable(BATCH, 24, dtype=np.int16, scale=2e-4), Value(draw.stored(6, 4).astype(np.int16), 0.01)
    inputs = draw.quantized(BATCH, FEATURES, zero=4), draw.quantized_weights(6, FEATURES), over_time
    options = {"rank": 2, "fusedActivationFunction": RELU, "out": Result(np.int8, 0.03, -20)}
    yield case("SVDF", *inputs, draw.bias(state, over_time, 3), state, **options).within(steps=1)

    # Hybrid: LiteRT rounds the input and the hidden state to 8 bits at each step.
    inputs = sequence(False), *from_input, *recurrent, None, None, None, *gates(UNITS), None, None, *lstm_states()
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, fusedActivationFunction=TANH).within(2e-2)
    inputs = *inputs[:5], *gates(UNITS), *inputs[9:]
    options = {"fusedActivationFunction": TANH, "diagonalRecurrentTensors": True}
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **options).within(2e-2)


RECURRENT_CASES = [*lstms(), *bidirectional(), *rnns(), *quantized()]
