"""The rules' interface, releases, GpuAcc and the generated tables."""

import numpy as np
import pytest

from armconv import DataType, Network, TensorInfo, layers, runtime
from armconv.backends.support import oldest_release, refusals
from armconv.backends.support.tables import KINDS, layer_table, support_tables
from armconv.backends.support.verdicts import rules_of_backend, rules_of_format
from armconv.layers import ActivationFunction, BinaryOperation, PaddingMode, UnaryOperation
from armconv.targets import BACKENDS, RELEASES
from tests.layers.drawing import Draw, run_for_real
from tests.layers.table import ROWS
from tests.support.comparing import assert_all_close


def one_layer(kind, *shapes, dtype=DataType.Float32):
    case = Draw("support", dtype)
    case.add(kind, *map(case.input, shapes), requantize=False)
    return case.finish()


def broken(case, backend, release="23.08"):
    return [refusal.rule for refusal in refusals(case.layer, backend, release)]


def test_a_refusal_has_the_rule_and_the_values():
    (refusal,) = refusals(one_layer(layers.ChannelShuffle(2, 2), [1, 2, 6, 2]).layer, "CpuAcc", "23.08")
    assert (refusal.rule, refusal.sentence, refusal.silent) == ("axis", "It works on axis 1 or 3 of 4.", False)
    assert refusal.actual == "axis 2; Float32[1, 2, 6, 2] -> Float32[1, 2, 6, 2]"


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
    assert [refusal.rule for refusal in refusals(constant, "CpuRef", "23.08")] == ["shape"]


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
    assert len(KINDS) == len(layer_table().splitlines()) - 2 == 73
    assert "| Shape |  | 21.08 | yes | no | no |" in layer_table()
    tables = support_tables()
    assert "never run" in tables
    for kind in KINDS:
        for rule in (*rules_of_format(kind), *(rule for name in BACKENDS for rule in rules_of_backend(kind, name))):
            assert rule.sentence in tables
            assert rule.sentence.endswith(".")
            assert ". " not in rule.sentence


def test_weights_that_optimize_folds_count_as_constant(cpuacc, tmp_path):
    case = Draw("folded", DataType.Float32)
    weights = case.network.add(layers.Dequantize(), case.constant(TensorInfo([2, 3, 3, 2], DataType.Float16)))
    case.add(layers.Convolution2d(), case.input([1, 4, 4, 2]), weights.output)
    assert [refusal for layer in case.finish().network for refusal in refusals(layer, "CpuAcc", "23.08")] == []
    assert_all_close(runtime.run(case.network, case.feeds), *run_for_real(cpuacc, [case], tmp_path))
