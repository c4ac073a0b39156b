"""A full disk, a read-only folder, closed streams, a narrow encoding and signals."""

import os
import resource
import sys
from pathlib import Path

import pytest

import armconv
from tests.cli.small_models import classifier, invoke_json, write_as_it_is
from tests.robustness.process import COMMAND, failure_of, start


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
    imports = "import os, pathlib, signal, armconv.api.conversion, armconv.cli, armconv.__main__"
    return [sys.executable, "-c", f"{imports}\n{preparation}\narmconv.__main__.armconv()"]


def on_importing(module, statement, program="armconv"):
    """A program that runs the statement as it begins to import the module."""
    script = f"""
import signal, sys
# A test runner in the background would hand down "ignore".
signal.signal(signal.SIGINT, signal.default_int_handler)
def hook(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        {statement}
sys.addaudithook(hook)
from armconv import __main__
__main__.{program}()
"""
    return [sys.executable, "-c", script]


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_disk_that_fills_up_half_way(source, output):
    process = start("convert", source, "-o", output, "--json", limits={resource.RLIMIT_FSIZE: 1000})
    assert f"cannot write {output}: File too large" in failure_of(process)


def test_a_read_only_folder(source, output, tmp_path):
    output.parent.chmod(0o555)
    tmp_path.chmod(0o755)
    # Root may write anywhere, so the process gives that up once it has loaded all that it and click need.
    command = after("import difflib\narmconv.convert('model.armnn', 'warm.armnn')\nos.getuid() or os.setuid(65534)")
    process = start("convert", source.name, "-o", output.relative_to(tmp_path), "--json", command=command, cwd=tmp_path)
    assert "Permission denied" in failure_of(process)


@pytest.mark.parametrize("name", ["model.armnn/out.armnn", "x" * 300, "loop/out.armnn"], ids=["file", "long", "loop"])
def test_an_output_that_cannot_exist(source, name, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert name in invoke_json("convert", source, "-o", tmp_path / name, status=3)["error"]["message"]


@pytest.mark.parametrize("flags", [["--layers"], ["--json"], ["--help"]], ids=" ".join)
def test_a_closed_pipe_is_no_mismatch(source, flags, closed_pipe):
    process = start("inspect", source, *flags, stdout=closed_pipe)
    assert (process.communicate()[1], process.returncode) == ("", 141)


def test_a_failure_keeps_its_status_when_nothing_reads_the_message(source, closed_pipe):
    for arguments, status in (([source, "--no-such-flag"], 2), (["absent.onnx"], 3)):
        assert start("inspect", *arguments, "--json", stdout=closed_pipe, stderr=closed_pipe).wait() == status


@pytest.mark.parametrize("closing", ["2>&-", "<&- >&- 2>&-"])
def test_closed_streams_do_not_stop_a_conversion(source, closing, tmp_path):
    command = ["sh", "-c", f'exec "$@" {closing}', "sh", *COMMAND]
    process = start("convert", source, "-o", tmp_path / "out.armnn", command=command)
    process.communicate()
    assert process.returncode == 0
    assert armconv.load(tmp_path / "out.armnn").outputs[0].name == "scores"


def test_a_name_that_the_encoding_lacks_is_spelled_out(tmp_path):
    source = write_as_it_is(classifier("卷积"), tmp_path / "model.armnn")
    process = start("inspect", source, "--layers", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert r"\u5377\u79ef" in process.communicate()[0]
    assert process.returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(source):
    with open("/dev/full", "w") as full:
        process = start("inspect", source, "--json", stdout=full)
    assert process.communicate()[1] == "Error: standard output: No space left on device\n"
    assert process.returncode == 3


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_just_before_the_file_is_in_place(source, output, name):
    raising = f"pathlib.Path.replace = lambda *_: signal.raise_signal(signal.{name})"
    command = after(f"signal.signal(signal.{name}, signal.SIG_DFL)\n{raising}")
    assert "interrupted" in failure_of(start("convert", source, "-o", output, "--json", command=command), 130)


def test_an_ignored_signal_stays_ignored(source, tmp_path):
    raising = "os.fsync = lambda _: signal.raise_signal(signal.SIGHUP)"
    command = after(f"signal.signal(signal.SIGHUP, signal.SIG_IGN)\n{raising}")
    process = start("convert", source, "-o", tmp_path / "out.armnn", command=command)
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("module", ["dataclasses", "click", "numpy"])
def test_ctrl_c_during_start_up(source, output, module):
    command = on_importing(module, "signal.raise_signal(signal.SIGINT)")
    assert "interrupted" in failure_of(start("convert", source, "-o", output, "--json", command=command), 130)


def test_ctrl_c_that_a_library_turns_into_another_error(source, output):
    statement = "try: signal.raise_signal(signal.SIGINT)\n        finally: raise ImportError"
    command = on_importing("numpy", statement)
    assert "interrupted" in failure_of(start("convert", source, "-o", output, "--json", command=command), 130)


@pytest.mark.parametrize("program", ["armnn_converter", "armnn_quantizer"])
def test_ctrl_c_while_an_old_tool_starts(program):
    process = start("--help", command=on_importing("click", "signal.raise_signal(signal.SIGINT)", program))
    assert (process.communicate()[1], process.returncode) == ("Error: interrupted\n", 1)


def test_the_whole_file_is_synced_before_it_gets_its_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "out.armnn", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_size, path.exists())))
    armconv.save(classifier(), path)
    assert synced == [(path.stat().st_size, False)]
