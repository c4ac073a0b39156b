"""A device that is older than the file's target is bad usage."""

import pytest

import armconv
from armconv.armnn.device.compatibility import check_release
from armconv.armnn.device.description import DeviceDescription, release_of
from armconv.armnn.device.options import DeviceOptions, choose_device
from tests.cli.small_models import invoke_json
from tests.verification.sources import converted, two_heads

ON = ("--on", "emulator", "--backends", "CpuRef")


def test_every_command_refuses_an_older_device(cpuref, tmp_path):
    source = two_heads(tmp_path)
    file = converted(source, target="24.05", check=False)
    output = tmp_path / "out"
    for command in (
        ["convert", source, "-o", output, "--target", "24.05"],
        ["batch", source, "-o", output, "--target", "24.05"],
        ["profile", source, "--target", "24.05"],
        ["verify", source, file],
        ["run", file],
        ["profile", file, "--target", "23.08"],
    ):
        message = invoke_json(*command, *ON, status=2)["error"]["message"]
        assert "has Arm NN 23.08, which is older than the file's target, 24.05. Convert with --target 23.08" in message
        assert not output.exists()


def test_a_network_is_converted_for_the_device_whatever_its_target_was(cpuref, tmp_path):
    network = armconv.load(converted(two_heads(tmp_path), target="24.05", check=False))
    assert len(armconv.run(network, on="emulator", backends="CpuRef")) == 2


@pytest.mark.parametrize(
    ("version", "fitting", "too_new", "finding"),
    [("32.1.0", "23.05", "23.08", "23.05, which"), ("33.1.0", "24.05", "24.08", "23.11 to 24.05, which")],
)
def test_a_board_is_refused_only_if_no_release_of_its_version_will_do(version, fitting, too_new, finding):
    board = DeviceDescription("board", release_of(version), version, [], "", None, None)
    check_release(choose_device(DeviceOptions(on="local"), needs=fitting), board)
    with pytest.raises(armconv.UsageError, match=f"board has Arm NN {finding}.* with Arm NN {too_new} or later"):
        check_release(choose_device(DeviceOptions(on="local"), needs=too_new), board)
