"""The rules against the real Arm NN, on generated layers that it loads and runs, or does not."""

import functools

import numpy as np
import pytest

from armconv import ConversionError, DataType, runtime
from armconv.backends.faults import find_faults
from armconv.backends.support import refusals
from armconv.serializer import serialize
from tests.layers.drawing import defined_outputs, rounding, run_for_real
from tests.layers.table import ROWS
from tests.support.engines import CPUACC, CPUREF, OLD_CPUREF

# The types that most layers take are drawn twice.
DRAWS = [(dtype, 100) for dtype in DataType] + [
    (dtype, 101) for dtype in (DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8)
]
# CpuAcc has fixed-point arithmetic of its own for these.
NOT_COMPARED = {"QLstm", "QuantizedLstm"}
STEPS = {1: 3, 2: 24}  # by bytes per value


@functools.cache
def all_cases():
    return [case for dtype, seed in DRAWS for row in ROWS for case in row.draw(dtype, seed)]


def can_be_judged(case, release):
    """An unknown layer only crashes the loader, and 20.08 aborts on a second output whatever the layer."""
    if any(refusal.rule == "release" for refusal in refusals(case.layer, "CpuRef", release)):
        return False
    try:
        return bool(serialize(case.network, release)) and (release != "20.08" or len(case.layer.outputs) == 1)
    except ConversionError:
        return False


def is_right(case, outputs):
    """Near enough to tell another rounding from another computation."""
    ours = runtime.run(case.network, case.feeds)
    for name in defined_outputs(case):
        want, got = ours[name].astype(float), outputs[name].astype(float)
        share, steps = rounding(case, ours[name].dtype)
        # CpuAcc approximates exp and tanh, and requantizes in fixed point.
        peak = np.abs(want[np.isfinite(want)]).max(initial=0.01)
        limit = max(share, 2e-3) * peak if ours[name].dtype.kind == "f" else steps and STEPS[ours[name].itemsize]
        if not np.allclose(got, want, 0, limit, equal_nan=True):
            return False
    return True


@pytest.fixture(scope="module", params=[CPUREF, CPUACC, OLD_CPUREF], ids=lambda it: f"{it.backend}-{it.release}")
def verdicts(request, tmp_path_factory):
    """For each case: our refusals, whether it meets a fault of the graph, and what Arm NN made of it."""
    engine = request.param.installed()
    where = (engine.backend, engine.release)
    cases = [case for case in all_cases() if can_be_judged(case, engine.release)]
    results = run_for_real(engine, cases, tmp_path_factory.mktemp("verdicts"))
    return [
        (
            case,
            [each for layer in case.network for each in refusals(layer, *where)],
            find_faults(case.network, *where),
            result,
        )
        for case, result in zip(cases, results, strict=True)
    ]


def test_never_supported_where_arm_nn_refuses(verdicts):
    assert {
        case.name: result for case, refused, _, result in verdicts if isinstance(result, Exception) and not refused
    } == {}


def test_agrees_on_98_percent(verdicts):
    """A refusal is a false alarm if Arm NN runs the layer correctly. A `silent` one claims only a risk."""
    loaded = [(case, refused, result) for case, refused, _, result in verdicts if not isinstance(result, Exception)]
    too_strict = sum(
        not all(each.silent for each in refused) and is_right(case, result) for case, refused, result in loaded
    )
    assert min(len(loaded), len(verdicts) - len(loaded)) >= 500
    assert len(verdicts) >= 1000
    assert too_strict <= 0.02 * len(verdicts)


def test_what_passes_is_computed_correctly(verdicts):
    passing = [(case, result) for case, refused, faults, result in verdicts if not refused and not faults]
    compared = [(case, result) for case, result in passing if case.layer.kind.name not in NOT_COMPARED]
    assert len(compared) >= 500
    assert [case.name for case, result in compared if isinstance(result, Exception) or not is_right(case, result)] == []
