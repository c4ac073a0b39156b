"""Each rewrite: the numbers that it keeps, the structure that it leaves, and a case where it must not fire."""

import importlib
import itertools
import pkgutil
from typing import NamedTuple

import numpy as np
import pytest

import armconv
from armconv import DataType, Quantization, TensorInfo, layers
from armconv.base.targets import Target
from armconv.compiler import passes
from armconv.compiler.goal import Goal
from armconv.graph import SourceOperator
from armconv.ir.lowering import arithmetic, convolution, matrices, pooling, reduction, sensitivity, shaping
from armconv.ir.rewrite import RewriteRule, cleanup
from armconv.layers import DataLayout, PoolingAlgorithm
from tests.support.comparing import assert_all_close
from tests.support.networks import build, feeds_for, int8, kinds_in, noise, to_int8, weights

IMAGE = (1, 6, 6, 4)
SPATIAL_PADS = [(0, 0), (1, 1), (0, 1), (0, 0)]


class Case(NamedTuple):
    """`fires` leaves exactly these layers; `declines` is its near miss."""

    fires: object
    leaves: str
    declines: object
    input: object = IMAGE


def conv(x, size=3, **settings):
    return convolution.convolve(x, weights(x, 4, size, size, x.shape[-1]), weights(x, 4), **settings)


def scores_of_repeated(x, shape):
    """Six heads against three keys, which are repeated one by one or all together, as the shape has it."""
    keys = shaping.along(x, 1, slice(3)).reshape(shape)
    repeated = shaping.tile(keys, [2 if size == 1 else 1 for size in shape]).reshape(x.shape)
    return matrices.matmul(x, repeated.move_axis(2, 3))


def nchw_conv(x, seed=1):
    return convolution.convolve(x, weights(x, 4, 4, 3, 3, seed=seed), pads=[(1, 1)] * 2, channels_first=True)


def int8_weights(x, *shape, per_axis=False):
    quantization = Quantization(np.linspace(0.002, 0.004, shape[0]), axis=0) if per_axis else Quantization(0.003)
    info = TensorInfo(shape, DataType.QSymmS8 if per_axis else DataType.QAsymmS8, quantization)
    return arithmetic.dequantize(x.builder.constant(np.clip(noise(*shape) * 40, -127, 127).round(), info))


def int8_conv(x):
    return convolution.convolve(arithmetic.dequantize(x), int8_weights(x, 4, 3, 3, 4, per_axis=True), weights(x, 4))


def also_output(function, of):
    """Keep the tensor in the middle of a pattern as an output, so that nothing may absorb it."""
    return lambda x: (middle := of(x), function(middle))


def preprocess(x):
    return x.apply(layers.Preprocess((2, 0, 1, 3), (0.5, 1, 2, -3), (1, 0, -1, 2), step=1))


def batch_norm(x):
    statistics = [x.builder.constant(np.abs(noise(4, seed=seed)) + 0.5) for seed in range(4)]
    return x.apply(layers.BatchNormalization(), *statistics)


def shuffle(x, axes=(0, 1, 2, 4, 3)):
    return x.reshape([1, 6, 6, 2, 2]).transpose(axes).reshape(IMAGE)


def dilated(x, between=lambda x: x):
    phases = x.apply(layers.SpaceToBatchNd((2, 2), ((2, 2), (2, 2))))
    return between(conv(phases)).apply(layers.BatchToSpaceNd((2, 2)))


def depth_to_space(x, crops=((0, 0), (0, 0))):
    return x.transpose([3, 1, 2, 0]).apply(layers.BatchToSpaceNd((2, 2), crops))


def unfolded_constant(x):
    return x + x.builder.place(layers.Activation(layers.ActivationFunction.Abs), weights(x, *IMAGE))[0]


def flatten_and_dense(x):
    return matrices.fully_connected(x.reshape([1, -1]), weights(x, 3, x.size))


def max_pool(x):
    return pooling.pool(x, PoolingAlgorithm.Max, [2, 2])


def first_of(x):
    return shaping.along(x, 3, slice(4))


def to_half(x):
    return arithmetic.cast(x, DataType.Float16)


def centred(x):
    return x - reduction.mean(x, [3])


def deviation(x, epsilon=1e-5):
    return arithmetic.sqrt(reduction.mean(arithmetic.square(x), [3]) + epsilon)


