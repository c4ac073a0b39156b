"""armconv tune, and how a session finds what it left. The emulator's times mean nothing, so most tests set them."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv.api.tuner import trials
from armconv.ir.lowering import arithmetic
from tests.cli.small_models import invoke, invoke_json
from tests.device.models import concat_fault
from tests.onnx.models import floats, node
from tests.session import models
from tests.support.comparing import assert_close
from tests.support.networks import build, write_as_is
from tests.verification.sources import converted, save_onnx


@pytest.fixture(autouse=True)
def tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMCONV_TUNING", str(tmp_path / "tuning"))
    return tmp_path / "tuning"


@pytest.fixture
def each_trial_is_quicker(monkeypatch):
    times = iter(range(100, 0, -10))
    monkeypatch.setattr(trials, "_median_ms", lambda *_: next(times))


def squares(folder, offset=1.0):
    """Its square leaves float16 for inputs beyond 256."""
    nodes = [node("Mul", "x x", "square"), node("Add", "square offset", "sum"), node("Div", "x sum", "y")]
    source = save_onnx(folder, nodes, {"x": floats(1, 16)}, {"offset": np.float32([offset])})
    return source, converted(source)


def test_a_session_takes_the_quickest_way_that_agrees_with_its_own_options(gpuacc, each_trial_is_quicker, tmp_path):
    source, file = squares(tmp_path)
    on = {"on": "emulator:G52"}
    report = armconv.tune(file, backends="GpuAcc,CpuAcc,CpuRef", gpu_tuner="rapid", **on)
    assert [(str(trial), trial.rejection) for trial in report.trials] == [
        ("GpuAcc,CpuAcc,CpuRef", None),
        ("GpuAcc,CpuAcc,CpuRef (--fast-math)", None),
        ("GpuAcc,CpuAcc,CpuRef (--fast-math --fp16-turbo)", None),
        ("GpuAcc,CpuAcc,CpuRef (--fast-math --fp16-turbo) with the GPU tuner", None),
    ]
    assert "random inputs" in report.notes[1]
    assert (Path(report.folder) / "gpu-tuning.csv").read_text().count("\n") > 1

    x = floats(1, 16)
    with armconv.Session(file, backends="GpuAcc,CpuAcc", fp16_turbo=False, **on) as session:
        assert (session.is_tuned, str(session.options)) == (True, "GpuAcc,CpuAcc (--fast-math)")
        assert_close(session.run({"x": x})["y"], onnxruntime.InferenceSession(source).run(None, {"x": x})[0])
    assert str(armconv.Session(file, **on).options) == "GpuAcc (--fast-math --fp16-turbo)"
    assert not armconv.Session(file, backends="CpuAcc,GpuAcc", **on).is_tuned
    # Nothing stale is used: not for another driver, and not for another file of the same name.
    assert not armconv.Session(file, on="emulator:G31").is_tuned
    assert not armconv.Session(squares(tmp_path, offset=2.0)[1], **on).is_tuned


def test_float16_is_not_kept_if_it_overflows_on_the_given_inputs(gpuacc, each_trial_is_quicker, tmp_path):
    _, file = squares(tmp_path)
    np.save(tmp_path / "x.npy", floats(1, 16) * 1000)
    flags = ["--on", "emulator", "--backends", "GpuAcc", "--gpu-tuner", "off", "--input", tmp_path / "x.npy"]
    lines = invoke("tune", file, *flags).output.splitlines()
    assert "'y' differs" in next(line for line in lines if "--fp16-turbo" in line)
    assert lines[-1].startswith("Sessions and starters there now load it with GpuAcc (--fast-math). ")


def test_if_no_way_verifies_nothing_is_kept(cpuacc, tuning, each_trial_is_quicker, tmp_path):
    with pytest.raises(armconv.MismatchError, match=r"verifies:\n  CpuAcc,CpuRef: 'y' differs"):
        armconv.tune(concat_fault(tmp_path)[1], on="emulator")
    assert not tuning.exists()


def test_over_ssh_the_result_stays_on_the_board(over_ssh, board, tmp_path):
    source, file = models.stream(tmp_path)
    report = invoke_json("tune", file, "--on", over_ssh, "--threads", 1)
    try:
        assert report["folder"].startswith(str(board.folder))
        assert [trial["options"]["fast_math"] for trial in report["trials"]] == [False, True]
        assert all(trial["time_ms"] > 0 for trial in report["trials"])
        assert report["notes"][0].startswith("Float16 was not tried")
        signal = models.chunks(5)
        with armconv.Session(file, on=over_ssh) as session:
            assert (session.is_tuned, session.options.threads) == (True, 1)
            results = np.stack([session.run({"chunk": chunk})["y"] for chunk in signal])
        assert_close(results, models.streamed_by_onnx_runtime(source, signal))
    finally:
        shutil.rmtree(board.folder / "home/armconv/tuning")


def test_each_file_has_its_own_kernels_and_a_damaged_cache_is_made_again(gpuacc, tuning, tmp_path):
    x = floats(2, 3)

    def run(function):
        file = write_as_is(build(function, x.shape), tmp_path / "m.armnn")
        with armconv.Session(file, on="emulator", backends="GpuAcc") as session:
            (result,) = session.run({session.inputs[0].name: x}).values()
        return result

    run(arithmetic.tanh)
    (cache,) = tuning.glob("*/*/*")
    whole = cache.read_bytes()
    cache.write_bytes(whole[:1000])
    assert_close(run(arithmetic.tanh), np.tanh(x))
    assert cache.read_bytes() == whole
    saved = cache.stat().st_mtime_ns
    assert_close(run(arithmetic.tanh), np.tanh(x))
    assert cache.stat().st_mtime_ns == saved
    assert_close(run(arithmetic.absolute), np.abs(x))
    assert len(list(tuning.glob("*/*/*"))) == 2
