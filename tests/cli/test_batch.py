import shutil
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest

import armconv
from tests.cli.small_models import invoke, invoke_json, write_onnx
from tests.support.comparing import assert_close


def statuses(*arguments, status=0):
    report = invoke_json("batch", *arguments, "--jobs", 1, status=status)
    return {model["name"]: model["status"] for model in report["models"]}


def test_a_batch_writes_what_convert_does_and_arm_nn_runs_it(tmp_path, cpuref):
    sources = {name: write_onnx(tmp_path / f"m/{name}.onnx", seed) for seed, name in enumerate(["a", "sub/a", "b"])}
    report = invoke_json("batch", tmp_path / "m", "-o", tmp_path / "out", "--jobs", 2, "--verify")
    assert report["counts"] == {"converted": 3}
    assert all(model["conversion"]["verification"] for model in report["models"])
    feeds = {"x": np.float32([[1, -2, 3, 4]])}
    for name, source in sources.items():
        written = tmp_path / f"out/{name}.armnn"
        assert_close(cpuref.run(written, feeds)["y"], onnxruntime.InferenceSession(source).run(None, feeds)[0])
        armconv.convert(source, tmp_path / "alone.armnn")
        assert written.read_bytes() == (tmp_path / "alone.armnn").read_bytes()


def test_only_what_changed_is_converted_again(tmp_path):
    first, moved = tmp_path / "first", tmp_path / "moved"
    for name in ("same", "source", "data", "options", "output", "removed", "version"):
        write_onnx(first / f"m/{name}.onnx", external=name == "data")
    assert set(statuses(first / "m", "-o", first / "out").values()) == {"converted"}

    # New paths and new times, but the same content.
    shutil.copytree(first, moved, copy_function=shutil.copy)
    write_onnx(moved / "m/source.onnx", seed=1)
    (moved / "m/data.onnx.data").write_bytes(np.ones(12, np.float32).tobytes())
    (moved / "list.toml").write_text('[[model]]\npath = "m/options.onnx"\noutput_names = ["product"]')
    (moved / "out/output.armnn").write_bytes(b"something else")
    (moved / "out/removed.armnn").unlink()
    journal = moved / "out/.armconv-batch.jsonl"
    lines = journal.read_text().splitlines()
    lines = [line.replace(armconv.__version__, "0.0.1") if "version.armnn" in line else line for line in lines]
    journal.write_text("\n".join([*lines, '["torn", {"reci']))

    arguments = moved / "m", "-o", moved / "out", "--manifest", moved / "list.toml"
    second = statuses(*arguments)
    assert second.pop("same") == "up to date"
    assert set(second.values()) == {"converted"}
    assert set(statuses(*arguments).values()) == {"up to date"}


def test_a_failure_costs_only_itself_and_shows_in_every_report(tmp_path):
    write_onnx(tmp_path / "m/<i>good.onnx")
    write_onnx(tmp_path / "m/blocked.onnx", last="NonZero")
    write_onnx(tmp_path / "m/misnamed.onnx")
    (tmp_path / "m/empty.tflite").touch()
    (tmp_path / "list.toml").write_text('[[model]]\npath = "m/misnamed.onnx"\noutput_names = ["z"]')
    (tmp_path / "out").mkdir()
    (tmp_path / "out/blocked.armnn").write_bytes(b"earlier")
    paths = tmp_path / "m", tmp_path / "missing.onnx", "-o", tmp_path / "out", "--manifest", tmp_path / "list.toml"
    result = invoke("batch", *paths, "--junit", tmp_path / "r.xml", "--report", tmp_path / "r.html", "--jobs", 1)

    assert result.exit_code == 3
    assert "1 converted, 4 failed" in result.stdout
    assert "blocked by NonZero" in result.stdout
    assert "--output-name product" in result.stderr
    assert "from an earlier run" in result.stderr
    assert (tmp_path / "out/blocked.armnn").read_bytes() == b"earlier"
    assert sorted(path.name for path in (tmp_path / "out").glob("*.armnn")) == ["<i>good.armnn", "blocked.armnn"]
    cases = {case.get("name"): case.find("error") for case in ElementTree.parse(tmp_path / "r.xml").iter("testcase")}
    assert cases.pop("<i>good") is None
    assert "no tensor named 'z'" in cases["misnamed"].text
    assert all(error is not None for error in cases.values())
    page = (tmp_path / "r.html").read_text()
    assert "&lt;i&gt;good" in page
    assert "empty.tflite is empty" in page


def test_a_clash_is_refused_before_any_work(tmp_path):
    sources = [write_onnx(tmp_path / f"{folder}/a.onnx") for folder in "xy"]
    assert "would both become" in invoke_json("batch", *sources, "-o", tmp_path / "out", status=2)["error"]["message"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", ["-o", "--junit", "--report"])
def test_no_result_overwrites_a_source(tmp_path, option):
    source = write_onnx(tmp_path / "a.onnx")
    before = source.read_bytes()
    invoke_json("batch", tmp_path, "-o", tmp_path / "out", option, source, status=2)
    assert source.read_bytes() == before


def test_a_model_is_converted_again_when_its_samples_change(tmp_path):
    names = ("same", "changed", "added", "removed")
    for name in names:
        write_onnx(tmp_path / f"{name}.onnx")
        (tmp_path / name).mkdir()
        for index in range(2):
            np.save(tmp_path / f"{name}/{index}.npy", np.full((1, 4), index, np.float32))
    manifest = tmp_path / "list.toml"
    manifest.write_text("".join(f'[[model]]\npath = "{name}.onnx"\ninputs = "{name}"\n' for name in names))
    assert set(statuses(manifest, "-o", tmp_path / "out").values()) == {"converted"}

    (tmp_path / "same/notes.md").write_text("no sample")
    for file in ("changed/1.npy", "added/2.npy"):
        np.save(tmp_path / file, np.full((1, 4), 5, np.float32))
    (tmp_path / "removed/1.npy").unlink()
    second = statuses(manifest, "-o", tmp_path / "out")
    assert second == {**dict.fromkeys(names, "converted"), "same": "up to date"}


def test_arrays_of_samples_are_compared_by_all_their_values(tmp_path):
    source = write_onnx(tmp_path / "m.onnx")
    samples = np.ones((400, 4), np.float32)

    def status():
        return armconv.batch([source, source], tmp_path / "out", inputs=samples, samples=1).models[0].status

    assert [status(), status()] == ["converted", "up to date"]
    samples[200, 2] = 3
    assert status() == "converted"