def by_moments(x, scaled=lambda x: x):
    mean = reduction.mean(x, [3])
    scale = arithmetic.rsqrt(reduction.mean(arithmetic.squared_difference(x, mean), [3]) + 1e-3) * noise(4)
    return scaled(x) * scale + (x.constant_like(noise(4, seed=1)) - mean * scale)


def conv_1d(x, seed=1):
    return convolution.convolve(x, weights(x, 4, 4, 3, seed=seed), pads=[(1, 1)], channels_first=True)


def conv_3d(x, depth):
    return convolution.convolve(x, weights(x, 4, depth, 3, 3, 2))


def rotated_halves(x, factor):
    first, second = shaping.split(x, 3, 2)
    return shaping.concat([second * factor, first], 3) * noise(6, 4)


def keys_as_matrices(x, shape):
    return matrices.matmul(x, x.reshape([6, 6, 4]).move_axis(1, 2).reshape(shape))


def layer_norm(x):
    return x.apply(layers.Standardize((x.rank - 1,), 1e-5))


def feed_forward(x):
    hidden = arithmetic.relu(matrices.fully_connected(x, weights(x, 128, 32)))
    return x + matrices.fully_connected(hidden, weights(x, 32, 128))


CASES = {
    "select_rows_early": Case(
        lambda x: shaping.along(feed_forward(x), 0, slice(1)),
        "Slice FullyConnected Activation FullyConnected Addition",
        also_output(lambda x: shaping.along(x, 0, slice(1)), feed_forward),
        (40, 32),
    ),
    "centre_streams": Case(
        lambda x: layer_norm(conv(x) + noise(4)),
        "Convolution2d Standardize",
        also_output(layer_norm, conv),
    ),
    "recognise_gelu": Case(
        lambda x: x * (arithmetic.erf(x / 2**0.5) + 1) * 0.5, "Activation", lambda x: x * (arithmetic.erf(x) + 1) * 0.5
    ),
    "recognise_sigmoid": Case(
        lambda x: x / (1 + arithmetic.exp(-x)), "Activation Multiplication", lambda x: x / (2 + arithmetic.exp(-x))
    ),
    "recognise_normalization": Case(
        lambda x: (y := centred(x)) / deviation(y), "Standardize", lambda x: x / deviation(centred(x))
    ),
    "recognise_normalization_by_moments": Case(
        by_moments, "Standardize Multiplication Addition", lambda x: by_moments(x, arithmetic.tanh)
    ),
    "hoist_factor_into_weights": Case(
        lambda x: matrices.matmul(conv(x, 1), x.move_axis(2, 3)) / 8,
        "Convolution2d BatchMatMul",
        lambda x: matrices.matmul(x, x.move_axis(2, 3)) / 8,
    ),
    "fold_affine_into_next_weights": Case(
        lambda x: conv(x.apply(layers.Standardize((3,), 1e-5)) * noise(4) + noise(4, seed=1), 1),
        "Standardize Convolution2d",
        lambda x: conv(x.apply(layers.Standardize((3,), 1e-5)) + noise(4), pads=[(1, 1)] * 2),
    ),
    "fold_signs_of_operands": Case(
        lambda x: rotated_halves(x, -1), "Slice Slice Concat Multiplication", lambda x: rotated_halves(x, -3)
    ),
    "merge_constant_terms": Case(
        lambda x: x + noise(4) + noise(6, 1), "Addition", lambda x: x + np.full(4, 2.0**23) + np.full(4, -(2.0**23))
    ),
    "transpose_matrices_last": Case(
        lambda x: keys_as_matrices(x, [1, 6, 4, 6]), "BatchMatMul", lambda x: keys_as_matrices(x, [6, 6, 4, 1])
    ),
    "transpose_before_reshape": Case(
        lambda x: conv_1d(arithmetic.tanh(conv_1d(x)) + x, 2),
        "Transpose Reshape Convolution2d Reshape Activation Addition Reshape Convolution2d Reshape Transpose",
        lambda x: nchw_conv(arithmetic.tanh(x.reshape([1, 6, 6])).reshape([1, 4, 3, 3])),
        (1, 4, 9),
    ),
    "transpose_after_reshape": Case(
        conv_1d, "Transpose Reshape Convolution2d Reshape Transpose", lambda x: conv_1d(x).reshape([1, 6, 6]), (1, 4, 9)
    ),
    "flat_convolution_as_2d": Case(
        lambda x: conv_3d(x, 1), "Reshape Convolution2d Reshape", lambda x: conv_3d(x, 2), (1, 3, 5, 5, 2)
    ),
    "fold_constants": Case(unfolded_constant, "Addition", arithmetic.absolute),
    "drop_identity": Case(
        lambda x: arithmetic.clip(x, -6.6, 6.3), "", lambda x: arithmetic.clip(x, -6.6, 6), int8(IMAGE)
    ),
    "drop_neutral_operand": Case(lambda x: x * np.ones(4), "", lambda x: x * np.ones((2, 1, 1, 4))),
    "cancel_inverse_casts": Case(
        lambda x: to_half(arithmetic.to_float(x)),
        "",
        lambda x: arithmetic.to_float(to_half(arithmetic.to_float(x) * 1.001)),
        TensorInfo(IMAGE, DataType.Float16),
    ),
    "merge_reshapes": Case(
        lambda x: x.reshape([6, -1]).reshape([-1]),
        "Reshape",
        lambda x: arithmetic.tanh(x.reshape([6, -1])).reshape([-1]),
    ),
    "merge_transposes": Case(
        lambda x: x.move_axis(1, 3).move_axis(1, 2), "Transpose", lambda x: max_pool(x.move_axis(1, 3)).move_axis(1, 2)
    ),
    "transpose_as_reshape": Case(lambda x: x.move_axis(0, 2), "Reshape", lambda x: x.move_axis(1, 2)),
    "merge_slices": Case(
        lambda x: shaping.along(shaping.flip(x, [1]), 1, slice(1, 4)),
        "StridedSlice",
        lambda x: shaping.along(arithmetic.tanh(shaping.flip(x, [1])), 1, slice(1, 4)),
    ),
    "slice_one_operand_of_concat": Case(
        lambda x: first_of(shaping.concat([arithmetic.tanh(x), x], 3)),
        "Activation",
        lambda x: shaping.along(shaping.concat([arithmetic.tanh(x), x], 3), 3, slice(5)),
    ),
    "merge_concats": Case(
        lambda x: shaping.concat([x, shaping.concat([x, x], 3)], 3),
        "Concat",
        also_output(lambda x: shaping.concat([x, x], 3), lambda x: shaping.concat([x, x], 3)),
    ),
    "fold_transpose_into_matmul": Case(
        lambda x: matrices.matmul(x, x.move_axis(2, 3)),
        "BatchMatMul",
        lambda x: matrices.matmul(x, x.reshape([1, 4, 6, 6]).transpose([0, 3, 1, 2])),
    ),
    "share_repeated_matrices": Case(
        lambda x: scores_of_repeated(x, [3, 1, 6, 4]),
        "Slice Reshape BatchMatMul Reshape",
        lambda x: scores_of_repeated(x, [1, 3, 6, 4]),
    ),
    "recognise_channel_shuffle": Case(shuffle, "ChannelShuffle", lambda x: shuffle(x, (0, 1, 3, 2, 4))),
    "fold_affine_into_weights": Case(
        lambda x: batch_norm(1 - conv(x) * noise(4) + noise(4)) / 3,
        "Convolution2d",
        also_output(lambda x: x * noise(4), conv),
    ),
    "batch_norm_as_affine": Case(batch_norm, "Multiplication Addition", lambda x: batch_norm(to_int8(x))),
    "fold_transpose_into_weights": Case(
        lambda x: flatten_and_dense(x.move_axis(3, 1)),
        "Reshape FullyConnected",
        also_output(flatten_and_dense, lambda x: x.move_axis(3, 1)),
    ),
    "fold_pad_into_convolution": Case(
        lambda x: conv(shaping.pad(x, SPATIAL_PADS), pads=[(1, 0), (0, 1)]),
        "Convolution2d",
        lambda x: (conv(shaping.pad(x, SPATIAL_PADS, 1)), conv(shaping.pad(x, SPATIAL_PADS, mode="reflect"))),
    ),
    "fold_pad_into_pooling": Case(
        lambda x: pooling.pool(shaping.pad(x, SPATIAL_PADS), PoolingAlgorithm.Average, [2, 2]),
        "Pooling2d",
        lambda x: max_pool(shaping.pad(x, SPATIAL_PADS)),
    ),
    "recognise_dilated_convolution": Case(dilated, "Convolution2d", lambda x: dilated(x, max_pool)),
    "recognise_depth_to_space": Case(depth_to_space, "DepthToSpace", lambda x: depth_to_space(x, ((0, 1), (0, 0)))),
    "scalar_operand_as_activation": Case(lambda x: x * 3 + 1, "Activation", lambda x: x / 3),
    "divide_hard_swish": Case(
        lambda x: arithmetic.clip(x, 0, 6) / 6, "Activation Activation", lambda x: arithmetic.clip(x, 0, 5) / 6
    ),
    "merge_exact_linears": Case(lambda x: x * 2 + 5, "Activation", lambda x: x * 3 + 5),
    "merge_linears": Case(lambda x: x * 3 * 5, "Activation", lambda x: x + 1.5 * 2**23 - 1.5 * 2**23),
    "merge_clamps": Case(
        lambda x: arithmetic.minimum(arithmetic.relu(x), 1),
        "Activation",
        also_output(lambda x: arithmetic.clip(x, -1, 1), arithmetic.relu),
    ),
    "recognise_hard_swish": Case(
        lambda x: x * arithmetic.clip(x + 3, 0, 6) / 6, "Activation", lambda x: x * arithmetic.hard_sigmoid(x, 0.2, 0.5)
    ),
    "recognise_leaky_relu": Case(
        lambda x: arithmetic.maximum(x * 0.1, x), "Activation", lambda x: arithmetic.maximum(x * 2, x)
    ),
    "recognise_prelu": Case(
        lambda x: arithmetic.relu(x) + noise(4) * (x - arithmetic.absolute(x)) * 0.5,
        "Prelu",
        lambda x: arithmetic.relu(x) + noise(4) * (x + arithmetic.absolute(x)),
    ),
    "activate_before_reshaping": Case(
        lambda x: arithmetic.relu(conv(x).reshape([8, 8])).reshape([1, 4, 4, 4]),
        "Convolution2d Activation",
        also_output(lambda x: arithmetic.relu(x.reshape([8, 8])), conv),
    ),
    "use_channels_last": Case(nchw_conv, "Transpose Convolution2d Transpose", conv, (1, 4, 4, 4)),
    "push_transposes": Case(
        lambda x: nchw_conv(arithmetic.relu(nchw_conv(x, 2)) + x, 3),
        "Transpose Convolution2d Activation Addition Convolution2d Transpose",
        lambda x: arithmetic.tanh(x.move_axis(1, 3)),
        (1, 4, 4, 4),
    ),
    "share_equal_siblings": Case(
        lambda x: arithmetic.tanh(x) * arithmetic.tanh(x),
        "Activation Multiplication",
        lambda x: (to_int8(x), to_int8(x, 0.1)),
    ),
    "share_equal_constants": Case(
        lambda x: (conv(x), conv(x, strides=[2, 2])),
        "Convolution2d Convolution2d",
        lambda x: (x + np.eye(1, 144, 1).reshape(IMAGE), x + np.eye(1, 144, 2).reshape(IMAGE)),
    ),
    "sink_dequantize": Case(
        lambda x: max_pool(arithmetic.dequantize(x)),
        "Pooling2d Dequantize",
        lambda x: shaping.pad(arithmetic.dequantize(x), SPATIAL_PADS, 0.01),
        int8(IMAGE),
    ),
    "cancel_dequantize": Case(
        lambda x: to_int8(arithmetic.dequantize(x)),
        "",
        lambda x: arithmetic.dequantize(to_int8(x, 0.5)),
        int8(IMAGE),
    ),
    "raise_quantize": Case(
        lambda x: to_int8(arithmetic.relu(int8_conv(x)).reshape([-1]), offset=-128),
        "Convolution2d Reshape",
        also_output(to_int8, lambda x: int8_conv(x).reshape([-1])),
        int8(IMAGE),
    ),
    "fold_affine_into_preprocess": Case(
        lambda x: preprocess(x) * np.array([1, -2, 3, 4]) + np.array([4, 3, 2, 1]),
        "Convolution2d",
        lambda x: preprocess(x) * np.array([1, 0, 3, 4]),
    ),
    "fuse_quantized_layer": Case(
        lambda x: to_int8(int8_conv(x)), "Convolution2d", lambda x: to_int8(conv(arithmetic.dequantize(x))), int8(IMAGE)
    ),
}


