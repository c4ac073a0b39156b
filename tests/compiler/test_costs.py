"""The table of costs, and the model that tuning and the quantizer consult."""

import pytest

from armconv import ConversionError, DataType, layers
from armconv.armnn.costs.keys import ALL_KEYS, Amount, Key, TypeClass, WorkClass
from armconv.armnn.costs.table import TABLE_FILE, CostTable, Entry, shipped_table
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from tests.layers.table import ROWS
from tests.support.networks import build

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
