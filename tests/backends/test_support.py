"""The constraints' interface, releases, GpuAcc and the generated tables."""

import numpy as np
import pytest

from armconv import DataType, Network, TensorInfo, layers
from armconv.armnn.constraints.registry import CONSTRAINTS, oldest_release, violations
from armconv.base.targets import BACKENDS, RELEASES, Platform
from armconv.graph import Kind
from armconv.ir import runtime
from armconv.layers import ActivationFunction, BinaryOperation, PaddingMode, UnaryOperation
from armconv.serializer.layer_table import ROW_OF_KIND
from docs.constraint_tables import KINDS, bug_table, layer_table, support_table
from tests.layers.drawing import Draw, run_for_real
from tests.layers.table import ROWS
from tests.support.comparing import assert_all_close
from tests.support.networks import broken_constraints, violations_in


def one_layer(kind, *shapes, dtype=DataType.Float32):
    case = Draw("support", dtype)
    case.add(kind, *map(case.input, shapes), requantize=False)
    return case.finish()


def broken(case, backend, release="23.08"):
    """The names of the constraints for which the backend turns the case down."""
    return [each.constraint.name for each in violations_in(case.network, backend, release) if each.is_unsupported]


def test_a_violation_has_the_finding_and_the_values():
    (violation,) = violations_in(one_layer(layers.ChannelShuffle(2, 2), [1, 2, 6, 2]).network, "CpuAcc")
    assert violation.is_unsupported
    assert violation.constraint.name == "axis"
    assert violation.constraint.sentence == "Its axis is not axis 1 or 3 of 4."
    assert violation.actual == "axis 2; Float32[1, 2, 6, 2] -> Float32[1, 2, 6, 2]"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kind_without_an_entry_is_refused(backend):
    class Unlisted(Kind):
        since = "20.08"

    assert broken(one_layer(Unlisted(), [2, 3]), backend) == ["kind"]


@pytest.mark.parametrize(
    ("kind", "count", "release"),
    [
        (layers.Addition(), 2, "20.08"),
        (layers.Abs(), 1, "20.08"),
        (layers.ElementwiseUnary(UnaryOperation.Exp), 1, "20.11"),
        (layers.ElementwiseUnary(UnaryOperation.Log), 1, "21.08"),
        (layers.Reduce(layers.ReduceOperation.Sum, (0,)), 1, "21.02"),
        (layers.Reduce(layers.ReduceOperation.Sum, (0, 1)), 1, "21.08"),
        (layers.Pad(((1, 1), (0, 0)), 1, PaddingMode.Reflect), 1, "21.11"),
        (layers.ElementwiseBinary(BinaryOperation.Add), 2, "23.05"),
        (layers.Reinterpret(TensorInfo([6], DataType.Signed32)), 1, "23.08"),
        (layers.Activation(ActivationFunction.Gelu), 1, "23.11"),
        (layers.ElementwiseBinary(BinaryOperation.FloorDiv), 2, "24.11"),
    ],
    ids=str,
)
def test_oldest_release(kind, count, release):
    case = one_layer(kind, *[[2, 3]] * count)
    assert oldest_release(case.network) == release
    assert [each for each in RELEASES if not broken(case, "CpuRef", each)] == list(RELEASES[RELEASES.index(release) :])


@pytest.mark.parametrize("shape", [(), (0, 2), (1,) * 6])
def test_shapes_that_the_format_cannot_hold(shape):
    constant = Network().add_constant(np.zeros(shape, np.float32)).owner
    assert [each.constraint.name for each in violations(constant, Platform("CpuRef", "23.08"))] == ["shape"]


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "rule"),
    [
        (layers.ElementwiseUnary(UnaryOperation.Exp), [4], DataType.QAsymmS8, "type"),
        (layers.Pad(((0, 0), (1, 1), (1, 1), (0, 0)), 1, PaddingMode.Reflect), [1, 3, 3, 2], DataType.Float32, "rank"),
        (layers.Concat(4), [1, 2, 2, 2, 2], DataType.Float32, "rank"),
    ],
    ids=["Exp", "Pad", "Concat"],
)
def test_where_gpu_acc_is_narrower_than_cpu_acc(kind, shape, dtype, rule):
    case = one_layer(kind, *[shape] * len(kind.input_names), dtype=dtype)
    assert (broken(case, "CpuAcc"), broken(case, "GpuAcc")) == ([], [rule])


def test_gpu_acc_takes_most_kinds_and_judges_all():
    cases = [case for row in ROWS for seed in range(9) for case in row.draw(DataType.Float32, seed)]
    refused = {case.layer.kind.name for case in cases} - {
        case.layer.kind.name for case in cases if not broken(case, "GpuAcc")
    }
    assert refused == {"DetectionPostProcess", "Merge", "ReverseV2", "ScatterNd", "Shape", "StandIn", "Switch"}


def test_the_tables_have_every_kind_and_sentence():
    assert set(KINDS) == set(ROW_OF_KIND)
    assert len(layer_table().splitlines()) - 2 == len(KINDS)
    assert "| Shape |  | 21.08 | yes | no | no |" in layer_table()
    tables = support_table() + bug_table()
    for constraint in CONSTRAINTS:
        assert constraint.finding[:-1] in tables
        assert constraint.finding.endswith(".")
        assert ". " not in constraint.finding


def test_weights_that_optimize_folds_count_as_constant(cpuacc, tmp_path):
    case = Draw("folded", DataType.Float32)
    weights = case.network.add(layers.Dequantize(), case.constant(TensorInfo([2, 3, 3, 2], DataType.Float16)))
    case.add(layers.Convolution2d(), case.input([1, 4, 4, 2]), weights.output)
    assert broken_constraints(case.finish().network, "CpuAcc") == []
    assert_all_close(runtime.run(case.network, case.feeds), *run_for_real(cpuacc, [case], tmp_path))
