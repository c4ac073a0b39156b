"""The README and the manual say what the code does."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import armconv
from tests.support.engines import GPUACC

ROOT = Path(__file__).resolve().parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme_commands_run_and_print_what_it_shows(clone):
    commands = re.findall(r"(?:^|bin/)armconv (.*)", "".join(blocks(README, "sh")), re.MULTILINE)
    assert len(commands) > 8
    if GPUACC.missing:
        commands = [command for command in commands if "--on emulator" not in command]
    printed = [
        subprocess.run([sys.executable, "-m", "armconv", *shlex.split(command)], capture_output=True, text=True)
        for command in commands
    ]
    assert [done.stderr for done in printed if done.returncode] == []
    assert printed[0].stdout == blocks(README, "text")[0]


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = [block for block in blocks(README, "sh") if "pytest" in block]
    assert command in (ROOT / ".ci/run").read_text()


def test_the_cpp_of_the_readme_runs_the_example_on_arm_nn(clone, cpuref):
    program = (ROOT / "examples/classify.cpp").read_text()
    assert " ".join(blocks(README, "cpp")[0].split()) in " ".join(program.split())
    build = cpuref.emulator_build
    launch = build.launch(clone / "classify")
    backends = launch.environment["ARMNN_BACKENDS_PATH"]
    # Unpacked rather than installed, Arm NN has to be told where its backends are.
    options = f'[] {{ armnn::IRuntime::CreationOptions o; o.m_DynamicBackendsPath = "{backends}"; return o; }}()'
    Path("classify.cpp").write_text(program.replace("Create({})", f"Create({options})"))
    flags = [*build.compiler_flags, "-larmnn", "-larmnnSerializer"]
    subprocess.run(["g++", "-std=c++17", "classify.cpp", "-o", "classify", *flags], check=True, capture_output=True)
    armconv.convert("examples/edges.onnx", "edges.armnn")
    printed = subprocess.run([*launch.command, "edges.armnn"], check=True, capture_output=True, text=True)
    stripes = (np.arange(256, dtype=np.float32) // 64 % 2).reshape(1, 1, 16, 16)
    (expected,) = onnxruntime.InferenceSession("examples/edges.onnx").run(None, {"picture": stripes})
    assert list(map(float, re.findall(r"al ([\d.]+)", printed.stdout))) == pytest.approx(expected[0], abs=1e-5)


def test_the_python_examples_run(clone):
    examples = blocks((ROOT / "docs/python-api.md").read_text(encoding="utf-8"), "python")
    for example in examples:
        exec(example, {})
    assert armconv.load("by_hand.armnn").outputs[0].bound_info.dtype is armconv.DataType.QAsymmS8


def test_the_example_model_is_what_its_script_makes():
    made = runpy.run_path(str(ROOT / "examples/make_model.py"))["make_model"]()
    assert made.SerializeToString() == (ROOT / "examples/edges.onnx").read_bytes()


def test_generated_tables_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text]
    assert stale == [], "run: python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
