"""`armconv device install`. .ci/run runs the real thing; here its parts are small stand-ins."""

import os
import shutil
import subprocess
import sys

import pytest

from armconv import DeviceError
from armconv.armnn.device import installing
from armconv.armnn.device.cache import ensure_entry
from tests.cli.small_models import invoke_json, write_onnx

FILL_SLOWLY = """
import sys
from armconv.armnn.device.cache import ensure_entry

def fill(folder):
    (folder / "half").touch()
    print("filling", flush=True)
    sys.stdin.readline()
    (folder / "rest").touch()

print(*sorted(path.name for path in ensure_entry("part", fill).iterdir()))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMCONV_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start_filling():
    return subprocess.Popen(
        [sys.executable, "-c", FILL_SLOWLY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def test_of_two_at_once_one_fetches_and_both_get_the_whole(cache):
    with start_filling() as first:
        assert first.stdout.readline() == "filling\n"
        with start_filling() as second:
            assert [process.communicate("\n")[0] for process in (first, second)] == ["half rest\n"] * 2


def test_a_killed_install_leaves_nothing_that_counts(cache):
    with start_filling() as killed:
        assert killed.stdout.readline() == "filling\n"
        killed.kill()
    assert not (cache / "part").exists()
    assert [path.name for path in ensure_entry("part", lambda folder: (folder / "new").touch()).iterdir()] == ["new"]
    assert not list(cache.glob(".*partial*"))


def test_without_root_it_prints_the_one_command(cache, monkeypatch):
    monkeypatch.setattr(installing, "_check_machine", lambda: None)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(shutil, "which", lambda name: None if "aarch64" in name else name)
    message = invoke_json("device", "install", status=3)["error"]["message"]
    assert "\n  sudo apt-get install g++-aarch64-linux-gnu" in message
    assert not cache.exists()


def test_it_says_what_it_will_fetch_before_it_does(cache, monkeypatch):
    def fail(*_):
        raise DeviceError("no network")

    monkeypatch.setattr(installing, "_check_machine", lambda: None)
    monkeypatch.setattr(installing, "_missing_system_packages", lambda gpu: [])
    monkeypatch.setattr(installing.debian.Archive, "unpack", fail)
    said = []
    with pytest.raises(DeviceError, match="no network"):
        installing.install_emulator("23.08", True, said.append)
    assert all(word in " ".join(said) for word in ("Arm NN 23.08", "QEMU", "not open source", str(cache)))


def test_where_it_cannot_work_it_points_to_the_container(cache, monkeypatch):
    monkeypatch.setattr(installing.platform, "machine", lambda: "arm64")
    assert "container" in invoke_json("device", "install", status=3)["error"]["message"]


def test_an_emulator_that_is_not_installed_names_the_command(cache, tmp_path):
    flags = ["--on", "emulator", "--backends", "GpuAcc"]
    error = invoke_json("convert", write_onnx(tmp_path / "a.onnx"), *flags, status=3)["error"]
    assert error["message"].endswith("Run: armconv device install --gpu")
    assert not (tmp_path / "a.armnn").exists()
