"""Which models a batch finds, and what a manifest makes of them. Nothing is converted here."""

import re
from pathlib import Path

import pytest

from armconv import UsageError
from armconv.api.batching.planning import plan_batch

DEFINITION = 'name: "net"\nlayer { name: "data" type: "Input" top: "data" }\n'


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create(names, content=DEFINITION):
    for name in names.split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def plan(paths, manifest=None, folder="out", **options):
    return plan_batch(list(map(Path, paths.split())), Path(folder), manifest and Path(manifest), options)


def outline(planned):
    return {model.output.as_posix(): " ".join(file.name for file in model.files) for model in planned.models}


def test_a_folder_keeps_its_structure_and_what_is_no_model_is_skipped():
    create("m/a.ONNX m/sub/deep/b.v1.tflite m/README.md m/a.onnx.data m/old.armnn m/.git/c.onnx m/._a.onnx")
    create("m/solver.prototxt m/labels.pbtxt", 'net: "train.prototxt"\nitem { id: 1 }')
    create("m/input_0.pb", b"\x08\x01\x08\x03\x10\x01J\x0c" + bytes(12))
    create("m/graph.pbtxt", 'node { name: "x" }')
    Path("m/sub/loop").symlink_to("..")
    planned = plan("m")
    assert outline(planned) == {"a.armnn": "a.ONNX", "graph.armnn": "graph.pbtxt", "sub/deep/b.v1.armnn": "b.v1.tflite"}
    skipped = "README.md a.onnx.data input_0.pb labels.pbtxt old.armnn solver.prototxt"
    assert " ".join(file.name for file in planned.skipped) == skipped


def test_a_model_that_was_never_downloaded_is_not_passed_over():
    create("m/graph.pb", "version https://git-lfs.github.com/spec/v1")
    assert outline(plan("m")) == {"graph.armnn": "graph.pb"}


@pytest.mark.parametrize(
    ("definitions", "weights", "pairs"),
    [
        ("a b", "A b", {"A": "a", "b": "b"}),
        ("deploy train_val", "alexnet", {"alexnet": "deploy"}),
        (
            "a_deploy b-deploy a_train",
            "a_iter_10 a_iter_20 b",
            {"a_iter_10": "a_deploy", "a_iter_20": "a_deploy", "b": "b-deploy"},
        ),
        ("a deploy", "a other", {"a": "a", "other": "deploy"}),
        ("train_test", "net", {"net": "train_test"}),
    ],
)
def test_caffe_files_are_paired(definitions, weights, pairs):
    create(" ".join(f"m/{name}.prototxt" for name in definitions.split()))
    create(" ".join(f"m/{name}.caffemodel" for name in weights.split()))
    assert outline(plan("m")) == {f"{w}.armnn": f"{d}.prototxt {w}.caffemodel" for w, d in pairs.items()}


@pytest.mark.parametrize("named", ["a.prototxt", "a.caffemodel", "a.caffemodel a.prototxt"])
def test_a_named_caffe_file_finds_its_other_half(named):
    create("a.prototxt a.caffemodel b.prototxt b.caffemodel")
    assert outline(plan(named)) == {"a.armnn": "a.prototxt a.caffemodel"}


def test_a_doubtful_pair_is_not_guessed_until_a_manifest_settles_it():
    create("m/big.prototxt m/small.prototxt m/net.caffemodel")
    (model,) = plan("m").models
    assert "big.prototxt or small.prototxt" in model.problem
    create("m.toml", '[[model]]\npath = "m/small.prototxt"\nweights = "m/net.caffemodel"')
    (model,) = plan("m", "m.toml").models
    assert (model.source.name, model.weights.name, model.problem) == ("small.prototxt", "net.caffemodel", "")


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        ("m/a.onnx m/a.tflite", "m"),
        ("m/Net.onnx m/nET.tflite", "m"),
        ("m/caf\u00e9.onnx m/cafe\u0301.tflite", "m"),
        ("m/a.onnx n/a.onnx", "m n"),
        ("m/a.onnx n/a.onnx", "m/a.onnx n/a.onnx"),
    ],
)
def test_two_sources_never_share_an_output(names, paths):
    create(names)
    with pytest.raises(UsageError, match="would both become"):
        plan(paths)


