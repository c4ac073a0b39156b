"""Each named bug of Arm NN is reported, shows on the real thing where that runs, and is worked round by saving."""

import pytest

import armconv
from armconv import DataType
from armconv.armnn.constraints.bugs import BUGS, single_layer
from armconv.base.targets import Target
from tests.backends.bug_cases import CASES, GPU_LAYERS
from tests.support.comparing import first_difference
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import broken_constraints, feeds_for, violations_in, write_as_is

SHOWN = [(name, engine) for name, case in CASES.items() for engine in case.shows_on]
REFUSED = [name for name, case in CASES.items() if case.refused]


def platforms(case):
    """Pairs of a backend and a release that have the bug."""
    return [(engine.backend, engine.release) for engine in case.shows_on] or [case.read_in]


def problems(engine, networks_by_path):
    """For each file that Arm NN refuses or computes otherwise than its network, what went wrong."""
    # Two samples, as some bugs show only in the second inference.
    samples = {path: [feeds_for(network, seed) for seed in (0, 1)] for path, network in networks_by_path.items()}
    found = {}
    for (path, network), results in zip(networks_by_path.items(), engine.run_samples(samples), strict=True):
        if isinstance(results, Exception):
            found[path.stem] = str(results)
            continue
        infos = [info for layer in network for info in layer.output_infos]
        has_float16 = any(info.dtype is DataType.Float16 for info in infos)
        steps = int(any(info.is_scaled and info.quantization.scale != 1 for info in infos))
        for feeds, actual in zip(samples[path], results, strict=True):
            expected = armconv.run(network, feeds)
            # A long vector may be bound as a row.
            actual = {name: y[0] if y.shape == (1, *expected[name].shape) else y for name, y in actual.items()}
            difference = first_difference(actual, expected, 1e-3 if has_float16 else 1e-5, steps)
            if difference:
                found[path.stem] = difference
    return found


def test_every_named_bug_has_a_case():
    """Those of one layer's configuration are drawn at random by test_support_verdicts.py."""
    assert {bug.name for bug in BUGS if bug not in single_layer.CONSTRAINTS} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_is_reported(name):
    for backend, release in platforms(CASES[name]):
        assert name in broken_constraints(CASES[name].network(), backend, release)


@pytest.mark.parametrize(("name", "engine"), SHOWN, ids=str)
def test_shows_on_arm_nn(name, engine, tmp_path):
    network = CASES[name].network()
    path = write_as_is(network, tmp_path / f"{name}.armnn", engine.release)
    assert name in problems(engine.installed(), {path: network})


@pytest.mark.parametrize("engine", [CPUREF, CPUACC.with_fallback, GPUACC.with_fallback, OLD_CPUREF], ids=str)
def test_all_are_worked_round(engine, tmp_path):
    saved = {}
    for name, case in CASES.items():
        is_for_old_release = any(release < "23.08" for _, release in platforms(case))
        if not case.refused and (is_for_old_release or engine is not OLD_CPUREF):
            path = tmp_path / f"{name}.armnn"
            saved[path] = case.network()
            armconv.save(saved[path], path, "20.08" if is_for_old_release else "23.08")
    assert problems(engine.installed(), saved) == {}


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_no_backend_or_later_release_has_a_bug_left_in_the_file(name, tmp_path):
    for backend, release in platforms(CASES[name]):
        armconv.save(CASES[name].network(), tmp_path / "saved.armnn", min(release, Target().release))
        left = violations_in(armconv.load(tmp_path / "saved.armnn"), backend, release)
        assert [violation for violation in left if not violation.is_unsupported] == []


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(name, tmp_path):
    with pytest.raises(armconv.ConversionError, match="cannot run this model"):
        armconv.save(CASES[name].network(), tmp_path / "refused.armnn")
    assert not list(tmp_path.iterdir())


def test_layers_that_gpu_acc_gets_wrong_are_reported_and_worked_round(gpuacc, tmp_path):
    as_they_are = {}
    saved = {}
    for name, case in GPU_LAYERS.items():
        network = case.network()
        assert [each.is_unsupported for each in violations_in(network, "GpuAcc")] == [False], name
        as_they_are[write_as_is(network, tmp_path / f"{name}.armnn")] = network
        armconv.save(network, tmp_path / f"saved {name}.armnn", backend="GpuAcc")
        saved[tmp_path / f"saved {name}.armnn"] = network
    assert problems(gpuacc, as_they_are).keys() == GPU_LAYERS.keys()
    assert problems(gpuacc, saved) == {}
