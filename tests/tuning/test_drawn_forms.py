"""The forms that tuning can choose, forced on drawn layers whatever they cost, against the plain file on CpuRef."""

import math
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import armconv
from armconv import DataType, Quantization, TensorInfo, layers
from armconv.compiler.tuning import choosing, convolutions
from armconv.ir.lowering import arithmetic, shaping
from armconv.ir.lowering.permutations import Permutation
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, GPUACC
from tests.support.networks import build, feeds_for, int8, kinds_in, noise, weights

SIZES = st.integers(1, 4)
PADS = st.tuples(st.integers(0, 2), st.integers(0, 2))
TYPES = st.sampled_from([DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8])
BACKENDS = st.sampled_from(["CpuAcc", "GpuAcc", None])


def check_forced(rule, cpuref, network, backend):
    """A drawing counts only if the rule chose a form, and Hypothesis fails a test in which none counts."""
    with tempfile.TemporaryDirectory() as folder:
        plain, tuned = Path(folder, "plain"), Path(folder, "tuned")
        armconv.save(network, plain)
        with mock.patch.object(choosing, "_cost_of_replaced", return_value=1e12):
            fired = armconv.convert(network, tuned, backend=backend).rewrites
        assume(rule in fired)
        feeds = feeds_for(network)
        actual, expected = cpuref.run_many({tuned: feeds, plain: feeds})
    assert_all_close(actual, expected, steps=1)


def info_of(shape, dtype):
    if dtype is DataType.QAsymmU8:
        return TensorInfo(shape, dtype, Quantization(0.05, 120))
    return int8(shape) if dtype.is_quantized else TensorInfo(shape)


def weighted(x, kind, shape):
    """With a bias, and with weights in the scheme that suits x."""
    if x.dtype.is_float:
        return x.apply(kind, weights(x, *shape), weights(x, shape[0]))
    stored = np.clip(noise(*shape) * 40, -100, 100).round()
    scales = np.linspace(0.002, 0.004, shape[0])
    if x.dtype is DataType.QAsymmS8:
        filters = x.builder.constant(stored, TensorInfo(shape, DataType.QSymmS8, Quantization(scales, axis=0)))
        bias_encoding = Quantization(scales * 0.05, axis=0)
    else:
        filters = x.builder.constant(stored + 110, TensorInfo(shape, x.dtype, Quantization(0.003, 110)))
        bias_encoding = Quantization(0.003 * 0.05)
    bias = x.builder.constant(noise(shape[0]) * 1000, TensorInfo(shape[:1], DataType.Signed32, bias_encoding))
    return x.apply(kind, filters, bias, output=x.info)


@given(st.tuples(SIZES, SIZES), st.tuples(SIZES, SIZES), st.tuples(PADS, PADS), SIZES, TYPES, BACKENDS)
def test_transposed_convolutions(cpuref, kernel, strides, pads, channels, dtype, backend):
    assume(all(max(pair) < size for pair, size in zip(pads, kernel, strict=True)))
    kind = layers.TransposeConvolution2d(True, strides, pads)
    network = build(lambda x: weighted(x, kind, (3, *kernel, channels)), info_of((2, 4, 5, channels), dtype))
    check_forced("convolve_by_phases", cpuref, network, backend)


@given(st.tuples(SIZES, st.integers(1, 7)), st.integers(1, 3), PADS, SIZES, TYPES, BACKENDS)
def test_convolutions_of_few_channels(cpuref, kernel, stride, pads, channels, dtype, backend):
    kind = layers.Convolution2d(True, (2, stride), ((1, 0), pads))
    network = build(lambda x: weighted(x, kind, (2, *kernel, channels)), info_of((2, 5, 24, channels), dtype))
    check_forced("convolve_few_channels", cpuref, network, backend)


@given(st.tuples(SIZES, SIZES), st.tuples(SIZES, SIZES), st.tuples(PADS, PADS), SIZES, st.booleans(), TYPES, BACKENDS)
def test_windows_of_pictures(cpuref, kernel, strides, pads, channels, is_planar, dtype, backend):
    def convolved(x):
        picture = x.transpose([0, 2, 3, 1]) if is_planar else x
        return weighted(picture, layers.Convolution2d(True, strides, pads), (3, *kernel, channels))

    shape = (2, channels, 67, 16) if is_planar else (2, 67, 16, channels)
    with mock.patch.object(convolutions, "widened_forms", return_value=[]):
        check_forced("convolve_few_channels", cpuref, build(convolved, info_of(shape, dtype)), backend)


@given(st.tuples(SIZES, SIZES), st.tuples(SIZES, SIZES), st.lists(st.integers(0, 7), min_size=4, max_size=4), TYPES)
def test_dilated_convolutions_of_pictures(cpuref, kernel, gaps, pads, dtype):
    kind = layers.Convolution2d(True, pads=(tuple(pads[:2]), tuple(pads[2:])), dilations=(gaps[0] + 1, gaps[1] + 1))
    network = build(lambda x: weighted(x, kind, (2, *kernel, 3)), info_of((2, 17, 20, 3), dtype))
    check_forced("gather_dilated_cells", cpuref, network, "CpuAcc")


