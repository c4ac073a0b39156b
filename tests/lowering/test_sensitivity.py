"""Which tensors reach a discontinuity or a pole, and which have been blurred by trained weights."""

import numpy as np
import pytest

from armconv import DataType, layers
from armconv.ir.lowering import arithmetic, logic, matrices, reduction
from armconv.ir.lowering.sensitivity import Sensitivity, is_blurred, sensitivity
from armconv.layers import ComparisonOperation
from tests.support.networks import build, to_int8, weights

SHAPE = (3, 8)


def trained(x):
    return matrices.fully_connected(x, weights(x, 8, 8))


def summed(x):
    return matrices.fully_connected(x, x.constant_like(np.full((8, 8), 1 / 49)))


READERS = {
    "output": (arithmetic.tanh, Sensitivity.OUTPUT),
    "trained weights": (lambda x: arithmetic.floor(trained(x)), Sensitivity.NONE),
    "8 bits": (to_int8, Sensitivity.NONE),
    "handmade weights": (lambda x: arithmetic.floor(summed(x)), Sensitivity.DISCONTINUITY),
    "comparison": (lambda x: logic.compare(x * 3, ComparisonOperation.Equal, 1), Sensitivity.DISCONTINUITY),
    "cast": (lambda x: arithmetic.cast(x, DataType.Signed32), Sensitivity.DISCONTINUITY),
    "discontinuity before trained weights": (lambda x: trained(arithmetic.floor(x)), Sensitivity.DISCONTINUITY),
    "root": (lambda x: arithmetic.sqrt(arithmetic.square(x)), Sensitivity.POLE),
    "divisor": (lambda x: 1 / x, Sensitivity.POLE),
    "dividend": (lambda x: x / 3, Sensitivity.OUTPUT),
    "difference under a root": (lambda x: arithmetic.sqrt(1 - x), Sensitivity.DISCONTINUITY),
    "normalization": (lambda x: x * reduction.inverse_rms(x, [1], 1e-5), Sensitivity.OUTPUT),
    "large offset": (lambda x: trained(x - 1.7e9), Sensitivity.DISCONTINUITY),
    "mask": (lambda x: trained(x + np.tile([0, -1e9], 4)), Sensitivity.NONE),
    "large angle": (arithmetic.sin, Sensitivity.DISCONTINUITY),
}


@pytest.mark.parametrize("name", READERS)
def test_sensitivity_of_an_input(name):
    function, expected = READERS[name]
    assert sensitivity(build(function, SHAPE).inputs[0].output) is expected


def test_an_epsilon_guards_a_pole_only_back_to_the_square():
    network = build(lambda x: arithmetic.log(summed(arithmetic.square(x)) + 1e-5), SHAPE)
    found = {layer.kind.name: sensitivity(layer.output) for layer in network if layer.outputs}
    assert (found["FullyConnected"], found["Input"]) == (Sensitivity.GUARDED_POLE, Sensitivity.OUTPUT)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (summed, False),
        (lambda x: summed(trained(x)) + x, True),
        (lambda x: summed(arithmetic.floor(trained(x))), False),
    ],
)
def test_trained_weights_blur_until_the_next_discontinuity(function, expected):
    assert is_blurred(build(function, SHAPE).outputs[0].inputs[0].source) is expected


def test_a_new_reader_changes_the_answer_for_all_before_it():
    network = build(lambda x: arithmetic.tanh(x * 3), SHAPE)
    x = network.inputs[0].output
    assert sensitivity(x) is Sensitivity.OUTPUT
    floor = network.add(layers.Floor(), network.outputs[0].inputs[0].source)
    assert sensitivity(x) is Sensitivity.DISCONTINUITY
    network.remove(floor)
    assert sensitivity(x) is Sensitivity.OUTPUT