MODULES = [
    importlib.import_module(f"armconv.compiler.passes.{each.name}") for each in pkgutil.iter_modules(passes.__path__)
]
RULES = {
    value.name: value
    for module in (*MODULES, cleanup)
    for value in vars(module).values()
    if isinstance(value, RewriteRule)
}
CHANGE_ROUNDING = [name for name, rule in RULES.items() if rule.changes_rounding]


def test_every_rewrite_has_a_case():
    whole_network_rewrites = {"centre_streams", "push_transposes", "share_equal_constants", "share_equal_siblings"}
    assert RULES.keys() | whole_network_rewrites == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_fires_and_leaves_this_structure(name):
    network = build(CASES[name].fires, CASES[name].input)
    assert passes.optimize(network, Goal(Target()))[name]
    assert sorted(kinds_in(network).elements()) == sorted(CASES[name].leaves.split())


@pytest.mark.parametrize("name", CASES)
def test_declines_a_near_miss(name):
    assert name not in passes.optimize(build(CASES[name].declines, CASES[name].input), Goal(Target()))


@pytest.mark.parametrize(("name", "form"), list(itertools.product(CASES, ["fires", "declines"])))
def test_keeps_the_numbers(name, form, cpuref, tmp_path):
    network = build(getattr(CASES[name], form), CASES[name].input)
    feeds = feeds_for(network)
    armconv.save(network, tmp_path / "plain.armnn")
    armconv.save(network, tmp_path / "optimized.armnn", optimize=True)
    before, after = (cpuref.run(tmp_path / file, feeds) for file in ("plain.armnn", "optimized.armnn"))
    assert_all_close(after, before, steps=1)
    assert_all_close(armconv.run(network, feeds), before, steps=1)


