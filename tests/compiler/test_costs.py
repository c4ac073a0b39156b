"""The table of costs, and the model that tuning and the quantizer consult."""

import pytest

import armconv
from armconv import ConversionError, DataType, layers
from armconv.armnn.costs.keys import ALL_KEYS, Amount, Key, TypeClass, WorkClass
from armconv.armnn.costs.table import TABLE_FILE, CostTable, Entry, shipped_table
from armconv.armnn.costs.work import is_direct_on_gpu
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from tests.layers.table import ROWS
from tests.support.networks import build, weights, write_as_is

POOLING = Key(WorkClass.POOLING, TypeClass.FLOAT)


def test_every_class_of_work_has_an_entry():
    assert {key.work_class for key in ALL_KEYS} == set(WorkClass)
    assert shipped_table().entries.keys() == set(ALL_KEYS)


def test_the_table_is_written_as_it_was_read():
    assert shipped_table().to_json() == TABLE_FILE.read_text(encoding="utf-8")


@pytest.mark.parametrize("dtype", [DataType.Float32, DataType.QAsymmS8])
def test_every_kind_of_layer_has_a_cost(dtype):
    costs = Goal(Target()).costs
    drawn = [case.layer for row in ROWS if row.kind.since for case in row.draw(dtype, 0)]
    free = {layer.kind.name for layer in drawn if costs.layer_cost(layer, []) <= 0}
    assert len(drawn) > 100
    assert free <= {"Input", "Constant", "Reinterpret"}


def tuned_mean(entries):
    network = build(lambda x: x.apply(layers.Mean((1, 2), True)), (1, 7, 7, 64))
    return prepare(network, Goal(Target(backend="CpuAcc"), cost_table=CostTable(entries)))


def test_tuning_goes_by_the_goals_table():
    entries = dict(shipped_table().entries)
    assert "mean_as_pooling" in tuned_mean(entries)
    assert "mean_as_pooling" not in tuned_mean(entries | {POOLING: Entry(1, {Amount.TAPS: 1000})})


def test_a_missing_entry_is_an_error():
    entries = {key: entry for key, entry in shipped_table().entries.items() if key != POOLING}
    with pytest.raises(ConversionError, match="no entry for pooling in float"):
        tuned_mean(entries)


@pytest.mark.parametrize(("release", "is_free"), [("23.08", False), ("24.02", True)])
def test_gpu_acc_is_charged_only_for_the_reshapes_that_it_runs(release, is_free):
    network = build(lambda x: (x + 1).reshape([4, 6]) + 1, (2, 12))
    (reshape,) = [layer for layer in network if isinstance(layer.kind, layers.Reshape)]
    assert (Goal(Target(release, "GpuAcc")).costs.layer_cost(reshape, reshape.consumers) == 0) == is_free


@pytest.mark.parametrize(("outputs", "stride"), [(8, 1), (32, 2), (64, 2)])
def test_the_direct_convolutions_are_those_of_one_launch(gpuacc, tmp_path, outputs, stride):
    kind = layers.Convolution2d(strides=(stride, stride))
    network = build(lambda x: x.apply(kind, weights(x, outputs, 3, 3, 3)), (1, 160, 160, 3))
    report = armconv.profile(write_as_is(network, tmp_path / "a.armnn"), on="emulator", backends="GpuAcc", samples=1)
    assert any(map(is_direct_on_gpu, network)) == (report.total.kernel_launches == 1)
