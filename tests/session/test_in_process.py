"""on="local", where Arm NN is in the application's process. That is not pytest's, whose C library may be too old."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from armconv.armnn.device.cache import cache_folder
from benchmarks import interpreters
from tests.session import models
from tests.support.engines import need
from tests.support.wheels import build_wheel


def run_application(interpreter, backend, folder):
    source, file = models.stream(folder, backend=backend)
    signal = models.chunks(100)
    np.savez(folder / "case.npz", signal=signal, expected=models.streamed_by_onnx_runtime(source, signal))
    command = [*interpreter.command, Path(__file__).with_name("board_program.py"), file, folder / "case.npz", backend]
    done = subprocess.run(command, env=os.environ | interpreter.environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    assert found["error"] < 1e-5
    assert found["layers"] == [backend]
    assert found["gpu"].startswith("DeviceError: Arm NN 23.08 on this machine lacks GpuAcc")
    assert found["damaged"].endswith("refused the file while loading: this is not a .armnn file, or it is damaged")
    heavy = ("onnx", "tflite", "google", "armconv.compiler", "armconv.parsers", "armconv.ir.layers")
    assert [module for module in found["modules"] if module.startswith(heavy)] == []
    return found


def test_threads_share_and_open_sessions_on_this_pc(cpuref, tmp_path):
    assert run_application(interpreters.native_python(), "CpuRef", tmp_path)["refuses fork"]


def test_a_wheel_runs_on_cpuacc_in_an_arm_python_with_only_numpy(cpuacc, tmp_path):
    need((cache_folder() / interpreters.PEERS_ENTRY).exists(), "needs an Arm Python: python -m benchmarks.interpreters")
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([*pip, build_wheel(tmp_path)], check=True, capture_output=True)
    python = interpreters.arm_python()
    for library in Path(python.environment["PYTHONPATH"]).glob("numpy*"):
        (site / library.name).symlink_to(library)
    python.environment.update(PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="1")
    found = run_application(python, "CpuAcc", tmp_path)
    assert found["package"].startswith(str(site))
    assert found["title"] == "CpuAcc (--threads 2) of Arm NN 23.08 on this machine"
    assert found["other threads"].startswith("UsageError: all sessions of a process share CpuAcc's threads")
