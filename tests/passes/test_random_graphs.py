"""Random networks compute the same before and after optimization, here and on the real Arm NN."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv.armnn.constraints.registry import violations
from armconv.base.targets import RELEASES, Target
from armconv.compiler import passes
from armconv.compiler.goal import Goal
from armconv.serializer.reader import read_stored
from tests.passes.random_graphs import random_network
from tests.support.comparing import assert_all_close
from tests.support.networks import feeds_for

# The larger scale that the random networks quantize with.
STEP = 0.0471


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 25))
def test_optimizing_keeps_the_numbers_here(seed, steps):
    network = random_network(seed, steps)
    feeds = feeds_for(network)
    before = armconv.run(network, feeds)
    passes.optimize(network, Goal(Target()))
    network.validate()
    assert_all_close(armconv.run(network, feeds), before, 1e-4)


def run_plain_and_optimized(engine, networks, folder):
    """For each network: what it gives here, and on the engine without and with optimization."""
    jobs = {}
    for number, network in enumerate(networks):
        for optimize in (False, True):
            path = folder / f"{number}-{optimize}.armnn"
            armconv.save(network, path, engine.release, optimize=optimize, backend=engine.backend)
            jobs[path] = feeds_for(network)
    results = engine.run_many(jobs)
    assert [result for result in results if isinstance(result, Exception)] == []
    return zip(
        (armconv.run(network, feeds_for(network)) for network in networks), results[::2], results[1::2], strict=True
    )


def test_float_networks_on_arm_nn(real_engine, tmp_path):
    for here, plain, optimized in run_plain_and_optimized(real_engine, list(map(random_network, range(40))), tmp_path):
        assert_all_close(optimized, plain, 1e-4)
        assert_all_close(plain, here, 1e-4)


def test_quantized_networks_on_arm_nn(real_engine, tmp_path):
    networks = [random_network(seed, 5, quantized=True) for seed in range(40)]
    for here, *on_arm_nn in run_plain_and_optimized(real_engine, networks, tmp_path):
        for outputs in on_arm_nn:
            # A step for each layer on the way, and the errors do not all go one way.
            errors = np.concatenate([np.abs(outputs[name] - value).ravel() for name, value in here.items()])
            assert errors.max() <= 5 * STEP
            assert errors.mean() <= STEP / 2


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from(RELEASES))
def test_check_finds_no_bug_in_a_saved_file_on_any_later_release(tmp_path_factory, seed, quantized, release):
    path = tmp_path_factory.mktemp("saved") / "model.armnn"
    armconv.save(random_network(seed, quantized=quantized), path, release, optimize=True)
    network, _, quirks = read_stored(path.read_bytes())
    for platform in Target(release).platforms:
        found = [violation for layer in network for violation in violations(layer, platform)]
        assert [violation for violation in found if not violation.is_unsupported] == []
        assert [quirk for _, quirk in quirks if quirk.concerns(platform)] == []
