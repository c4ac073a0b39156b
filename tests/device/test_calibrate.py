"""armconv device calibrate, on a few of its recipes."""

import pytest

import armconv
from armconv import DataType, layers
from armconv.api.layer_costs import drawings, measuring
from armconv.armnn.costs import shipped
from armconv.armnn.costs.keys import Amount, Key, TypeClass, WorkClass
from armconv.armnn.costs.table import read_table
from tests.cli.small_models import invoke_json
from tests.device.boards import make_board
from tests.support.engines import Engine
from tests.support.networks import build, noise, weights

SIGMOID = Key(WorkClass.SIGMOID, TypeClass.FLOAT)


@pytest.fixture
def only(monkeypatch):
    """Draw only these recipes, in one type."""

    def choose(*recipes, dtype=DataType.Float32):
        monkeypatch.setattr(drawings, "RECIPES", recipes)
        monkeypatch.setattr(measuring, "RECIPES", recipes)
        monkeypatch.setattr(measuring, "ENCODINGS", [dtype])

    choose(*drawings.RECIPES[:2])
    return choose


def test_the_emulator_gives_the_rates_that_come_with_armconv(gpuacc, only, tmp_path):
    report = invoke_json("device", "calibrate", "-o", tmp_path / "board.json")
    assert (report["backends"], report["threads"], report["unit"]) == (["CpuAcc", "GpuAcc"], 1, "instructions")
    table = read_table(tmp_path / "board.json")
    assert table.cpu[SIGMOID] == pytest.approx(shipped.usual_table().cpu[SIGMOID], rel=0.05)
    assert table.gpu[SIGMOID] == shipped.usual_table().gpu[SIGMOID]
    assert "pad in float" in report["unmeasured"]["CpuAcc"]


def test_over_ssh_it_measures_times_with_the_boards_threads(over_ssh, only, tmp_path):
    report = armconv.device_calibrate(tmp_path / "board.json", over_ssh, threads=2)
    assert (report.backends, report.threads, report.unit) == (["CpuAcc"], 2, "nanoseconds")
    assert sum(read_table(tmp_path / "board.json").cpu[SIGMOID].values()) > 0


def test_a_board_with_only_cpu_ref_gets_a_table_for_that(cpuref, only, tmp_path, monkeypatch):
    (tmp_path / "board").mkdir()
    for name, value in make_board(tmp_path / "board", cpuref, gpu=False).environment.items():
        monkeypatch.setenv(name, value)
    table = tmp_path / "board.json"
    with pytest.raises(armconv.DeviceError, match="lacks CpuAcc"):
        armconv.device_calibrate(table, "local", backends="CpuAcc")
    assert armconv.device_calibrate(table, "local").backends == ["CpuRef"]
    assert read_table(table).cpu[SIGMOID][Amount.ELEMENTS] > 0

    network = build(lambda x: x.apply(layers.FullyConnected(), weights(x, 64, 64)), (8, 64))
    report = armconv.quantize(network, tmp_path / "a.armnn", calibration=noise(4, 8, 64), backend="CpuRef", costs=table)
    assert report.cost_backend == "CpuRef"
    assert report.device_cost > 0


def test_a_recipe_that_arm_nn_refuses_costs_only_itself(only, tmp_path):
    """CpuAcc of 20.08 turns down a Transpose of two axes."""
    Engine("20.08-arm64", "CpuAcc").installed()
    only(lambda draw: draw.input(8, 8).transpose([1, 0]), drawings.RECIPES[1])
    armconv.device_calibrate(tmp_path / "board.json", "emulator:20.08")
    assert list(read_table(tmp_path / "board.json").cpu) == [SIGMOID]
