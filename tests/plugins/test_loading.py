"""Loading a plugin's file, and the mistakes that its author can make."""

import subprocess
import sys

import pytest

import armconv
from armconv import plugins
from tests.onnx.models import floats, parse, refusal, single

MODEL, _ = single("Mystery", floats(2), domain="test", gain=2.0)
HEAD = """\
import armconv
from armconv import plugins

@plugins.onnx_operator("test", "Mystery")
"""
WORKING = HEAD + "def mystery(builder, x, *, gain):\n    return x * gain\n"


@pytest.fixture
def write(tmp_path):
    def write_plugin(text):
        path = tmp_path / "plugin.py"
        path.write_text(text)
        return path

    return write_plugin


def test_a_file_runs_once_however_it_is_named(write, tmp_path, monkeypatch, capsys):
    path = write(WORKING + "print('ran')")
    monkeypatch.chdir(tmp_path)
    for spelling in (path, "plugin.py", f"../{tmp_path.name}/plugin.py"):
        plugins.load_plugin(spelling)
    assert capsys.readouterr().out == "ran\n"
    assert "Multiplication" in [layer.kind.name for layer in parse(MODEL)]


def test_a_plugin_is_an_ordinary_module_that_hides_no_other(tmp_path, capsys):
    path = tmp_path / "json.py"
    path.write_text(
        "from __future__ import annotations\nimport dataclasses, json\n"
        "@dataclasses.dataclass\nclass Size:\n    value: int\n"
        "print(json.dumps(dataclasses.asdict(Size(1))), __file__)"
    )
    plugins.load_plugin(path)
    assert capsys.readouterr().out == f'{{"value": 1}} {path.resolve()}\n'


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (WORKING + "def broken(:\n", "has a syntax error on line 7"),
        (WORKING + "import no_such_module\n", "failed on line 7: ModuleNotFoundError"),
        (WORKING + "raise SystemExit\n", "failed on line 7: SystemExit"),
        (HEAD + "def mystery():\n    pass\n", "failed on line 4: the function for Mystery needs a first parameter"),
        (HEAD + "class Mystery:\n    pass\n", "must be registered with a function"),
        (WORKING + "plugins.caffe_operator(mystery)\n", "line 7: caffe_operator needs the operator's name"),
        ("\0", "null bytes"),
    ],
)
def test_a_broken_file_is_a_usage_error_and_registers_nothing(text, reason, write):
    path = write(text)
    with pytest.raises(armconv.UsageError) as caught:
        plugins.load_plugin(path)
    assert str(path) in str(caught.value)
    assert reason in str(caught.value)
    assert "knows no such operator" in refusal(MODEL)
    plugins.load_plugin(write(WORKING))
    assert parse(MODEL).outputs[0].bound_info.shape == (2,)


def test_a_path_that_is_no_file_is_a_usage_error(tmp_path):
    with pytest.raises(armconv.UsageError, match=r"cannot read the plugin .*missing\.py: No such file"):
        plugins.load_plugin(tmp_path / "missing.py")
    with pytest.raises(armconv.UsageError, match="is a folder"):
        plugins.load_plugin(tmp_path)


@pytest.mark.parametrize(
    ("parameters", "body", "line", "reason"),
    [
        ("x, *, gain", "return {}['key']", 6, "KeyError: 'key'"),
        ("x, *, gain", "raise armconv.ConversionError('no such gain')", 6, ": no such gain"),
        ("x, *, gain", "return builder.reshape(x, [3])", 6, "[3]"),
        ("x, *, gain", "x * gain", 4, "returned None, where a Tensor is needed"),
        ("x, *, gain", "return gain", 4, "returned a value of the type float"),
        ("x, *, gain", "return []", 4, "returned 0 of the operator's 1 outputs"),
        ("x", "return x", 4, "its attribute gain is unknown"),
        ("x, *, gain, mode", "return x", 4, "its attribute mode is missing"),
        ("x, y, *, gain", "return x", 4, "its input 1 is missing"),
        ("*, gain", "return 1", 4, "cannot have 1 input"),
    ],
)
def test_a_broken_function_is_a_blocker_that_says_where(parameters, body, line, reason, write):
    path = write(f"{HEAD}def mystery(builder, {parameters}):\n    {body}\n")
    plugins.load_plugin(path)
    with pytest.raises(armconv.ConversionError) as caught:
        parse(MODEL)
    (blocker,) = caught.value.blockers
    assert (blocker.operator, blocker.node) == ("test.Mystery", "y0")
    assert f"{path}, line {line}" in blocker.reason
    assert reason in blocker.reason


def test_a_tensor_that_is_kept_from_an_earlier_conversion_is_refused():
    kept = []

    @plugins.onnx_operator("test", "Mystery")
    def mystery(builder, x, *, gain):
        kept.append(x)
        return kept[0]

    parse(MODEL)
    assert "from an earlier conversion" in refusal(MODEL)


def test_importing_plugins_imports_no_library_of_a_format():
    script = "import sys, armconv.plugins; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "armconv.plugins" in modules
    assert not {"onnx", "tflite", "flatbuffers", "google.protobuf"}.intersection(modules)
