import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import ConversionError, DataType, MismatchError, Network, TensorInfo, layers
from armconv.accuracy.verification.readback import check_read_back
from armconv.accuracy.verification.ties import differ_only_by_ties
from armconv.ir.kernels.detection import decode_boxes
from armconv.ir.lowering import arithmetic
from tests.support.networks import build, int8, noise, to_int8

ARGMAX = layers.ArgMinMax(layers.ArgMinMaxFunction.Max)
IDS = TensorInfo([64], DataType.Signed32)


def named(x, name):
    x.layer.name = name
    return x


def chain(depth, size=4, faulty=None, factor=1.0001):
    network = Network()
    x = network.add_input("x", TensorInfo([size]))
    for position in range(depth):
        kind = layers.Activation(layers.ActivationFunction.Linear, factor + 0.01 * (position == faulty), 0.0)
        x = network.add(kind, x, name=f"t{position}").output
    network.add_output("y", x)
    return network


@given(st.integers(0, 29))
def test_a_small_fault_is_named_wherever_it_is(position):
    with pytest.raises(MismatchError, match=f"first at 't{position}'"):
        check_read_back(chain(30), chain(30, faulty=position))


def test_a_fault_behind_a_saturated_output_is_found():
    def network(factor):
        return build(
            lambda x: (named(x * factor, "scaled") + 1000).apply(layers.Activation(layers.ActivationFunction.Sigmoid)),
            [8],
        )

    with pytest.raises(MismatchError, match="'scaled'"):
        check_read_back(network(2.0), network(2.1))


def test_a_missing_upper_bound_is_found():
    bounded = layers.Activation(layers.ActivationFunction.BoundedReLu, 6.0, 0.0)
    relu = layers.Activation(layers.ActivationFunction.ReLu)
    with pytest.raises(MismatchError, match="should be 6"):
        check_read_back(build(lambda x: x.apply(bounded), [64]), build(lambda x: x.apply(relu), [64]))


def test_nan_on_one_side_is_a_fault_and_on_both_is_none():
    def logarithm(x):
        return (x - 0.5).apply(layers.ElementwiseUnary(layers.UnaryOperation.Log))

    assert check_read_back(build(logarithm, [64]), build(lambda x: logarithm(x) / 3 * 3, [64])).samples == 2
    with pytest.raises(MismatchError, match="is nan"):
        check_read_back(build(lambda x: x - 0.5, [64]), build(logarithm, [64]))


def test_a_cast_of_nan_may_give_any_integer_but_its_neighbours_may_not():
    def whole_root(x):
        return arithmetic.cast(arithmetic.sqrt(x * 100), DataType.Signed32)

    source = build(whole_root, [64])
    assert check_read_back(source, build(lambda x: whole_root(arithmetic.relu(x)), [64])).samples == 2
    with pytest.raises(MismatchError):
        check_read_back(source, build(lambda x: whole_root(arithmetic.relu(x) + 1), [64]))


def test_other_bindings_are_a_fault():
    with pytest.raises(MismatchError, match=r"Float32\[2, 2\] in the file, but Float32\[4\]"):
        check_read_back(build(lambda x: x + 1, [4]), build(lambda x: x.reshape([2, 2]) + 1, [4]))


def nearly_ones(x, exact):
    ones = x * 1e-9 + 1.5
    return ones if exact else (ones + x * 0.37) - x * 0.37


@pytest.mark.parametrize(
    "decide",
    [
        lambda x: x.apply(ARGMAX),
        lambda x: (x * 2).apply(layers.Floor()),
        lambda x: x.combine(layers.Comparison(layers.ComparisonOperation.GreaterOrEqual), 1.5),
    ],
    ids=["ArgMax", "Floor", "comparison"],
)
def test_ties_are_no_fault(decide, quick_engine, tmp_path):
    networks = [build(lambda x, exact=exact: decide(nearly_ones(x, exact)), [32, 16]) for exact in (True, False)]
    results = []
    for network in networks:
        armconv.save(network, tmp_path / "a.armnn", check=False)
        results.append(quick_engine.run(tmp_path / "a.armnn", {"x0": noise(32, 16)})["y0"])
    assert not np.array_equal(*results)
    assert check_read_back(*networks).samples == 2


