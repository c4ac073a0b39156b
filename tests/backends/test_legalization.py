"""Any valid layer, in any configuration, is either refused or saved as something that the real Arm NN gets right."""

import random

import numpy as np
import pytest

import armconv
from armconv import DataType, layers
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import arithmetic, logic
from tests.layers.drawing import defined_outputs
from tests.layers.table import ROWS
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import build, noise

# Of the valid configurations, the share that each engine must accept.
LEAST_ACCEPTED = {
    DataType.Float32: 0.75,
    DataType.QAsymmS8: 0.75,
    DataType.QAsymmU8: 0.75,
    DataType.QSymmS16: 0.05,
    DataType.Float16: 0.3,
    DataType.Signed32: 0.05,
    DataType.Boolean: 0.1,
}


# Each case on the stand-in Mali compiles kernels of its own.
GPU_CASES_RUN_IN_CI = 20
LONG_DRAWS = 8


def disagreement(engine, case, actual):
    if isinstance(actual, Exception):
        return " ".join(str(actual).split())[-300:]
    expected = armconv.run(case.network, case.feeds)
    for name in defined_outputs(case):
        want, got = expected[name].astype(float), actual[name].astype(float)
        peak = np.abs(np.nan_to_num(want)).max(initial=1)
        # GpuAcc adds up a convolution's hundreds of terms in float16.
        half = 1e-2 if engine is GPUACC and isinstance(case.layer.kind, Weighted) else 4e-3
        # CpuAcc multiplies quantized values in fixed point.
        limit = {"float32": 1e-5 * peak, "float16": half * peak, "int32": 0, "bool": 0}.get(
            str(expected[name].dtype), 2
        )
        if want.shape != got.shape or not np.allclose(got, want, 0, limit, equal_nan=True):
            return f"{name} is {got.ravel()[:6]}, not {want.ravel()[:6]}"
    return None


@pytest.mark.parametrize("dtype", LEAST_ACCEPTED, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC, OLD_CPUREF], ids=str)
def test_saved_layers_are_right(dtype, engine, long, tmp_path):
    draws = LONG_DRAWS if long and engine is not GPUACC else 1
    cases = [case for draw in range(draws) for row in ROWS for case in row.draw(dtype, f"legal{draw}")]
    saved = {}
    for case in cases:
        path = tmp_path / f"{case.name}.armnn"
        try:
            armconv.save(case.network, path, engine.release, backend=engine.backend)
        except armconv.MismatchError:
            raise
        except armconv.ConversionError:
            continue
        saved[path] = case
    accepted = len(saved)
    if engine is GPUACC and not long:
        saved = dict(random.Random(0).sample(list(saved.items()), min(len(saved), GPU_CASES_RUN_IN_CI)))
    results = engine.installed().run_many({path: case.feeds for path, case in saved.items()})
    outcomes = zip(saved.values(), results, strict=True)
    verdicts = {case.name: disagreement(engine, case, result) for case, result in outcomes}
    assert {name: verdict for name, verdict in verdicts.items() if verdict} == {}
    assert accepted >= LEAST_ACCEPTED[dtype] * len(cases)


@pytest.mark.parametrize("shape", [(), (2, 3), (2, 1, 3, 1, 2)])
def test_the_oldest_release_casts_a_comparison_of_any_rank_but_no_boolean_input(old_cpuref, shape, tmp_path):
    def as_number(x):
        return arithmetic.cast(x, DataType.Float32)

    path = tmp_path / "m.armnn"
    armconv.save(
        build(lambda x: as_number(logic.compare(x, layers.ComparisonOperation.Greater, 0)), shape), path, "20.08"
    )
    values = noise(*shape)
    assert old_cpuref.run(path, {"x0": values})["y0"].ravel().tolist() == (values > 0).ravel().tolist()
    with pytest.raises(armconv.ConversionError, match="a Boolean input into a number needs a later Arm NN"):
        armconv.save(build(as_number, armconv.TensorInfo(shape, DataType.Boolean)), path, "20.08")


def test_the_oldest_release_takes_a_reshape_of_booleans_that_changes_nothing(old_cpuref, tmp_path):
    network = build(lambda x: x.builder.place(layers.Reshape((3,)), x)[0], armconv.TensorInfo([3], DataType.Boolean))
    armconv.save(network, tmp_path / "m.armnn", "20.08")
    flags = np.array([True, False, True])
    assert old_cpuref.run(tmp_path / "m.armnn", {"x0": flags})["y0"].tolist() == flags.tolist()


def test_positions_keep_their_type_where_the_search_is_in_float(cpuref, tmp_path):
    kind = layers.ArgMinMax(layers.ArgMinMaxFunction.Max, 1)
    positions = armconv.TensorInfo([2], DataType.Signed64)
    network = build(lambda x: x.apply(kind, output=positions), armconv.TensorInfo([2, 3], DataType.Boolean))
    armconv.save(network, tmp_path / "m.armnn", backend="CpuRef")
    flags = np.array([[False, True, True], [False, False, True]])
    assert cpuref.run(tmp_path / "m.armnn", {"x0": flags})["y0"].tolist() == [1, 2]


@pytest.mark.parametrize("target", ["22.05", "23.05"])
@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_an_integer_concat_needs_no_slice_that_cpuref_lacks(engine, target, tmp_path):
    network = armconv.Network()
    x = network.add_input("x", armconv.TensorInfo([2, 3], DataType.Signed32))
    parts = [network.add(kind, x, x).output for kind in (layers.Addition(), layers.Multiplication())]
    network.add_output("y", network.add(layers.Concat(1), *parts).output)
    armconv.save(network, tmp_path / "m.armnn", target)
    assert armconv.check(tmp_path / "m.armnn", "CpuRef", target=target).supported
    values = np.int32([[1, -2, 3], [4000, 5, -6]])
    result = engine.installed().with_fallback.run(tmp_path / "m.armnn", {"x": values})
    assert result["y"].tolist() == np.concatenate([values + values, values * values], 1).tolist()
