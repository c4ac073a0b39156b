"""Batches whose workers hang and die, and that are themselves interrupted and killed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.cli.small_models import classifier, invoke_json, write_as_it_is, write_onnx

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")

# Loaded by every Python process of the batch. It strikes at the worst moment, with the temporary file written.
TRAP = """
import os, pathlib, sys, time

def strike(event, arguments):
    name = pathlib.Path(arguments[1]).stem if event == "os.rename" else ""
    if name == "hangs":
        pathlib.Path(__file__).with_name("hanging").symlink_to(str(os.getpid()))
        time.sleep(600)
    if name == "aborts":
        os.write(2, b"Check failed: size > 0\\n")
        os._exit(134)
    if name == "raises":
        raise RuntimeError("a bug")
    if name == "differs":
        raise sys.modules["armconv"].MismatchError("the output differs")

sys.modules["onnxruntime"] = None
sys.addaudithook(strike)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Batch:
    """Models of one size, so they run in the order of their names here."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        (folder / "sitecustomize.py").write_text(TRAP)

    def start(self, names, *options):
        models = [write_as_it_is(classifier(), self.folder / f"{name}.armnn") for name in names.split()]
        self.arguments = ["batch", *models, "-o", self.folder / "out", "--jobs", "1"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "armconv", *self.arguments, *options, "--json"],
            env={**os.environ, "PYTHONPATH": str(self.folder)},
            stdout=subprocess.PIPE,
            # A test runner in the background would hand down "ignore".
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def hanging_worker(self):
        wait_until(lambda: (self.folder / "hanging").is_symlink() or self.process.poll() is not None)
        assert any(name.endswith(".tmp") for name in self.files())
        return int(os.readlink(self.folder / "hanging"))

    def report(self):
        return json.loads(self.process.communicate(timeout=120)[0])

    def files(self):
        return sorted(path.name for path in (self.folder / "out").iterdir() if path.suffix != ".jsonl")


@pytest.fixture
def batch(tmp_path):
    made = Batch(tmp_path)
    yield made
    with made.process:
        made.process.kill()


def statuses(report):
    return [model["status"] for model in report["models"]]


def test_a_killed_or_aborting_worker_costs_only_its_model(batch):
    batch.start("first hangs between aborts raises last")
    os.kill(batch.hanging_worker(), signal.SIGKILL)
    report = batch.report()
    assert statuses(report) == ["converted", "crashed", "converted", "crashed", "crashed", "converted"]
    assert "signal 9" in report["models"][1]["error"]["message"]
    assert "Check failed: size > 0" in report["models"][3]["error"]["message"]
    assert "RuntimeError: a bug" in report["models"][4]["error"]["message"]
    assert batch.process.returncode == 3
    assert batch.files() == ["between.armnn", "first.armnn", "last.armnn"]


def test_a_mismatch_is_a_failure_with_exit_status_1(batch):
    batch.start("differs last", "--junit", batch.folder / "results.xml")
    assert statuses(batch.report()) == ["mismatch", "converted"]
    assert batch.process.returncode == 1
    assert ElementTree.parse(batch.folder / "results.xml").find(".//failure").text == "the output differs"


def test_a_missing_framework_is_named_and_nothing_passes_unverified(batch):
    batch.start("", write_onnx(batch.folder / "a.onnx"), "--verify")
    (model,) = batch.report()["models"]
    assert "pip install onnxruntime" in model["error"]["message"]
    assert batch.process.returncode == model["exit_status"] > 1
    assert batch.files() == []


def test_a_model_that_hangs_is_stopped(batch):
    # Alone, since on a busy machine any model could take longer than the limit.
    batch.start("hangs", "--timeout", "2")
    assert statuses(batch.report()) == ["timed out"]
    assert batch.process.returncode == 3
    assert batch.files() == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_batch_leaves_nothing_behind_and_resumes(batch, stop):
    batch.start("first hangs last")
    worker = batch.hanging_worker()
    batch.process.send_signal(stop)
    if stop == signal.SIGKILL:
        wait_until(lambda: not is_running(worker))
    else:
        assert batch.report()["exit_status"] == batch.process.returncode == 130
        assert not is_running(worker)
    assert batch.files() == ["first.armnn"]
    assert statuses(invoke_json(*batch.arguments)) == ["up to date", "converted", "converted"]
