"""Rewrites of transformers' rows on drawn blocks, against the plain file on the real Arm NN."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import DataType, TensorInfo, layers
from armconv.base.targets import Target
from armconv.compiler import passes
from armconv.compiler.goal import Goal
from armconv.ir.lowering import arithmetic, indexing, matrices, reduction, shaping
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, GPUACC
from tests.support.networks import build, feeds_for, kinds_in, noise, weights

TOKENS = (2, 24, 32)


def dense(x, units, seed):
    return matrices.fully_connected(x, weights(x, units, x.shape[-1], seed=seed), weights(x, units, seed=seed) + 1)


def normalized(x, seed):
    gamma, beta = (x.constant_like(noise(x.shape[-1], seed=seed + each)) for each in (0, 100))
    return reduction.layer_norm(x, [x.rank - 1], 1e-5, gamma, beta)


def feed_forward(x, seed):
    return dense(arithmetic.gelu(dense(x, 64, seed)), 32, seed)


def rolled(x, shift=5):
    return shaping.concat([shaping.along(x, 1, slice(shift, None)), shaping.along(x, 1, slice(shift))], 1)


def windows(x):
    return x.reshape([2, 4, 6, 32]).transpose([0, 2, 1, 3]).reshape(TOKENS)


BLOCKS = {
    "pre-norm": lambda x, seed: x + feed_forward(normalized(x, seed), seed),
    "post-norm": lambda x, seed: normalized(x + feed_forward(x, seed), seed),
    "shifted windows": lambda x, seed: x + rolled(feed_forward(windows(rolled(normalized(x, seed))), seed), 19),
    "padded": lambda x, seed: dense(shaping.pad(normalized(x, seed), [(0, 0), (1, -1), (0, 0)]), 32, seed),
    "joined": lambda x, seed: shaping.along(
        dense(shaping.concat([normalized(x, seed), x], 1), 32, seed), 1, slice(12, 36)
    ),
    "product": lambda x, seed: dense(x, 32, seed),
    "positions": lambda x, seed: x + (noise(24, 32, seed=seed) + 2),
    "offset of each token": lambda x, seed: x + noise(24, 1, seed=seed),
    "reversed channels": lambda x, seed: shaping.flip(normalized(x, seed), [2]),
    "softmax": lambda x, _: reduction.softmax(x) * 9 + x,
    "mean of tokens": lambda x, _: x - reduction.mean(x, [1]),
    "mean of channels": lambda x, _: x * reduction.mean(x, [2]),
}
ENDS = {
    "all": lambda x, _: x,
    "first token": lambda x, _: shaping.along(x, 1, 0),
    "last tokens": lambda x, _: shaping.along(x, 1, slice(-3, None)),
    "one sentence": lambda x, _: shaping.along(x, 0, 1),
    "some channels": lambda x, _: shaping.along(x, 2, slice(4)),
    "computed tokens": lambda x, ids: indexing.gather(x, arithmetic.maximum(arithmetic.minimum(ids, 23), 0), 1),
}


def transformer(blocks, end, also_output=None):
    def function(x, ids):
        results = [ids + 1]
        for seed, name in enumerate(blocks):
            x = BLOCKS[name](x, seed)
            results += [x] * (seed == also_output)
        return [*results, ENDS[end](normalized(x, 50), ids)]

    return build(function, TOKENS, TensorInfo((2,), DataType.Signed32))


def check(engine, cpuref, network, folder):
    plain, optimized = Path(folder, "plain"), Path(folder, "optimized")
    armconv.save(network, plain)
    armconv.save(network, optimized, optimize=True)
    feeds = feeds_for(network)
    assert_all_close(engine.run(optimized, feeds), cpuref.run(plain, feeds))


@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=4), st.sampled_from(list(ENDS)), st.integers(0, 8))
def test_drawn_blocks_keep_their_numbers(cpuref, blocks, end, also_output):
    with tempfile.TemporaryDirectory() as folder:
        check(cpuref, cpuref, transformer(blocks, end, also_output), folder)


@pytest.mark.parametrize(
    ("engine", "end"), list(itertools.product([CPUACC, GPUACC], ["first token", "computed tokens"]))
)
def test_accelerated_backends_agree(engine, end, cpuref, tmp_path):
    network = transformer(["product", "shifted windows", "pre-norm"], end)
    check(engine.installed().with_fallback, cpuref, network, tmp_path)


def optimized(blocks, end):
    network = transformer(blocks, end)
    passes.optimize(network, Goal(Target()))
    return network


def test_a_stream_of_products_needs_no_mean():
    network = optimized(["product", "positions", "shifted windows", "pre-norm"], "all")
    assert [layer.kind.centred for layer in network if isinstance(layer.kind, layers.Standardize)] == [False] * 3
    assert not kinds_in(network)["Subtraction"]


def test_a_stream_that_starts_at_an_input_is_centred_once():
    network = optimized(["pre-norm", "pre-norm"], "all")
    assert not any(layer.kind.centred for layer in network if isinstance(layer.kind, layers.Standardize))
    assert kinds_in(network)["Subtraction"] == 1


def test_gamma_and_beta_reach_the_weights_behind_shifted_windows():
    # Only those of the last normalization are left.
    assert kinds_in(optimized(["shifted windows"], "all"))["Multiplication"] == 1


def test_only_the_selected_tokens_are_multiplied():
    network = optimized(["mean of tokens", "pre-norm", "post-norm"], "first token")
    assert {layer.output.info.shape[0] for layer in network if isinstance(layer.kind, layers.FullyConnected)} == {2}


def test_a_large_bias_costs_a_centred_stream_no_digits(cpuacc, tmp_path):
    matrix = noise(32, 32)

    def function(x):
        product = matrices.fully_connected(x, x.constant_like(matrix), x.constant_like(np.full(32, 4096)))
        return product.apply(layers.Standardize((1,), 1e-5))

    network = build(function, (4, 32))
    armconv.save(network, tmp_path / "model", optimize=True)
    feeds = feeds_for(network)
    rows = feeds["x0"].astype(float) @ matrix.T
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(cpuacc.run(tmp_path / "model", feeds)["y0"], expected, atol=2e-6)


@pytest.mark.parametrize("backend", [None, "CpuAcc", "GpuAcc"])
def test_a_table_that_is_also_the_last_weights_is_stored_once(backend, tmp_path):
    def language_model(ids):
        table = weights(ids, 2000, 32)
        x = BLOCKS["pre-norm"](indexing.gather(table, ids), 1)
        return matrices.fully_connected(normalized(x, 2), table)

    network = build(language_model, TensorInfo((1, 8), DataType.Signed32))
    armconv.save(network, tmp_path / "model", optimize=True, backend=backend)
    assert (tmp_path / "model").stat().st_size < 1.5 * 2000 * 32 * 4
