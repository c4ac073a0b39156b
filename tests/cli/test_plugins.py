"""--plugin on the commands, `plugins` in Python and in a manifest, and what a batch remembers of them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import armconv
from armconv.cli import armnn_converter
from tests.cli.small_models import invoke_json, write_onnx

PLUGIN = """
from armconv import plugins

@plugins.onnx_operator({domain!r}, {operator!r})
def scale(builder, x):
    return x * {factor}
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(
        onnx.parser.parse_model("""
            <ir_version: 8, opset_import: ["" : 17, "my" : 1]>
            model (float[1, 4] x) => (float[1, 4] y) <float[1, 4] b> { a = Abs(x) b = my.Scale(a) y = Sqrt(b) }"""),
        "m.onnx",
    )
    np.save("x.npy", np.ones((1, 4), np.float32))
    write_plugin("p.py", factor=4)


def write_plugin(path, factor, domain="my", operator="Scale"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(PLUGIN.format(domain=domain, operator=operator, factor=factor))


def result_of(model, **options):
    return armconv.run(model, "x.npy", **options)["y"][0, 0]


def statuses(*arguments, status=0):
    report = invoke_json("batch", *arguments, "-o", "out", "--jobs", 1, status=status)
    return [model["status"] for model in report["models"]]


@pytest.mark.parametrize(
    "command",
    ["convert", "run", "inspect", "profile", "check --backend CpuRef", "quantize -o q.armnn --calibration x.npy"],
)
def test_a_command_needs_and_takes_the_plugin(command):
    assert invoke_json(*command.split(), "m.onnx", status=3)["error"]["blockers"][0]["operator"] == "my.Scale"
    assert invoke_json(*command.split(), "m.onnx", "--plugin", "p.py")["ok"]


def test_the_old_converter_takes_the_plugin():
    arguments = "-f onnx-binary -m m.onnx -i x -o y -p old.armnn --plugin p.py"
    assert CliRunner().invoke(armnn_converter.main, arguments).exit_code == 0
    assert result_of("old.armnn") == 2


def test_the_later_of_several_plugins_wins():
    write_plugin("q.py", factor=9)
    assert result_of("m.onnx", plugins=["p.py", Path("q.py")]) == 3


def test_a_plugin_serves_only_the_calls_that_name_it():
    write_plugin("q.py", factor=9)
    assert [result_of("m.onnx", plugins=name) for name in ("p.py", "q.py", "p.py")] == [2, 3, 2]
    with pytest.raises(armconv.ConversionError, match=r"my\.Scale"):
        result_of("m.onnx")


def test_a_plugin_may_load_another_which_then_serves_the_same_calls():
    Path("outer.py").write_text("from armconv import plugins\nplugins.load_plugin('p.py')")
    assert result_of("m.onnx", plugins="outer.py") == 2
    with pytest.raises(armconv.ConversionError, match=r"my\.Scale"):
        result_of("m.onnx")


def test_a_plugin_is_an_input_like_any_other():
    message = invoke_json("convert", "m.onnx", "--plugin", "absent.py", status=2)["error"]["message"]
    assert "cannot read the plugin absent.py" in message
    for command in ("convert m.onnx -o p.py", "batch m.onnx -o out --report p.py"):
        assert "would overwrite" in invoke_json(*command.split(), "--plugin", "p.py", status=2)["error"]["message"]


def test_verify_names_the_operator_that_the_framework_lacks_and_the_parts_can_be_verified():
    error = invoke_json("convert", "m.onnx", "--plugin", "p.py", "--verify", status=3)["error"]
    assert "nothing was verified" in error["message"]
    assert "A plugin defines my.Scale" in error["way_out"]
    armconv.convert("m.onnx", plugins="p.py")
    assert invoke_json("verify", "m.onnx", "m.armnn", "--plugin", "p.py", status=3)["error"] == error
    for cut in (["--output-name", "a"], ["--input-name", "b"]):
        assert invoke_json("convert", "m.onnx", *cut, "--plugin", "p.py", "--verify")["verification"]["passed"]


def test_verify_judges_a_plugin_for_an_operator_that_the_framework_has():
    write_plugin("wrong.py", factor=2, domain="", operator="Relu")
    model = write_onnx(Path("relu.onnx"))
    error = invoke_json("convert", model, "--plugin", "wrong.py", "--verify", status=1)["error"]
    assert "diverges is 'y' (Relu)" in error["message"]


def test_a_batch_notices_a_changed_plugin():
    assert statuses("m.onnx", "--plugin", "p.py") == ["converted"]
    assert statuses("m.onnx", "--plugin", Path("p.py").absolute()) == ["up to date"]
    write_plugin("p.py", factor=9)
    assert statuses("m.onnx", "--plugin", "p.py") == ["converted"]
    assert result_of("out/m.armnn") == 3
    assert statuses("m.onnx", status=3) == ["failed"]


def test_a_models_plugins_do_not_reach_the_next_model_of_a_worker():
    write_plugin("lists/nine.py", factor=9)
    entry = '[[model]]\npath = "../m.onnx"\noutput = "{}"\n{}\n'
    entries = [("first", ""), ("other", 'plugins = ["../p.py"]'), ("again", ""), ("none", "plugins = []")]
    Path("lists/m.toml").write_text('[defaults]\nplugins = "nine.py"\n' + "".join(entry.format(*x) for x in entries))
    assert statuses("lists/m.toml", status=3) == ["converted", "converted", "converted", "failed"]
    assert [result_of(f"out/{name}.armnn") for name in ("first", "other", "again")] == [3, 2, 3]
