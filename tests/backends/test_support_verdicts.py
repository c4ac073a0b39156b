"""The constraints against the real Arm NN, on generated layers that it loads and runs, or does not."""

import functools
import random

import numpy as np
import pytest

from armconv import ConversionError, DataType
from armconv.armnn.constraints.bugs import single_layer
from armconv.ir import runtime
from armconv.ir.layers.convolution import Weighted
from armconv.serializer import serialize
from tests.layers.drawing import defined_outputs, rounding, run_for_real
from tests.layers.table import ROWS
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import broken_constraints, violations_in

# The types that most layers take are drawn twice.
DRAWS = [(dtype, 100) for dtype in DataType] + [
    (dtype, 101) for dtype in (DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8)
]
# CpuAcc has fixed-point arithmetic of its own for these.
NOT_COMPARED = {"QLstm", "QuantizedLstm"}
ROUGH_STEPS = {1: 3, 2: 24}  # by bytes per value


@functools.cache
def all_cases():
    return [case for dtype, seed in DRAWS for row in ROWS for case in row.draw(dtype, seed)]


def can_be_judged(case, release):
    """An unknown layer only crashes the loader, and 20.08 aborts on a second output whatever the layer."""
    if "release" in broken_constraints(case.network, "CpuRef", release):
        return False
    try:
        return bool(serialize(case.network, release)) and (release != "20.08" or len(case.layer.outputs) == 1)
    except ConversionError:
        return False


def is_right(engine, case, outputs, roughly=False):
    """Whether the outputs are the runtime's but for the last rounding, or `roughly` so. GpuAcc is judged roughly."""
    ours = runtime.run(case.network, case.feeds)
    for name in defined_outputs(case):
        want, got = ours[name].astype(float), outputs[name].astype(float)
        share, steps = rounding(case, ours[name].dtype)
        if roughly or engine is GPUACC:
            # GpuAcc adds up a convolution's hundreds of terms in float16.
            is_weighted_float16 = case.dtype is DataType.Float16 and isinstance(case.layer.kind, Weighted)
            share = max(share, 1e-2 if engine is GPUACC and is_weighted_float16 else 2e-3)
            steps = steps and ROUGH_STEPS[ours[name].itemsize]
        peak = np.abs(want[np.isfinite(want)]).max(initial=0.01)
        if not np.allclose(got, want, 0, share * peak if ours[name].dtype.kind == "f" else steps, equal_nan=True):
            return False
    return True


ENGINES = [CPUREF, CPUACC, GPUACC, OLD_CPUREF]
# Each case on the stand-in Mali compiles kernels of its own.
GPU_CASES_RUN_IN_CI = 60


def is_single_layer_limit(violation):
    return violation.is_unsupported or violation.constraint in single_layer.CONSTRAINTS


def wrong_results(engine, cases, results):
    compared = [pair for pair in zip(cases, results, strict=True) if pair[0].layer.kind.name not in NOT_COMPARED]
    return [
        case.name for case, result in compared if isinstance(result, Exception) or not is_right(engine, case, result)
    ]


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_the_constraints_agree_with_arm_nn(engine, long, tmp_path):
    """One test for each engine, as its run takes a while and all three findings come from it."""
    cases = [case for case in all_cases() if can_be_judged(case, engine.installed().release)]
    is_dry_run = engine is GPUACC and not long
    results = dict(zip(cases, run_for_real(engine, cases, tmp_path, is_dry_run), strict=True))
    found = {case: violations_in(case.network, engine.backend, engine.release) for case in cases}
    loaded = [case for case in cases if not isinstance(results[case], Exception)]
    assert min(len(loaded), len(cases) - len(loaded)) >= 500

    # What Arm NN refuses, a constraint does.
    failed = [case for case in cases if isinstance(results[case], Exception)]
    assert {case.name: results[case] for case in failed if not any(map(is_single_layer_limit, found[case]))} == {}

    # Few refusals are false alarms.
    refused = [case for case in loaded if any(violation.is_unsupported for violation in found[case])]
    false_alarms = [case for case in refused if is_dry_run or is_right(engine, case, results[case], roughly=True)]
    assert len(false_alarms) <= 0.02 * len(cases)

    # What breaks no constraint is computed correctly.
    passing = [case for case in cases if not found[case]]
    assert len(passing) >= 500
    if is_dry_run:
        passing = random.Random(0).sample(passing, GPU_CASES_RUN_IN_CI)
        results = dict(zip(passing, run_for_real(engine, passing, tmp_path), strict=True))
    assert wrong_results(engine, passing, [results[case] for case in passing]) == []
