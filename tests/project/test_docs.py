"""The README and the manual say what the code does."""

import os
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
from armconv.armnn.device.sources import LIBRARY_SOURCE, LOADER, RUNNER_LIBRARIES
from benchmarks.interpreters import native_python
from docs import generate
from tests.project.markdown import ROOT, blocks, read_page

README = read_page("README.md")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def armconv_commands():
    return re.findall(r"(?:^|\.venv/bin/)armconv (.*)", "".join(blocks(README, "sh")), re.MULTILINE)


def printed_by(commands):
    runs = [
        subprocess.run([sys.executable, "-m", "armconv", *shlex.split(command)], capture_output=True, text=True)
        for command in commands
    ]
    assert [done.stderr for done in runs if done.returncode] == []
    return [done.stdout for done in runs]


def test_the_readme_commands_run_and_print_what_it_shows(clone):
    printed = printed_by(command for command in armconv_commands() if "--on emulator" not in command)
    assert len(printed) > 8
    shown = re.sub(r"ONNX Runtime [\d.]+", f"ONNX Runtime {onnxruntime.__version__}", blocks(README, "text")[0])
    assert printed[0] == shown


def test_the_readme_commands_for_the_emulator_run(clone, gpuacc):
    armconv.convert("examples/edges.onnx", "edges.armnn")
    assert len(printed_by(command for command in armconv_commands() if "--on emulator" in command)) > 1


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = [block for block in blocks(README, "sh") if "pytest" in block]
    assert command in (ROOT / ".ci/run").read_text()


def test_the_cpp_of_the_manual_runs_the_example_on_arm_nn(clone, cpuref):
    program = (ROOT / "examples/classify.cpp").read_text()
    assert " ".join(blocks(read_page("docs/deploying.md"), "cpp")[0].split()) in " ".join(program.split())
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


def test_the_python_and_the_c_of_the_page_on_sessions_run_on_arm_nn(clone, cpuref):
    page = read_page("docs/sessions.md")
    armconv.convert("examples/edges.onnx", "edges.armnn")
    source = onnxruntime.InferenceSession("examples/edges.onnx")
    picture = np.zeros((1, 1, 16, 16), np.float32)
    command, environment = native_python()

    def last_numbers(*command):
        printed = subprocess.check_output(command, env=os.environ | environment, text=True)
        return list(map(float, re.findall(r"\d+\.\d*", printed.splitlines()[-1])))

    (expected,) = source.run(None, {"picture": picture})
    assert last_numbers(*command, "-c", *blocks(page, "python")) == pytest.approx(expected[0], abs=1e-5)

    build = cpuref.emulator_build
    Path("main.c").write_text(*blocks(page, "c"))
    subprocess.run(["gcc", "-std=c99", "-pedantic", "-Werror", f"-I{LOADER}", "-c", "main.c"], check=True)
    flags = ["-std=c++17", *build.compiler_flags, *RUNNER_LIBRARIES]
    subprocess.run([build.compiler, "main.o", LIBRARY_SOURCE, "-o", "main", *flags], check=True, capture_output=True)
    picture.flat[0] = 1
    (expected,) = source.run(None, {"picture": picture})
    assert last_numbers(*build.launch(clone / "main").command) == pytest.approx(expected[0], abs=1e-5)


def test_the_python_examples_run(clone):
    examples = blocks(read_page("docs/python-api.md"), "python")
    for example in examples:
        exec(example, {})
    assert armconv.load("by_hand.armnn").outputs[0].bound_info.dtype is armconv.DataType.QAsymmS8


def test_the_example_model_is_what_its_script_makes():
    made = runpy.run_path(str(ROOT / "examples/make_model.py"))["make_model"]()
    assert made.SerializeToString() == (ROOT / "examples/edges.onnx").read_bytes()


def test_generated_tables_are_current():
    pages = generate.pages()
    stale = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text]
    assert stale == [], "run: python -m docs.generate"


def test_the_support_table_has_only_what_can_apply_to_a_layer():
    def rows(layer):
        return "".join(re.findall(rf"^\| {layer} \|.*\n", read_page("docs/support.md"), re.MULTILINE))

    assert "SqDiff" in rows("ElementwiseBinary")
    assert "QSymmS16 Mul" in rows("Multiplication")
    assert not re.search("SqDiff|Mul|Div|Power", rows("Addition"))
    # ElementwiseBinary came after the release that could not broadcast across ranks.
    assert "equal-ranks" in rows("Addition")
    assert "equal-ranks" not in rows("ElementwiseBinary")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page.name != "README.md" and f"({page.relative_to(ROOT)}" not in README] == []


def test_the_changelogs_newest_release_is_this_version():
    assert re.search(r"^## (\d.*)", read_page("CHANGELOG.md"), re.MULTILINE)[1] == armconv.__version__
