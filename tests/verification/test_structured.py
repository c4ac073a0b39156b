"""Structured samples find what noise does not, and let every right way of rounding pass."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import DataType, MismatchError, TensorInfo, layers
from armconv.accuracy.verification.readback import check_read_back
from armconv.frontend.samples import Pattern, SampleOptions, structured_samples
from armconv.frontend.samples.patterns import draw_pattern
from armconv.ir.lowering import arithmetic, reduction
from armconv.layers import ActivationFunction, ComparisonOperation, UnaryOperation
from tests.onnx.models import floats, make_model, node
from tests.support.networks import build, noise, weights
from tests.verification.sources import save_onnx

MASK = (1, 16, 16, 1)
EPOCH = 1.7e9


def box(x, weight):
    return x.apply(layers.Convolution2d(), x.builder.constant(np.full((1, 7, 7, 1), weight, np.float32)))


def divided(x, number):
    return x.combine(layers.ElementwiseBinary(layers.BinaryOperation.Div), number)


def reaches(x, threshold):
    return x.combine(layers.Comparison(ComparisonOperation.GreaterOrEqual), threshold)


def equals(x, number):
    return x.combine(layers.Comparison(ComparisonOperation.Equal), number)


def unary(x, operation):
    return x.apply(layers.ElementwiseUnary(operation))


def sigmoid(x):
    return x.apply(layers.Activation(ActivationFunction.Sigmoid))


def shares(x):
    return x / reduction.reduce_sum(x, [1])


# A source, a file that noise from -16 to 16 does not tell from it, their input, and the sample that does.
WRONG = {
    "folded divisor": (
        lambda x: reaches(divided(box(x, 1), 49), 1),
        lambda x: reaches(box(x, 1) * np.float32(1 / 49 - 2e-9), 1),
        MASK,
        Pattern.MASK,
    ),
    "offset multiplied out": (
        lambda t: 1 / (1 + unary(divided(t - EPOCH, -600), UnaryOperation.Exp)),
        lambda t: sigmoid(arithmetic.linear(t, 1 / 600, -EPOCH / 600)),
        (16,),
        Pattern.SPREAD,
    ),
    "lost tail": (
        lambda x: shares(unary(x * 0.5, UnaryOperation.Exp)),
        lambda x: shares(unary(x * 0.5, UnaryOperation.Exp) + 8 - 8),
        (2, 8),
        Pattern.NEGATIVE,
    ),
    "cancellation added": (lambda x: x * 0.5, lambda x: (x * 0.5 + 30000) - 30000, (64,), Pattern.ZEROS),
    "strict comparison": (
        lambda x: reaches(x, 0),
        lambda x: x.combine(layers.Comparison(ComparisonOperation.Greater), 0),
        (8,),
        Pattern.ZEROS,
    ),
    "integers through float": (
        lambda i: arithmetic.maximum(i, 0),
        lambda i: arithmetic.cast(arithmetic.relu(arithmetic.cast(i, DataType.Float32)), DataType.Signed32),
        TensorInfo((8,), DataType.Signed32),
        Pattern.OFFSET,
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_file_that_is_right_only_on_noise_is_found(name):
    source, file, info, pattern = WRONG[name]
    with pytest.raises(armconv.ConversionError, match=f"on an input with {pattern.value}"):
        check_read_back(build(source, info), build(file, info))
    report = armconv.verify(build(source, info), build(file, info))
    assert report.exit_status == 1
    assert report.results[0].differs or pattern.value in report.first_divergence.detail


def trained(x):
    return x.apply(layers.Convolution2d(), weights(x, 4, 3, 3, 1))


# Two ways to round, of which neither is exact.
RIGHT = {
    "inexact weights": (lambda x: reaches(box(x, 1 / 49), 1), lambda x: reaches(divided(box(x, 1), 49), 1)),
    "equal by rounding": (
        lambda x: equals(box(x, 1) * np.float32(1 / 49), 1),
        lambda x: equals(divided(box(x, 1), 49), 1),
    ),
    "inexact factor": (
        lambda x: (x * 0.1 * 10).apply(layers.Floor()),
        lambda x: (x * 10 * 0.1).apply(layers.Floor()),
    ),
    "root of a variance": (
        lambda x: arithmetic.sqrt(arithmetic.absolute(box(x * x, 1 / 49) - arithmetic.square(box(x, 1 / 49)))),
        lambda x: arithmetic.sqrt(arithmetic.absolute(box(x * x, 1) / 49 - arithmetic.square(box(x, 1) / 49))),
    ),
    "trained weights": (lambda x: reaches(trained(x) / 3, 0), lambda x: reaches(trained(x / 3), 0)),
    "overflow avoided": (
        lambda x: 1 / (1 + unary(1 + unary(x, UnaryOperation.Exp), UnaryOperation.Log)),
        lambda x: (
            1
            / (
                1
                + arithmetic.relu(x)
                + unary(1 + unary(-arithmetic.absolute(x), UnaryOperation.Exp), UnaryOperation.Log)
            )
        ),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_another_way_to_round_is_no_mismatch(name):
    source, file = (build(function, MASK) for function in RIGHT[name])
    assert check_read_back(source, file).structured_samples == len(Pattern)
    # Noise never makes the two sides equal, so that output is constant.
    status = 4 if name == "equal by rounding" else 0
    assert [armconv.verify(source, file, seed=seed).exit_status for seed in range(3)] == [status] * 3


def test_a_function_that_the_framework_approximates_passes(tmp_path):
    """ONNX Runtime's Sigmoid has no correct digit at -20, which the quotient magnifies."""
    nodes = [node("Sigmoid", "x", "s"), node("ReduceMax", "s", "peak"), node("Div", "s peak", "y")]
    source = save_onnx(tmp_path, nodes, {"x": floats(2, 8)}, {})
    report = armconv.convert(source, verify=True)
    assert "and at 4 tensors on 7 structured samples" in report.verification.summary


