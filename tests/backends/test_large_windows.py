"""Windows of very many cells run on CpuAcc with a small stack, agree with CpuRef, and keep their digits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv import layers
from armconv.armnn.constraints.bugs import windows
from armconv.layers import DataLayout, OutputShapeRounding, PaddingMethod, PoolingAlgorithm
from tests.support.comparing import assert_all_close, assert_close
from tests.support.networks import build, feeds_for, int8, weights, write_as_is

STACK_BYTES = 256 * 1024


@pytest.fixture
def small_stack(cpuacc, monkeypatch):
    """On one thread, since QEMU's limit holds only for the first."""
    monkeypatch.setenv("QEMU_STACK_SIZE", str(STACK_BYTES))
    return replace(cpuacc, options="one-thread")


def pooling(algorithm, size, **fields):
    kind = layers.Pooling2d if len(size) == 2 else layers.Pooling3d
    return lambda x: x.apply(kind(algorithm, size, **fields))


def large_windows():
    """Networks of one layer, by name."""
    found = {}
    for algorithm in PoolingAlgorithm:
        forms = {
            "largest whole": (pooling(algorithm, (128, 128)), (1, 128, 128, 2)),
            "global": (pooling(algorithm, (200, 190), strides=(0, 0)), (1, 200, 190, 2)),
            "padded": (pooling(algorithm, (200, 190), strides=(3, 2), pads=((2, 2), (1, 1))), (1, 202, 190, 2)),
            "NCHW": (pooling(algorithm, (200, 190), layout=DataLayout.NCHW), (1, 2, 200, 191)),
            "row": (pooling(algorithm, (1, 40_000), strides=(1, 7), pads=((0, 0), (5, 5))), (1, 1, 40_011, 2)),
            "volume": (pooling(algorithm, (3, 130, 130)), (1, 4, 130, 130, 2)),
        }
        for name, (function, shape) in forms.items():
            found[f"{algorithm.name} {name}"] = build(function, shape)
            if algorithm is not PoolingAlgorithm.L2:
                found[f"{algorithm.name} {name} int8"] = build(function, int8(shape))
    found["depthwise"] = build(
        lambda x: x.apply(layers.DepthwiseConvolution2d(), weights(x, 1, 200, 190, 2)), (1, 200, 191, 2)
    )
    return found


def test_the_stack_is_too_small_for_a_window_as_it_is(small_stack, tmp_path):
    network = build(pooling(PoolingAlgorithm.Max, (200, 190)), (1, 200, 190, 2))
    with pytest.raises(armconv.MismatchError, match="SIGSEGV"):
        small_stack.run(write_as_is(network, tmp_path / "a.armnn"), feeds_for(network))


def test_large_windows_run_on_a_small_stack(small_stack, cpuref, tmp_path):
    networks = large_windows()
    as_they_are = {}
    saved = {}
    for name, network in networks.items():
        feeds = feeds_for(network)
        as_they_are[write_as_is(network, tmp_path / f"{name} as it is.armnn")] = feeds
        armconv.save(network, tmp_path / f"{name}.armnn", backend="CpuAcc")
        saved[tmp_path / f"{name}.armnn"] = feeds
    for name, actual, expected in zip(networks, small_stack.run_many(saved), cpuref.run_many(as_they_are), strict=True):
        assert not isinstance(actual, Exception), name
        assert_close(actual["y0"], expected["y0"], 1e-4, steps=1, name=name)


@pytest.mark.parametrize("algorithm", [PoolingAlgorithm.Average, PoolingAlgorithm.L2])
def test_a_million_equal_cells_keep_their_value(algorithm, cpuref, tmp_path):
    armconv.save(build(pooling(algorithm, (1024, 1024)), (1, 1024, 1024, 1)), tmp_path / "a.armnn")
    result = cpuref.run(tmp_path / "a.armnn", {"x0": np.full((1, 1024, 1024, 1), 0.7)})
    assert_close(result["y0"], np.full((1, 1, 1, 1), 0.7), 3e-5)


@st.composite
def small_poolings(draw):
    size = draw(st.sampled_from([(1, 9), (11, 1), (3, 7), (6, 2), (2, 3, 6)]))
    fields = {
        "strides": tuple(draw(st.integers(1, 3)) for _ in size),
        "pads": tuple(draw(st.tuples(*[st.integers(0, taps - 1)] * 2)) for taps in size),
        "rounding": draw(st.sampled_from(OutputShapeRounding)),
        "padding_method": draw(st.sampled_from(PaddingMethod)),
    }
    shape = (2, *(taps + draw(st.integers(0, 4)) for taps in size), 3)
    return build(pooling(draw(st.sampled_from(PoolingAlgorithm)), size, **fields), shape)


@settings(max_examples=40)
@given(small_poolings())
def test_stages_equal_the_whole_window(cpuref, tmp_path_factory, network):
    """With a limit of four cells, small windows are split in every way."""
    folder = tmp_path_factory.mktemp("stages")
    feeds = feeds_for(network)
    whole = write_as_is(network, folder / "whole.armnn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MAX_WINDOW_CELLS", 4)
        armconv.save(network, folder / "stages.armnn")
    assert_all_close(*cpuref.run_many({folder / "stages.armnn": feeds, whole: feeds}))