@pytest.mark.parametrize("name", CHANGE_ROUNDING)
def test_is_held_back_in_front_of_a_step(name, monkeypatch):
    # With trained weights, a value would meet the step only by chance.
    monkeypatch.setattr(sensitivity, "_looks_trained", lambda constant: False)
    network = build(CASES[name].fires, CASES[name].input)
    for output in network.outputs:
        network.insert_after(output.inputs[0].source, layers.Floor())
    assert name not in passes.optimize(network, Goal(Target()))


def test_a_residual_network_keeps_one_transpose_for_each_image_binding():
    def block(x, seed):
        squeezed = pooling.pool(x, PoolingAlgorithm.Average, x.shape[2:], channels_first=True)
        branch = nchw_conv(arithmetic.relu(nchw_conv(x, seed)), seed + 1) * arithmetic.sigmoid(squeezed)
        return shaping.along(shaping.concat([arithmetic.relu(x + branch), x], 1), 1, slice(2, 6))

    network = build(lambda x: block(block(block(x, 1), 3), 5), (2, 4, 5, 6))
    passes.optimize(network, Goal(Target()))
    assert kinds_in(network)["Transpose"] == 2
    assert {layer.kind.layout for layer in network if hasattr(layer.kind, "layout")} == {DataLayout.NHWC}


def test_a_rewritten_layer_keeps_the_name_of_its_tensor():
    def named(x):
        first = arithmetic.relu(nchw_conv(x) * 2)
        first.layer.name = "features"
        return nchw_conv(first, 2)

    network = build(named, (1, 4, 5, 6))
    passes.optimize(network, Goal(Target()))
    assert [layer.kind.name for layer in network if layer.name == "features@0,3,1,2"] == ["Activation"]


def test_a_transpose_between_two_reshaped_layers_comes_to_rest():
    network = build(lambda x: max_pool(max_pool(x).reshape([1, 2, 3, 4]).move_axis(3, 1)), (1, 7, 2, 4))
    passes.optimize(network, Goal(Target()))
    assert kinds_in(network)["Transpose"] == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [(None, ["BatchNormalization"]), (SourceOperator("BatchNorm", "bn"), ["Addition", "Multiplication"])],
)
def test_without_the_optimizer_only_a_parsed_batch_norm_is_spelled_out(source, expected):
    network = build(batch_norm, IMAGE)
    network.outputs[0].producers[0].source = source
    passes.canonicalize(network, Goal(Target()))
    assert sorted(kinds_in(network)) == expected
