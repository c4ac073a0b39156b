"""A full disk, a read-only folder, a closed pipe and Ctrl-C."""

import os
import resource
import signal
import sys
from pathlib import Path

import pytest

from tests.cli.small_models import classifier, invoke_json, write_as_it_is
from tests.robustness.process import failure_of, start


@pytest.fixture
def source(tmp_path):
    return write_as_it_is(classifier(), tmp_path / "model.armnn")


@pytest.fixture
def output(tmp_path):
    """An earlier result, which must be there afterwards, and alone in its folder."""
    path = tmp_path / "results" / "out.armnn"
    path.parent.mkdir()
    path.write_text("earlier")
    yield path
    assert {each.name: each.read_text() for each in path.parent.iterdir()} == {"out.armnn": "earlier"}


def after(preparation):
    """The command line, once it is imported and these statements have run."""
    script = f"import os, pathlib, armconv.api.conversion, armconv.cli\n{preparation}\narmconv.cli.main()"
    return [sys.executable, "-c", script]


def test_a_disk_that_fills_up_half_way(source, output):
    process = start("convert", source, "-o", output, "--json", limits={resource.RLIMIT_FSIZE: 1000})
    assert f"cannot write {output}: File too large" in failure_of(process)


def test_a_read_only_folder(source, output, tmp_path):
    output.parent.chmod(0o555)
    tmp_path.chmod(0o755)
    # Root may write anywhere, so the process gives that up once it has loaded all that it needs.
    command = after("armconv.convert('model.armnn', 'warm.armnn')\nos.getuid() or os.setuid(65534)")
    process = start("convert", source.name, "-o", output.relative_to(tmp_path), "--json", command=command, cwd=tmp_path)
    assert "Permission denied" in failure_of(process)


@pytest.mark.parametrize("name", ["model.armnn/out.armnn", "x" * 300, "loop/out.armnn"], ids=["file", "long", "loop"])
def test_an_output_that_cannot_exist(source, name, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert name in invoke_json("convert", source, "-o", tmp_path / name, status=3)["error"]["message"]


@pytest.mark.parametrize("flags", [["--layers"], ["--json"], ["--json", "--no-such-flag"]], ids=" ".join)
def test_a_closed_pipe(source, flags):
    reading, writing = os.pipe()
    os.close(reading)
    process = start("inspect", source, *flags, stdout=writing)
    os.close(writing)
    errors = process.communicate()[1]
    assert process.returncode in (1, 2, 3)
    assert "Traceback" not in errors
    assert "Exception" not in errors


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(source):
    with open("/dev/full", "w") as full:
        process = start("inspect", source, "--json", stdout=full)
    assert process.communicate()[1] == "Error: standard output: No space left on device\n"
    assert process.returncode == 3


def test_ctrl_c_just_before_the_file_is_in_place(source, output):
    interrupt = f"signal.signal({signal.SIGINT}, signal.default_int_handler), signal.raise_signal({signal.SIGINT})"
    command = after(f"import signal\npathlib.Path.replace = lambda *_: ({interrupt})")
    assert "interrupted" in failure_of(start("convert", source, "-o", output, "--json", command=command), 130)