def test_no_output_replaces_a_source():
    create("a.armnn")
    with pytest.raises(UsageError, match="would overwrite the source"):
        plan("a.armnn", folder=".")


def test_a_model_named_twice_is_converted_once():
    create("m/a.onnx")
    assert outline(plan("m m/a.onnx m/../m/a.onnx")) == {"a.armnn": "a.onnx"}


MANIFEST = """
[defaults]
target = 22.05
backend = "cpuacc"

[[model]]
path = 'sub\\a.onnx'
input_shapes = { "x.1" = [1, 4] }
output_names = "y"

[[model]]
path = "sub/a.onnx"
output = "old/a"
target = "20.08"

[[model]]
path = "b.onnx"
skip = true
"""


@pytest.mark.parametrize("text", [MANIFEST, "\ufeff" + MANIFEST.replace("\n", "\r\n")])
@pytest.mark.parametrize(("paths", "manifest"), [("m/list.toml", None), ("", "m/list.toml"), ("m", "m/list.toml")])
def test_a_manifest_sets_options_for_each_model(text, paths, manifest):
    create("m/sub/a.onnx m/b.onnx")
    create("m/list.toml", text)
    shared = {"backend": "CpuAcc", "verify": True}
    assert {model.output.as_posix(): model.options for model in plan(paths, manifest, verify=True).models} == {
        "sub/a.armnn": {**shared, "target": "22.05", "input_shapes": {"x.1": (1, 4)}, "output_names": ("y",)},
        "old/a.armnn": {**shared, "target": "20.08"},
    }


def test_a_flag_beats_the_defaults_but_not_a_model():
    create("m/sub/a.onnx m/b.onnx m/unlisted.onnx")
    create("m/list.toml", MANIFEST)
    targets = {
        model.output.as_posix(): model.options["target"] for model in plan("m", "m/list.toml", target="24.05").models
    }
    assert targets == {"sub/a.armnn": "24.05", "old/a.armnn": "20.08", "unlisted.armnn": "24.05"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[model]]\npath = "a.onnx"\ninput-shape = [1]',
            "model 1: unknown key 'input-shape'; did you mean 'input_shapes'",
        ),
        ('[[models]]\npath = "a.onnx"', "unknown key 'models'; did you mean 'model'"),
        ('[model]\npath = "a.onnx"', "double brackets"),
        ('[defaults]\npath = "a.onnx"', "[defaults]: unknown key 'path'"),
        ('[[model]]\noutput = "a"', "it has no path"),
        ('[[model]]\npath = "typo.onnx"', "typo.onnx is not a file"),
        ('[[model]]\npath = "sub\\model.onnx"', "single quotes"),
        ('[[model]]\npath = "sub\\net.onnx"', "single quotes"),
        ('[[model]]\npath = "a.onnx"\noutput = "../a"', "inside the output folder"),
        ('[[model]]\npath = "a.onnx"\nverify = "false"', "true or false"),
        ('[[model]]\npath = "a.onnx"\ninput_shapes = "1x4"', "[1, 3, 224, 224]"),
        ('[[model]]\npath = "a.onnx"\ninput_shapes = { x.1 = [4] }', '"x.1"'),
        ('[[model]]\npath = "a.onnx"\ntarget = "23.09"', "one of 20.08"),
        ("[[model]]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_a_manifest_is_named(text, message):
    create("a.onnx")
    create("list.toml", text)
    with pytest.raises(UsageError, match=re.escape(message)):
        plan("a.onnx", "list.toml")


def test_an_empty_batch_is_a_mistake():
    create("m/README.md")
    with pytest.raises(UsageError, match="no model to convert"):
        plan("m")
