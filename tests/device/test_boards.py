"""--on local and --on ssh://, against the stand-in board of conftest.py."""

import getpass
import os
import signal
import threading

import pytest

import armconv
from armconv.armnn.device.remote import Remote
from tests.cli.small_models import classifier, invoke_json, write_as_it_is
from tests.device import models
from tests.device.boards import free_port, wait_until, write_script
from tests.verification.sources import converted, two_heads


def assert_only_the_runner_is_left(board):
    assert wait_until(lambda: not board.processes())
    (name,) = board.files_left()
    assert name.startswith("runner-")


def test_over_ssh_a_fault_is_found_and_the_runner_is_compiled_once(board, sshd, over_ssh, tmp_path):
    source, file = models.concat_fault(tmp_path)
    invoke_json(
        "verify", source, file, "--on", f"ssh://{getpass.getuser()}@127.0.0.1:{sshd[0]}", "--backends", "CpuRef"
    )
    report = invoke_json("verify", source, file, "--on", over_ssh, "--save-case", tmp_path / "case", status=1)
    assert "on CpuAcc,CpuRef of Arm NN 23.08 on board" in report["summary"]
    assert report["first_divergence"]["operator"] == "Concat"
    assert (tmp_path / "case/smallest.armnn").exists()
    assert board.compilations() == 1
    assert_only_the_runner_is_left(board)


def test_over_ssh_a_crash_and_a_hang_are_findings(board, over_ssh, tmp_path):
    flags = ["--on", over_ssh, "--backends", "CpuRef"]
    assert "SIGABRT" in invoke_json("run", models.crashing(tmp_path), *flags, status=1)["error"]["message"]
    report = invoke_json("run", models.slow(tmp_path), *flags, "--device-timeout", 3, status=1)
    assert "hung while" in report["error"]["message"]
    assert_only_the_runner_is_left(board)


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("ssh", signal.SIGTERM, r"the connection to Arm NN 23\.08 on board was lost while running"),
        ("ssh", signal.SIGKILL, "was lost while running: ssh on this machine died from signal 9"),
        ("runner", signal.SIGKILL, "on board was killed while running, as happens when memory runs out"),
    ],
)
def test_a_lost_connection_is_told_from_a_killed_runner(
    victim, number, message, board, sshd, over_ssh, tmp_path, monkeypatch
):
    run = Remote.run

    def run_while_one_dies(*arguments):
        (pid,) = [(sshd[1] / "pid").read_text()] if victim == "ssh" else board.processes()
        threading.Timer(0.5, os.kill, [int(pid), number]).start()
        return run(*arguments)

    monkeypatch.setattr(Remote, "run", run_while_one_dies)
    with pytest.raises(armconv.DeviceError, match=message):
        armconv.run(models.slow(tmp_path), on=over_ssh, backends="CpuRef")
    assert_only_the_runner_is_left(board)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGALRM])
def test_an_ssh_that_dies_at_the_start_is_named(number, tmp_path, monkeypatch):
    write_script(tmp_path / "ssh", f"#!/bin/sh\nkill -{number.value} $$\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        armconv.DeviceError, match=f"lost while starting: ssh on this machine died from signal {number} "
    ):
        armconv.device_info("ssh://board")


def test_names_stay_text_on_their_way_to_a_board(board, over_ssh, tmp_path):
    name = f"a\n'\"; touch {tmp_path}/ran; $(touch {tmp_path}/ran) \\l \t<é>"
    network = classifier(name)
    network.inputs[0].name = name
    file = write_as_it_is(network, tmp_path / "$(touch ran) '.armnn")
    assert armconv.verify(file, file, on=over_ssh, backends="CpuRef").passed
    report = armconv.profile(file, on=over_ssh)
    assert f"{name} + relu" in [layer.name for layer in report.layers]
    assert report.device.later_inference.time_ms > 0
    assert not (tmp_path / "ran").exists()


def test_device_info_and_a_backend_that_the_board_lacks(over_ssh, tmp_path):
    report = invoke_json("device", "info", "--on", over_ssh)
    assert (report["release"], report["backends"], report["gpu"]) == ("23.08", ["CpuAcc", "CpuRef"], None)
    assert report["convert_flags"]["CpuAcc"] == "--target 23.08 --backend CpuAcc"
    error = invoke_json("run", two_heads(tmp_path), "--on", over_ssh, "--backends", "GpuAcc,CpuRef", status=3)["error"]
    assert "lacks GpuAcc" in error["message"]
    assert "libarmnn-gpuacc-backend33" in error["message"]


def test_a_board_that_does_not_answer(over_ssh):
    error = invoke_json("device", "info", "--on", f"ssh://127.0.0.1:{free_port()}", status=3)["error"]
    assert "ssh cannot reach 127.0.0.1" in error["message"]
    assert "Connection refused" in error["message"]


def test_on_a_gpu_a_workload_takes_the_time_of_its_kernels(local_board_with_gpu, tmp_path):
    """Each kernel of the stand-in Mali claims a microsecond, and queueing one takes far longer."""
    assert armconv.device_info("local").gpu == "Mali-G610 r0p0"
    report = armconv.profile(converted(two_heads(tmp_path)), on="local", backends="GpuAcc")
    times = [layer.time_ms for layer in report.layers if layer.type == "Convolution2d"]
    assert times
    assert all(time in (0.001, 0.002, 0.003) for time in times)


@pytest.mark.parametrize(
    ("compiler", "finding"),
    [
        ("exit 127", "has no C++ compiler"),
        ('[ "$1" = --version ] || { echo no ArmNN.hpp >&2; exit 1; }', "lacks Arm NN's headers"),
    ],
)
def test_what_a_machine_lacks_is_named_with_its_packages(compiler, finding, tmp_path, monkeypatch):
    write_script(tmp_path / "compiler", f"#!/bin/sh\n{compiler}\n")
    monkeypatch.setenv("CXX", str(tmp_path / "compiler"))
    monkeypatch.setenv("ARMCONV_CACHE", str(tmp_path / "cache"))
    message = invoke_json("device", "info", "--on", "local", status=3)["error"]["message"]
    assert finding in message
    assert "apt-get install g++ libarmnn-dev" in message
    assert not list((tmp_path / "cache").glob("*"))
