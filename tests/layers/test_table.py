"""Every kind is built, written as it is, read back, and run both here and on the real CpuRef."""

import collections
import dataclasses

import pytest

from armconv import ConversionError, DataType, graph, layers
from armconv.armnn.constraints.bugs import single_layer
from armconv.ir import runtime
from armconv.serializer import deserialize, serialize
from armconv.serializer.layer_table import ROW_OF_KIND
from tests.layers.drawing import defined_outputs, rounding, run_for_real
from tests.layers.table import ROWS
from tests.support.comparing import assert_close, assert_same_network
from tests.support.networks import violations_in

PLACEHOLDERS = [layers.Merge, layers.Switch, layers.StandIn]
# test_definitions.py has these.
NOT_ON_CPU_REF = [layers.QuantizedLstm, layers.ScatterNd]
RUN_BY_CPU_REF = [kind for kind in ROW_OF_KIND if kind not in PLACEHOLDERS + NOT_ON_CPU_REF]
# The named bugs that change what CpuRef makes of one layer by itself.
WRONG_ALONE = {"soft_relu", "softmax_range", "normalization_within", "normalization_scale", "local_contrast"}


def by_name(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def cases_of(kind, dtypes=DataType):
    return [case for row in ROWS if row.kind is kind for dtype in dtypes for case in row.draw(dtype, 0)]


def obstacles_on_cpu_ref(case):
    """The names of the constraints that keep CpuRef from computing this one layer."""
    return {
        each.constraint.name
        for each in violations_in(case.network, "CpuRef")
        if each.is_unsupported or each.constraint in single_layer.CONSTRAINTS or each.constraint.name in WRONG_ALONE
    }


def cases_for_cpu_ref(row, dtype):
    """Two for each of the row's combinations that CpuRef takes. Some draws it does not, for their rank, say."""
    kept = collections.defaultdict(list)
    for seed in range(12):
        cases = list(row.draw(dtype, seed))
        broken = [obstacles_on_cpu_ref(case) for case in cases]
        for case, names in zip(cases, broken, strict=True):
            found = kept[case.name.rpartition("-")[0]]
            found += [] if names else [case]
        if seed and (all("type" in names for names in broken) or min(map(len, kept.values())) >= 2):
            break
    return [case for found in kept.values() for case in found[:2]]


def test_every_kind_that_a_file_can_hold_has_a_case():
    # test_wire_table.py compares these kinds with the format's own list.
    assert [kind for kind in ROW_OF_KIND if not cases_of(kind)] == []


@pytest.mark.parametrize("name", sorted(set(layers.__all__) - set(graph.__all__)))
def test_every_export_has_a_docstring_of_its_own(name):
    # A dataclass without a docstring gets its signature as one.
    docstring = vars(getattr(layers, name)).get("__doc__")
    assert docstring and not docstring.startswith(f"{name}(")


@by_name(ROW_OF_KIND)
def test_reads_back_as_it_was_built(kind):
    for case in cases_of(kind):
        assert_same_network(deserialize(serialize(case.network)), case.network)


@by_name(RUN_BY_CPU_REF)
def test_agrees_with_cpu_ref(kind, cpuref, tmp_path):
    cases = [case for row in ROWS if row.kind is kind for dtype in DataType for case in cases_for_cpu_ref(row, dtype)]
    assert cases
    if "layout" in (field.name for field in dataclasses.fields(kind)) and kind is not layers.StridedSlice:
        assert len({case.layer.kind.layout for case in cases}) == 2
    for case, expected in zip(cases, run_for_real(cpuref, cases, tmp_path), strict=True):
        assert not isinstance(expected, Exception), f"{case.name}: {expected}"
        actual = runtime.run(deserialize(serialize(case.network)), case.feeds)
        for name in defined_outputs(case):
            assert actual[name].dtype == expected[name].dtype
            assert_close(actual[name], expected[name], *rounding(case, actual[name].dtype), case.name)


@by_name(PLACEHOLDERS)
def test_says_that_nothing_runs_a_placeholder(kind):
    case = next(
        case for row in ROWS if row.kind is kind for seed in range(9) for case in row.draw(DataType.Float32, seed)
    )
    with pytest.raises(ConversionError, match=f"nothing runs a {kind.__name__} layer"):
        runtime.run(case.network, case.feeds)