def test_a_variance_that_the_framework_loses_beside_an_offset_passes(tmp_path):
    """ONNX Runtime's GroupNormalization subtracts the square of the mean from the mean of the squares."""
    nodes = [node("GroupNormalization", "x scale shift", "y", num_groups=2)]
    constants = {"scale": floats(4), "shift": floats(4)}
    source = tmp_path / "model.onnx"
    onnx.save(make_model(nodes, {"x": floats(2, 4, 3, 3)}, constants, opset=21), source)
    assert "7 structured samples" in armconv.convert(source, verify=True).verification.summary


def test_a_stated_range_keeps_structured_samples_away_from_the_fault():
    source, file, info, _ = WRONG["lost tail"]
    assert armconv.verify(build(source, info), build(file, info), input_ranges={"x0": (-2, 2)}).passed


def test_own_inputs_get_no_structured_samples():
    network = build(arithmetic.tanh, (8,))
    assert "structured" not in armconv.verify(network, network.copy(), inputs={"x0": noise(8)}).summary


def test_only_the_first_layers_of_a_large_network_are_run():
    def chain(x):
        for position in range(8):
            x = arithmetic.tanh(x)
            x.layer.name = f"step{position}"
        return x

    network = build(chain, (400_000,))
    assert "and at 3 tensors on 7 structured samples" in check_read_back(network, network.copy()).compared


def test_indices_reach_both_ends_of_their_table():
    ids = TensorInfo((64,), DataType.Signed32)
    network = build(lambda i: i.builder.constant(noise(500, 2)).apply(layers.Gather(), i), ids)
    drawn = np.array([feeds["x0"] for _, feeds in structured_samples(network, SampleOptions())])
    assert (drawn.min(), drawn.max()) == (0, 499)


@given(
    st.sampled_from(Pattern),
    st.lists(st.integers(1, 6), min_size=1, max_size=4),
    st.lists(st.integers(-(2**24), 2**24), min_size=2, max_size=2).map(sorted),
    st.sampled_from([np.float32, np.int64]),
)
def test_a_pattern_keeps_its_shape_its_type_and_its_limits(pattern, shape, limits, dtype):
    values = draw_pattern(pattern, (noise(*shape) * 3).astype(dtype), limits, np.random.default_rng(0), [EPOCH])
    assert (values.shape, values.dtype) == (tuple(shape), dtype)
    assert limits[0] <= values.min() <= values.max() <= limits[1]


def test_the_message_of_convert_says_that_the_fault_is_armconvs():
    source, file, info, _ = WRONG["strict comparison"]
    with pytest.raises(MismatchError, match="This is a bug in armconv"):
        check_read_back(build(source, info), build(file, info))