def test_the_wrong_extreme_is_no_tie():
    argmin = layers.ArgMinMax(layers.ArgMinMaxFunction.Min)
    with pytest.raises(MismatchError):
        check_read_back(build(lambda x: x.apply(ARGMAX), [4, 16]), build(lambda x: x.apply(argmin), [4, 16]))


@pytest.mark.parametrize("order", [1, -1])
def test_cancellation_is_no_fault_on_either_side(order):
    networks = build(lambda x: x * 0.5, [64]), build(lambda x: (x * 0.5 + 3000) - 3000, [64])
    assert check_read_back(*networks[::order]).samples == 2


def test_steps_of_rounding_do_not_add_up():
    def network(nudge):
        def sines(x):
            for position in range(12):
                real = arithmetic.dequantize(x)
                x = named(
                    to_int8(real.apply(layers.ElementwiseUnary(layers.UnaryOperation.Sin)) * 5 + nudge), f"q{position}"
                )
            return x

        return build(sines, int8([256]))

    assert check_read_back(network(0.0), network(0.01)).tensors == 12
    with pytest.raises(MismatchError, match="'q0'"):
        check_read_back(network(0.0), network(0.15))


def test_float16_is_allowed_only_when_asked_for():
    def halved(x):
        return arithmetic.cast(arithmetic.cast(x, DataType.Float16) * 1.37, DataType.Float32)

    assert check_read_back(build(lambda x: x * 1.37, [64]), build(halved, [64]), float16=True).samples == 1
    with pytest.raises(MismatchError):
        check_read_back(build(lambda x: x * 1.45, [64]), build(halved, [64]), float16=True)


@pytest.mark.parametrize("index", [lambda i: i, lambda i: i + 2, lambda i: i * i * i, lambda i: 2 / i])
def test_random_integers_stay_valid_indices(index):
    network = build(lambda i: i.builder.constant(noise(3, 2)).apply(layers.Gather(), index(i)), IDS)
    assert check_read_back(network, network.copy()).samples == 1


def test_an_index_that_is_never_valid_is_refused():
    network = build(lambda i: i.builder.constant(noise(3, 2)).apply(layers.Gather(), i * 0 + 7), IDS)
    with pytest.raises(ConversionError, match=r"outside an axis(.|\n)*--no-check"):
        check_read_back(network, network.copy())


@pytest.mark.parametrize(
    ("function", "shape", "what"),
    [
        (lambda x: x + 1, [400_000_000], "MiB"),
        (lambda x: x.apply(layers.BatchMatMul(), x), [8000, 8000], "multiply-accumulates"),
        (
            lambda x: x.apply(layers.Pooling2d(layers.PoolingAlgorithm.Max, (1, 1), (10**6,) * 2, ((0, 10**6),) * 2)),
            [1, 2, 2, 1],
            "MiB",
        ),
    ],
)
def test_an_enormous_network_is_refused_before_it_runs(function, shape, what):
    network = build(function, shape)
    with pytest.raises(ConversionError, match=rf"{what}(.|\n)*--no-check"):
        check_read_back(network, network)


def test_memory_does_not_grow_with_depth():
    size = 100_000
    networks = chain(200, size), chain(200, size, factor=1.00011)
    tracemalloc.start()
    assert check_read_back(*networks).tensors == 200
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25 * 4 * size


def test_only_equally_good_detections_may_trade_places():
    kind = layers.DetectionPostProcess(class_count=1, max_detections=3)
    anchors = np.array([[0, 0, 1, 1], [5, 5, 1, 1], [9, 9, 1, 1]], np.float32)
    inputs = np.zeros((1, 3, 4), np.float32), np.array([[[0, 0.9], [0, 0.9], [0, 0.4]]], np.float32), anchors
    ours = kind.compute(*inputs)

    def listing(*rows, shift=0):
        boxes = decode_boxes(inputs[0][0], anchors, kind.scales)[list(rows)] + shift
        return boxes, np.zeros(3), inputs[1][0, list(rows), 1], np.array(3)

    assert differ_only_by_ties(kind, inputs, ours, listing(1, 0, 2), 1e-4)
    assert not differ_only_by_ties(kind, inputs, ours, listing(0, 2, 1), 1e-4)
    assert not differ_only_by_ties(kind, inputs, ours, listing(1, 0, 2, shift=0.1), 1e-4)
