"""The commands behind the manual's figures: fetching the public models, and judging a file."""

import dataclasses
import functools
import hashlib
import http.server
import re
import threading

import numpy as np
import onnxruntime
import pytest

import armconv
from benchmarks import peers, public_models
from benchmarks.footprints import our_footprint
from benchmarks.judging import Case, Verdict, compare, judge, summarize
from tests.project.markdown import ROOT
from tests.quantizer.models import make

CONTENT = b"a model"
UPSTREAM_PATH = "a folder/upstream.onnx"


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The only model of the list, which is to be kept in the test's folder."""
    files = {"onnx": {"path": UPSTREAM_PATH, "sha256": hashlib.sha256(CONTENT).hexdigest()}}
    listed = public_models.PublicModel("tiny", "onnx", "MIT", "owner/repository", "c0ffee", files, {}, (0, 1))
    monkeypatch.setattr(public_models, "MODELS", {"tiny": listed})
    monkeypatch.setenv("ARMCONV_MODELS", str(tmp_path / "models"))
    return listed


@pytest.fixture
def upstream(tmp_path):
    file = tmp_path / "mirror/owner/repository/raw/c0ffee" / UPSTREAM_PATH
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    return file


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Runs the command against a server on loopback, and gives its exit status."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield lambda: public_models.main(["--mirror", f"http://127.0.0.1:{server.server_port}"])
        server.shutdown()


def test_a_model_is_fetched_when_it_is_missing_or_changed_and_not_otherwise(model, upstream, fetch):
    assert (fetch(), model.paths[0].read_bytes()) == (0, CONTENT)
    model.paths[0].write_bytes(b"changed")
    with pytest.raises(SystemExit, match=r"Missing or changed in .*: tiny"):
        public_models.require_fetched([model])
    assert (fetch(), model.paths[0].read_bytes()) == (0, CONTENT)
    upstream.unlink()
    assert fetch() == 0


def test_a_download_that_is_wrong_or_absent_leaves_no_file(model, upstream, fetch, capsys):
    upstream.write_bytes(b"a web page")
    assert fetch() == 1
    assert "has the SHA-256" in capsys.readouterr().err
    upstream.unlink()
    assert fetch() == 1
    assert "HTTP Error 404" in capsys.readouterr().err
    assert not model.paths[0].exists()


def test_the_list_pins_every_file_and_has_the_manuals_counts():
    models = public_models.MODELS.values()
    assert (len(models), sum(model.widening > 1 for model in models)) == (55, 8)
    for model in models:
        assert model.licence
        assert re.fullmatch("[0-9a-f]{40}", model.commit)
        assert all(re.fullmatch("[0-9a-f]{64}", file["sha256"]) for file in model.files.values())


@pytest.mark.parametrize(
    ("expected", "actual", "settings", "verdict"),
    [
        ([100.0, 1.0], [100.0, 1.09], {}, Verdict.MATCH),
        ([100.0, 1.0], [100.0, 1.11], {}, Verdict.WRONG),
        ([100.0, 1.0], [100.0, 1.11], {"widening": 2}, Verdict.WIDER),
        ([100.0, 1.0], [100.0, 1.21], {"widening": 2}, Verdict.WRONG),
        ([100.0, 1.0], [100.0, np.nan], {}, Verdict.WRONG),
        ([100.0, 1.0], [[100.0, 1.0]], {}, Verdict.WRONG),
        ([10_000, 1], [10_000, 2], {}, Verdict.WRONG),
        # 50 steps from the zero point, 6% and one step are 4 steps.
        ([150, 50], [153, 53], {"quantized": True}, Verdict.MATCH),
        ([150, 50], [155, 55], {"quantized": True}, Verdict.WRONG),
    ],
)
def test_the_limits_are_those_of_the_manual(expected, actual, settings, verdict):
    case = Case(None, {}, {"y": np.array(expected)}, **{"quantized": False, **settings})
    assert compare(case, {"y": np.array(actual)}, {"y": 100})[0] is verdict
    assert summarize([Verdict.REFUSED, verdict]) == (verdict is Verdict.WRONG)


def test_a_file_is_judged_on_the_real_arm_nn(cpuref):
    source = ROOT / "examples/edges.onnx"
    feeds = {"picture": np.random.default_rng(0).random((1, 1, 16, 16), np.float32)}
    (direction,) = onnxruntime.InferenceSession(source).run(None, feeds)
    right = Case(source, feeds, {"direction": direction}, quantized=False)
    wrong = dataclasses.replace(right, expected={"direction": direction + 0.01})
    assert [judge(case, "23.08", "CpuRef")[0] for case in (right, wrong)] == [Verdict.MATCH, Verdict.WRONG]


def test_a_footprint_has_the_instructions_that_profile_counts(tmp_path, cpuacc):
    model = make(tmp_path, "(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=(64, 64))
    file = tmp_path / "model.armnn"
    armconv.convert(model.path, file, backend="CpuAcc")
    samples = [{"x": values} for values in model.samples(2)["x"]]
    footprint, outputs = our_footprint(file, samples)
    profiled = armconv.profile(file, on="emulator", backends="CpuAcc", samples=1).device.later_inference
    assert footprint.instructions == pytest.approx(profiled.instructions, rel=0.05)
    assert peers.decibels(peers.outputs_on_this_pc(model.path, samples), outputs) > 100


def test_the_peers_table_ends_with_the_geometric_mean(capsys):
    table = peers.Table("Model")
    assert table.compared("Memory", 8_000_000, 1_000_000) == ["8.0", "1.0", "8.00"]
    table.compared("Memory", 1, 2)
    table.close()
    assert "Memory: 2.00 of the peer's as a geometric mean, less on 1 of 2 models, and 8.00" in capsys.readouterr().out
