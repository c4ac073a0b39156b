"""Each tuning rule: the structure that it leaves, a case where it must not fire, and the numbers on real backends."""

import importlib
import pkgutil
from typing import NamedTuple

import numpy as np
import pytest

import armconv
from armconv import DataType, TensorInfo, layers
from armconv.base.targets import Target
from armconv.compiler import tuning
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.compiler.tuning.choosing import Choice
from armconv.ir.lowering import arithmetic, convolution, indexing, matrices, pooling, reduction, shaping
from tests.support.comparing import assert_all_close, first_difference
from tests.support.engines import CPUACC, GPUACC
from tests.support.networks import build, feeds_for, kinds_in, noise, weights


class Case(NamedTuple):
    """For this backend, `fires` leaves exactly these layers; `declines` is its near miss."""

    backend: str
    input: object
    fires: object
    leaves: str
    declines: object


def conv(x, channels, size=3, groups=1, **settings):
    pads = [(size // 2, size // 2)] * 2
    filters = weights(x, channels, size, size, x.shape[-1] // groups)
    return convolution.convolve(x, filters, weights(x, channels), pads=pads, **settings)


def dilated(x, taps=2, stride=1):
    filters = weights(x, x.shape[3], 1, taps, x.shape[3])
    return convolution.convolve(x, filters, pads=[(0, 0), (5, 5)], dilations=(1, 5), strides=(1, stride))


def deconv(x, filters):
    return x.apply(layers.TransposeConvolution2d(False, (2, 2), ((1, 1), (1, 1))), filters)


def sequence_block(x):
    filtered = convolution.convolve(x, weights(x, 16, 9, 1), weights(x, 16), pads=[(6, 2)])
    mixed = convolution.convolve(arithmetic.relu(filtered), weights(x, 16, 3, 16), pads=[(1, 1)])
    return pooling.pool(mixed, layers.PoolingAlgorithm.Max, [3], strides=[2], pads=[(0, 1)]) * noise(16)


def spectrum(x, length=256, window=1):
    angles = np.outer(np.arange(length // 2 + 1), np.arange(x.shape[-1])) * 2 * np.pi / length
    return matrices.fully_connected(x, x.constant_like(window * np.vstack([np.cos(angles), -np.sin(angles)])))


def dense(x, units, seed=1):
    return matrices.fully_connected(x, weights(x, units, x.shape[-1], seed=seed), weights(x, units, seed=seed))


def heads(x, seed):
    return dense(x, 32, seed).reshape([1, 8, 2, 16]).transpose([0, 2, 1, 3])


def joined_heads(x, axes=(0, 2, 1, 3)):
    return dense(arithmetic.tanh(x).transpose(axes).reshape([-1, 32]), 8)


def scores(x, queries):
    return shaping.along(x, 2, slice(queries)).apply(layers.BatchMatMul(transpose_y=True), x)


def gates(x, functions):
    parts = shaping.split(x, 1, 3)
    return [function(part) for function, part in zip(functions, parts, strict=True)]


def mean_square(x, function=arithmetic.square):
    return arithmetic.linear(reduction.mean(function(x), [1]), 1, 1e-5)


def embedding(ids, shape):
    inside = arithmetic.maximum(arithmetic.minimum(ids, 9), 0)
    return indexing.gather(weights(ids, 10, 4), inside).reshape(shape)


def windows(x):
    return x.reshape([2, 4, 2, 4, 8]).transpose([0, 2, 1, 3, 4]).reshape([4, 16, 8])


def between_activations(function):
    return lambda x: arithmetic.tanh(function(arithmetic.sigmoid(x)))


def gru(x, seed=1):
    units = x.shape[2] // 3
    hidden = x.builder.full((x.shape[1], units), 0.0)
    return x.apply(layers.Gru(True), hidden, weights(x, 3 * units, units, seed=seed), weights(x, 3 * units, seed=seed))


def lstm(x, units=3, peephole=False):
    kind = layers.UnidirectionalSequenceLstm(peephole=peephole)
    shapes = {"input": (units, x.shape[2]), "recurrent": (units, units)}
    sizes = [shapes.get(name.partition("_to_")[0], (units,)) for name in kind.parameter_names]
    parameters = [weights(x, *shape, seed=seed) for seed, shape in enumerate(sizes)]
    state = x.builder.full((x.shape[0], units), 0.0)
    return x.builder.add_multiple(kind, x, state, state, *parameters)[-1]


CASES = {
    "convolve_by_phases": Case(
        "CpuAcc",
        (1, 8, 8, 16),
        lambda x: deconv(x, weights(x, 8, 4, 4, 16)),
        "Convolution2d DepthToSpace",
        lambda x: deconv(x, x.builder.constant(noise(8, 4, 4, 16) * np.inf)),
    ),
    "convolve_few_channels": Case(
        "CpuAcc",
        (1, 32, 32, 2),
        between_activations(lambda x: conv(x, 2)),
        "Activation Reshape Convolution2d Activation Reshape Activation",
        between_activations(lambda x: conv(x, 2, dilations=(1, 2))),
    ),
    "gather_dilated_cells": Case(
        "CpuAcc",
        (1, 24, 23, 32),
        between_activations(lambda x: conv(x, 32, dilations=(2, 3))),
        "Activation Reshape Pad Reshape Gather Reshape Convolution2d Reshape Gather Reshape Activation",
        between_activations(lambda x: conv(x, 32, dilations=(2, 3), strides=(2, 2))),
    ),
    "fold_dilation_into_height": Case(
        "CpuAcc",
        (1, 1, 1024, 16),
        lambda x: arithmetic.relu(dilated(arithmetic.relu(x))),
        "Activation Reshape Pad Reshape Convolution2d Reshape Slice Activation Reshape",
        lambda x: arithmetic.relu(dilated(arithmetic.relu(x), stride=2)),
    ),
    "flatten_rows": Case(
        "CpuAcc",
        (500, 1),
        between_activations(arithmetic.sqrt),
        "Activation Reshape ElementwiseUnary Reshape Activation",
        between_activations(lambda x: arithmetic.rsqrt(x.reshape([500]))),
    ),
    "single_channel_as_depthwise": Case(
        "GpuAcc", (1, 8, 8, 1), lambda x: conv(x, 16), "DepthwiseConvolution2d", lambda x: conv(x, 8, size=1)
    ),
    "multiply_by_columns": Case(
        "CpuAcc",
        (1, 4, 128, 64),
        lambda x: scores(x, 1),
        "Slice Reshape Activation BatchMatMul Activation Reshape Activation",
        lambda x: scores(x, 32),
    ),
    "join_groups": Case(
        "GpuAcc",
        (1, 6, 6, 8),
        lambda x: conv(x, 8, groups=2),
        "Convolution2d",
        lambda x: shaping.concat([conv(shaping.along(x, 3, slice(4)), 4), conv(x, 4)], 3),
    ),
    "convolve_over_heads": Case(
        "GpuAcc",
        (1, 2, 8, 16),
        joined_heads,
        "Activation Convolution2d Reshape",
        lambda x: joined_heads(x, (0, 3, 1, 2)),
    ),
    "mean_as_pooling": Case(
        "GpuAcc", (1, 6, 6, 8), lambda x: reduction.mean(x, [1, 2]), "Pooling2d", lambda x: reduction.mean(x, [2, 3])
    ),
    "softmax_of_two_as_sigmoid": Case(
        "CpuAcc", (500, 2), reduction.softmax, "FullyConnected Activation", lambda x: reduction.softmax(x, 0)
    ),
    "offset_before_mean": Case(
        "GpuAcc", (4, 8), mean_square, "Multiplication Activation Mean", lambda x: mean_square(x, arithmetic.absolute)
    ),
    "square_as_product": Case(
        "GpuAcc",
        (4, 8),
        lambda x: arithmetic.sigmoid(arithmetic.square(x)),
        "Multiplication Activation",
        arithmetic.square,
    ),
    "transform_in_two_stages": Case(
        "CpuAcc",
        (24, 200),
        spectrum,
        "Transpose Reshape Slice BatchMatMul Reshape BatchMatMul Activation Reshape Gather "
        "Reshape Transpose Reshape Slice",
        lambda x: spectrum(x, window=np.linspace(1, 1.001, 200)),
    ),
    "stand_upright": Case(
        "CpuAcc",
        (2, 130, 16),
        sequence_block,
        None,
        lambda x: sequence_block(shaping.along(x, 1, slice(3))),
    ),
    "regroup_rows": Case(
        "CpuAcc",
        (1, 32, 32, 3),
        between_activations(lambda x: x * noise(3)),
        "Activation Reshape Multiplication Activation Reshape",
        between_activations(lambda x: x * noise(1, 32, 32, 3)),
    ),
    "scale_and_shift_as_depthwise": Case(
        "GpuAcc",
        (1, 4, 4, 8),
        lambda x: x * noise(8) + noise(8, seed=1),
        "DepthwiseConvolution2d",
        lambda x: x * noise(4, 1) + noise(8),
    ),
    "lengthen_rows": Case(
        "CpuAcc",
        (1, 32, 32, 1),
        between_activations(lambda x: shaping.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])),
        "Activation Reshape Pad Activation Reshape",
        between_activations(lambda x: shaping.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], mode="reflect")),
    ),
    "copy_instead_of_reshaping": Case(
        "CpuAcc",
        (500, 1),
        lambda x: x.reshape([1, 500]),
        "Activation Reshape Activation",
        lambda x: arithmetic.tanh(arithmetic.sigmoid(x).reshape([1, 500])),
    ),
    "fuse_rearrangements": Case("GpuAcc", (8, 8, 8), windows, "Reshape Gather", lambda x: x.transpose([1, 0, 2])),
    "gather_in_shape": Case(
        "GpuAcc",
        TensorInfo((2, 3), DataType.Signed32),
        lambda ids: embedding(ids, (2, 3, 4)),
        "Minimum Maximum Gather",
        lambda ids: embedding(ids, (2, 12)),
    ),
    "activate_before_slicing": Case(
        "GpuAcc",
        (1, 24),
        lambda x: gates(x, [arithmetic.sigmoid, arithmetic.tanh, arithmetic.sigmoid]),
        "Activation Slice Slice Slice Activation",
        lambda x: gates(x, [arithmetic.sigmoid, arithmetic.tanh, arithmetic.relu]),
    ),
    "join_sibling_products": Case(
        "GpuAcc",
        (8, 16),
        lambda x: [heads(x, seed) for seed in (1, 2, 3)],
        "FullyConnected Reshape Gather Gather Gather",
        lambda x: [heads(x, 1), heads(arithmetic.tanh(x), 2)],
    ),
    "rearrange_rows": Case(
        "GpuAcc",
        (1, 2, 3, 8),
        lambda x: dense(arithmetic.relu(dense(x, 16)), 8) + x,
        "Convolution2d Activation Convolution2d Addition",
        lambda x: dense(x.reshape([4, 12]), 8),
    ),
    "unroll_recurrence": Case("CpuAcc", (1, 3, 4), lstm, None, lambda x: lstm(x, peephole=True)),
    "unroll_side_by_side": Case(
        "GpuAcc", (3, 2, 6), lambda x: [gru(x), gru(-x, 2)], None, lambda x: gru(shaping.tile(gru(x), [1, 1, 3]))
    ),
}


def tuned(name, form, backend=None):
    """The network as it would be written, and what fired."""
    case = CASES[name]
    network = build(getattr(case, form), case.input)
    return network, prepare(network, Goal(Target(backend=backend or case.backend), validate_stages=True))


def tuning_rules():
    modules = [
        importlib.import_module(f"armconv.compiler.tuning.{x.name}") for x in pkgutil.iter_modules(tuning.__path__)
    ]
    return {x.name: x for module in modules for x in vars(module).values() if isinstance(x, Choice)}


def test_every_rule_has_a_case():
    whole_network_rewrites = {
        "join_sibling_products",
        "stand_upright",
        "rearrange_rows",
        "unroll_recurrence",
        "unroll_side_by_side",
    }
    assert tuning_rules().keys() | whole_network_rewrites == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_fires_and_leaves_this_structure(name):
    network, fired = tuned(name, "fires")
    assert fired[name]
    if CASES[name].leaves is None:
        assert not kinds_in(network).keys() & {"Gru", "UnidirectionalSequenceLstm"}
    else:
        assert sorted(kinds_in(network).elements()) == sorted(CASES[name].leaves.split())


@pytest.mark.parametrize("name", CASES)
def test_declines_a_near_miss(name):
    network, fired = tuned(name, "declines")
    assert name not in fired
    if rule := tuning_rules().get(name):
        assert any(isinstance(layer.kind, rule.kinds) for layer in network), "the rule was never tried"


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_tuned_for_cpu_ref(name):
    assert not tuned(name, "fires", "CpuRef")[1].keys() & CASES.keys()


@pytest.mark.parametrize("engine", [CPUACC, GPUACC], ids=str)
def test_keeps_the_numbers(engine, cpuref, tmp_path):
    names = [name for name, case in CASES.items() if case.backend == engine.backend]
    plain = {}
    optimized = {}
    for name in names:
        network = build(CASES[name].fires, CASES[name].input)
        armconv.save(network, tmp_path / f"{name}.plain")
        armconv.save(network, tmp_path / name, optimize=True, backend=engine.backend)
        plain[tmp_path / f"{name}.plain"] = optimized[tmp_path / name] = feeds_for(network)
    results = zip(names, engine.installed().run_many(optimized), cpuref.run_many(plain), strict=True)
    assert {name: first_difference(actual, expected) for name, actual, expected in results} == dict.fromkeys(names)


def test_a_weight_that_is_nan_meets_no_more_zeros(cpuref, tmp_path):
    filters = noise(8, 3, 3, 16)
    filters[0, 0, 0, 0] = np.nan
    network = build(lambda x: deconv(x, x.builder.constant(filters)), (1, 8, 8, 16))
    armconv.save(network, tmp_path / "plain")
    armconv.save(network, tmp_path / "tuned", optimize=True, backend="CpuAcc")
    feeds = feeds_for(network)
    assert_all_close(cpuref.run(tmp_path / "tuned", feeds), cpuref.run(tmp_path / "plain", feeds))


@pytest.mark.parametrize(("length", "depth"), [(400, 400), (225, 225), (512, 301), (1024, 1024)])
def test_a_transform_in_two_stages_is_numpys(length, depth, cpuref, tmp_path):
    network = build(lambda x: spectrum(x, length), (32, depth))
    assert "transform_in_two_stages" in armconv.convert(network, tmp_path / "tuned.armnn", backend="CpuAcc").rewrites
    feeds = feeds_for(network)
    (found,) = cpuref.run(tmp_path / "tuned.armnn", feeds).values()
    expected = np.fft.rfft(*feeds.values(), length)
    np.testing.assert_allclose(found, np.hstack([expected.real, expected.imag]), atol=1e-6 * np.abs(expected).max())


def test_every_window_of_a_sequence_runs_down_a_column():
    network, _ = tuned("stand_upright", "fires")
    windows = [layer for layer in network.topological_order() if hasattr(layer.kind, "strides")]
    assert [layer.output.info.shape[1:3] for layer in windows] == [(130, 1), (130, 1), (65, 1)]


def test_recurrences_side_by_side_take_the_layers_of_one():
    def layer_count(function):
        network = build(function, (16, 1, 6))
        prepare(network, Goal(Target(backend="GpuAcc"), validate_stages=True))
        return kinds_in(network).total()

    assert layer_count(lambda x: [gru(x, seed) for seed in range(4)]) < 1.2 * layer_count(gru)


def test_the_channels_of_a_picture_are_moved_by_two_transposes_of_wide_matrices():
    network = build(between_activations(lambda x: x.move_axis(1, 3)), (1, 3, 64, 64))
    prepare(network, Goal(Target(backend="CpuAcc"), validate_stages=True))
    transposes = [layer for layer in network.topological_order() if isinstance(layer.kind, layers.Transpose)]
    assert [layer.input_infos[0].shape for layer in transposes] == [(192, 4, 16), (192, 4, 16)]


@pytest.mark.parametrize("taps", [3, 5, 7])
def test_dilated_sequences_by_winograds_method(taps, cpuacc, cpuref, tmp_path):
    network = build(lambda x: dilated(x, taps), (1, 1, 251, 64))
    armconv.save(network, tmp_path / "plain")
    armconv.save(network, tmp_path / "tuned", optimize=True, backend="CpuAcc")
    assert kinds_in(armconv.load(tmp_path / "tuned"))["Pad"] == 1
    feeds = feeds_for(network)
    # The method's own error is about 1e-5, dilated or not.
    assert_all_close(cpuacc.run(tmp_path / "tuned", feeds), cpuref.run(tmp_path / "plain", feeds), 5e-5)