@pytest.mark.parametrize("engine", [CPUACC, GPUACC], ids=str)
def test_gathered_windows_and_copies_in_8_bits_on_the_accelerators(engine, cpuref, tmp_path):
    plain, tuned = {}, {}
    for dtype in (DataType.QAsymmS8, DataType.QAsymmU8):
        kind = layers.Convolution2d(True, (2, 2), ((0, 1), (0, 1)))
        network = build(
            lambda x, kind=kind: [weighted(x, kind, (8, 3, 3, 3)), x.reshape([1, -1])], info_of((1, 192, 192, 3), dtype)
        )
        armconv.save(network, tmp_path / f"{dtype.name}.plain")
        fired = armconv.convert(network, tmp_path / dtype.name, backend="CpuAcc").rewrites
        assert "copy_instead_of_reshaping" in fired
        assert kinds_in(armconv.load(tmp_path / dtype.name))["Gather"] == 2
        stored = np.random.default_rng(0).integers(0, 256, (1, 192, 192, 3)).astype(dtype.numpy)
        plain[tmp_path / f"{dtype.name}.plain"] = tuned[tmp_path / dtype.name] = {network.inputs[0].name: stored}
    for actual, expected in zip(engine.installed().run_many(tuned), cpuref.run_many(plain), strict=True):
        assert_all_close(actual, expected, steps=1)
        copy = network.outputs[1].name
        np.testing.assert_array_equal(actual[copy], expected[copy])


@given(st.integers(1, 7), st.integers(2, 5), st.tuples(st.integers(0, 16), st.integers(0, 16)), TYPES, BACKENDS)
def test_dilated_convolutions_of_sequences(cpuref, taps, dilation, pads, dtype, backend):
    kind = layers.Convolution2d(True, pads=((0, 0), pads), dilations=(1, dilation))
    network = build(lambda x: weighted(x, kind, (2, 1, taps, 3)), info_of((2, 1, 37, 3), dtype))
    check_forced("fold_dilation_into_height", cpuref, network, backend)


@given(st.integers(1, 2), st.integers(2, 5), st.sampled_from([48, 56, 60, 64]), st.booleans(), BACKENDS)
def test_thin_matrices(cpuref, batch, channels, side, channels_first, backend):
    shape = (batch, channels, side * 80) if channels_first else (batch, side * 80, channels)
    check_forced(
        "fuse_rearrangements", cpuref, build(lambda x: arithmetic.absolute(x).transpose([0, 2, 1]), shape), backend
    )


def rearranged(x, draw):
    axis = draw(st.integers(0, x.rank - 1))
    length = x.shape[axis]
    match draw(st.sampled_from(["split", "merge", "transpose", "transpose", "slice", "roll", "tile"])):
        case "split" if x.rank < 5 and length % 2 == 0:
            return x.reshape([*x.shape[:axis], 2, -1, *x.shape[axis + 1 :]])
        case "merge" if axis:
            return x.reshape([*x.shape[: axis - 1], -1, *x.shape[axis + 1 :]])
        case "slice":
            return shaping.along(
                x, axis, slice(draw(st.integers(0, length - 1)), None, draw(st.sampled_from([1, 2, -1])))
            )
        case "roll" if length > 1:
            return shaping.concat([shaping.along(x, axis, slice(1, None)), shaping.along(x, axis, slice(1))], axis)
        case "tile":
            return shaping.concat([x, x], axis)
    return x.transpose(draw(st.permutations(range(x.rank))))


@given(st.data(), st.integers(2, 5), TYPES, BACKENDS)
def test_chains_of_rearrangements(cpuref, data, length, dtype, backend):
    def chain(x):
        x = arithmetic.absolute(x)
        for _ in range(length):
            x = rearranged(x, data.draw)
        return x

    check_forced("fuse_rearrangements", cpuref, build(chain, info_of((2, 4, 6, 4), dtype)), backend)


@given(st.lists(st.booleans(), min_size=4, max_size=4), st.booleans(), st.booleans(), BACKENDS)
def test_broadcasts(cpuref, spans, is_constant, is_first, backend):
    shape = (2, 6, 8, 3)
    other = tuple(size if span else 1 for size, span in zip(shape, spans, strict=True))

    def difference(x, y):
        y = x.builder.constant(noise(*other)) if is_constant else y
        return y - x if is_first else x - y

    network = build(lambda x, *y: difference(x, *y or [None]), shape, *[other] * (not is_constant))
    check_forced("regroup_rows", cpuref, network, backend)


@given(st.integers(0, 3), st.sampled_from(["slice", "pad", "concat", "softmax"]), SIZES, BACKENDS)
def test_layers_along_an_axis(cpuref, axis, name, channels, backend):
    functions = {
        "slice": lambda x: shaping.along(x, axis, slice(1, None)),
        "pad": lambda x: shaping.pad(x, [(1, 2) if each == axis else (0, 0) for each in range(4)], 0.5),
        "concat": lambda x: shaping.concat([x, arithmetic.tanh(x)], axis),
        "softmax": lambda x: x.apply(layers.Softmax(axis)),
    }
    check_forced("lengthen_rows", cpuref, build(functions[name], (3, 6, 8, channels + 1)), backend)


@given(st.lists(SIZES, min_size=1, max_size=5).flatmap(lambda s: st.tuples(st.just(s), st.permutations(range(len(s))))))
def test_a_permutation_is_found_again_from_its_indices(shape_and_axes):
    shape, axes = shape_and_axes
    indices = np.arange(math.prod(shape)).reshape(shape).transpose(axes)
    assert Permutation.of_indices(indices) == Permutation.of(shape, axes)
