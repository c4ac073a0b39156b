"""A file records how it was made, and the commands take their defaults from that."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import armconv
from tests.cli.small_models import invoke, invoke_json, write_onnx
from tests.onnx.models import make_model, node
from tests.support.networks import noise
from tests.support.records import remove_record, replace_record, split_record

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/edges.onnx"
RELEASED = ROOT / "tests/fixtures/0.2.0"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(*flags):
    source = write_onnx(Path("m.onnx"), shape=("n", 4))
    return invoke_json("convert", source, "-o", "m.armnn", *flags)["output"]


def provenance(path):
    return invoke_json("inspect", path)["record"]["provenance"]


def test_inspect_shows_how_a_file_was_made():
    flags = "--dim n=2 --output-name product --rename x=in --target 22.05 --backend GpuAcc --cpu armv8.2 --fp16"
    file = converted(*flags.split())
    sha256 = hashlib.sha256(Path("m.onnx").read_bytes()).hexdigest()
    expected = {
        "version": armconv.__version__,
        "source": {"name": "m.onnx", "format": "onnx", "sha256": sha256},
        "dims": {"n": 2},
        "output_names": ["product"],
        "target": "22.05",
        "backend": "GpuAcc",
        "cpu": "armv8.2",
        "precision": "float16",
    }
    assert expected.items() <= provenance(file).items()
    assert split_record(file)[1]["format"] == 3
    shown = invoke("inspect", file).stdout
    assert f"from m.onnx (onnx, SHA-256 {sha256})" in shown
    assert "Made for GpuAcc of Arm NN 22.05 on armv8.2, in float16" in shown
    assert "Made with: --dim n=2 --output-name product --rename x=in" in shown


def test_the_hash_covers_external_weights_and_no_folder_shows():
    source = write_onnx(Path("a/m.onnx"), external=True)
    shutil.copytree("a", "elsewhere/b")
    first = Path(armconv.convert(source).output)
    second = Path(armconv.convert(Path("elsewhere/b/m.onnx").resolve(), check=False).output)
    assert first.read_bytes() == second.read_bytes()
    both = source.read_bytes() + Path("a/m.onnx.data").read_bytes()
    assert provenance(first)["source"]["sha256"] == hashlib.sha256(both).hexdigest()


def test_check_and_starter_take_the_recorded_backend():
    file = converted("--backend", "GpuAcc", "--target", "23.11")
    report = invoke_json("check", file)
    assert (report["backend"], report["target"]) == ("GpuAcc", "23.11")
    assert invoke_json("starter", file, "-o", "app")["notes"] == []
    (note,) = invoke_json("starter", file, "-o", "other", "--backends", "CpuAcc,CpuRef")["notes"]
    assert "made for GpuAcc, not for CpuAcc" in note


def test_check_asks_for_a_backend_that_is_not_recorded():
    assert "with --backend" in invoke_json("check", converted(), status=2)["error"]["message"]


@pytest.mark.parametrize("command", [["run"], ["profile"], ["verify", "m.onnx"]], ids=lambda command: command[0])
def test_a_device_gets_the_recorded_backend(command):
    """The clash with the GPU is found before anything starts, so this needs no emulator."""
    file = converted("--backend", "CpuRef")
    error = invoke_json(*command, file, "--on", "emulator:G52", status=2)["error"]
    assert "names a GPU, which CpuRef would not use" in error["message"]


def test_verify_knows_that_a_file_with_few_quantized_weights_is_quantized():
    nodes = [node("MatMul", "x a", "h"), node("Tanh", "h", "t"), node("MatMul", "t b", "y")]
    weights = {"a": noise(64, 64, seed=1) / 8, "b": noise(64, 128, seed=2) / 8}
    onnx.save(make_model(nodes, {"x": noise(1, 64)}, weights), "m.onnx")
    invoke_json("quantize", "m.onnx", "-o", "q.armnn", "--scheme", "int8-weights", "--keep-float", "y")
    assert provenance("q.armnn")["precision"] == "int8-weights"
    assert invoke_json("verify", "m.onnx", "q.armnn")["passed"]
    # Converting it again keeps that.
    invoke_json("verify", "m.onnx", invoke_json("convert", "q.armnn", "-o", "again.armnn")["output"])


def test_quantizing_a_file_keeps_its_source_and_its_target():
    file = converted("--dim", "n=2", "--backend", "CpuAcc", "--target", "22.05")
    np.save("samples.npy", noise(8, 2, 4))
    invoke_json("quantize", file, "-o", "q.armnn", "--calibration", "samples.npy")
    assert provenance("q.armnn") == {**provenance(file), "precision": "int8"}
    for source in ("m.onnx", file):
        assert "made from" not in str(invoke_json("verify", source, "q.armnn", "--input", "samples.npy")["warnings"])


def test_converting_a_file_keeps_its_source_but_not_its_target():
    file = converted("--dim", "n=2", "--backend", "GpuAcc", "--target", "22.05")
    invoke_json("convert", file, "-o", "again.armnn")
    assert provenance("again.armnn") == {**provenance(file), "backend": None, "target": "23.08"}


def test_a_saved_network_names_no_source_as_it_may_have_changed():
    network = armconv.load(converted("--dim", "n=2"))
    network.add_output("product", network.outputs[0].producers[0].inputs[0].source)
    armconv.save(network, "saved.armnn", "22.05")
    assert {"source": None, "target": "22.05"}.items() <= provenance("saved.armnn").items()


@pytest.mark.parametrize("has_record", [True, False])
def test_verify_needs_no_flag_again(has_record):
    file = converted("--dim", "n=3", "--output-name", "product")
    if not has_record:
        remove_record(file)
    report = invoke_json("verify", "m.onnx", file)
    assert (report["outputs"][0]["shape"], report["warnings"]) == ([3, 3], [])


def test_verify_says_that_the_source_has_changed():
    file = converted()
    write_onnx(Path("m.onnx"), seed=1, shape=("n", 4))
    assert "'m.onnx' is not the one that the file was made from" in invoke("verify", "m.onnx", file).stderr


def test_verify_names_the_recorded_source_beside_another():
    file = converted("--dim", "n=2")
    same_weights = write_onnx(Path("other.onnx"), shape=("batch", 4))
    (warning,) = invoke_json("verify", same_weights, file)["warnings"]
    assert "made from 'm.onnx'" in warning
    assert "made from 'm.onnx'" in invoke_json("verify", EXAMPLE, file, status=1)["error"]["way_out"]


@pytest.mark.parametrize(
    "damage",
    [
        {"backend": 'Cpu"};'},
        {"target": 7},
        {"dims": {"n": -1}},
        {"input_shapes": "1,4"},
        {"output_names": [1]},
        {"precision": "int3"},
        {"version": None},
        {"source": {"name": "m.onnx", "format": "onnx", "sha256": "short"}},
        {"source": {}},
        {"plugin_names": 3},
    ],
    ids=str,
)
def test_a_damaged_record_is_a_clear_error(damage):
    file = converted()
    record = split_record(file)[1]
    replace_record(file, {**record, "provenance": record["provenance"] | damage})
    for command in (["inspect"], ["run"], ["check"], ["verify", "m.onnx"]):
        assert "record at the end of the file is damaged" in invoke_json(*command, file, status=3)["error"]["message"]


def test_a_record_of_a_later_format_asks_for_a_later_armconv():
    file = converted()
    replace_record(file, {"format": 4})
    assert "needs a later armconv" in invoke_json("inspect", file, status=3)["error"]["message"]


def test_text_from_the_record_stays_text():
    file = converted()
    Path("named.py").write_text("open('ran', 'w')")
    record = split_record(file)[1]
    record["provenance"] |= {"version": "\x1b[2J", "plugin_names": ["named.py"], "plugins": ["named.py"]}
    replace_record(file, record)
    assert "Made by armconv \\x1b[2J" in invoke("inspect", file).stdout
    invoke_json("verify", "m.onnx", file)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["edges", "edges_frames"])
def test_a_file_of_an_earlier_format_is_verified_and_converted_whole(name):
    file = RELEASED / f"{name}.armnn"
    before = invoke_json("inspect", file)["record"]
    assert before["provenance"] is None
    assert bool(before["frames"] and before["input_origins"]) == (name == "edges_frames")
    invoke_json("verify", EXAMPLE, file)
    invoke_json("convert", file, "-o", "new.armnn")
    after = invoke_json("inspect", "new.armnn")["record"]
    assert after["provenance"]["source"]["name"] == file.name
    assert {**after, "provenance": None} == before
    invoke_json("verify", EXAMPLE, "new.armnn")


def test_a_manifest_of_an_earlier_release_is_converted():
    report = invoke_json("batch", RELEASED / "manifest.toml", "-o", "out", "--jobs", "1")
    assert report["counts"] == {"converted": 2}
    assert report["models"][1]["conversion"]["inputs"][0]["shape"] == [2, 24, 32, 1]
