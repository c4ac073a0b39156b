"""The manual's worked example."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv import plugins
from tests.onnx.models import floats
from tests.support.comparing import assert_close

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/custom-operators.md").read_text(encoding="utf-8")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    runpy.run_path("examples/make_snake_model.py", run_name="__main__")


def test_the_example_computes_its_formula(clone, engine):
    with pytest.raises(armconv.ConversionError, match=r"com\.example\.Snake.*--plugin"):
        armconv.convert("snake.onnx")
    plugins.load_plugin(Path("examples/snake_plugin.py"))
    report = armconv.convert("snake.onnx")

    sound = floats(1, 1, 65)
    earlier, later = sound[..., :-1].astype(float), sound[..., 1:].astype(float)
    bands = np.concatenate([(earlier + later) / 2, later - earlier], 1)
    alpha = np.array([[0.5], [3]])
    expected = bands + np.sin(alpha * bands) ** 2 / (alpha + 0.01)
    assert_close(engine.run(report.output, {"sound": sound})["shaped"], expected)
    assert "Snake was converted by the plugin function at examples/snake_plugin.py, line 7." in report.notes


def test_the_page_shows_the_example_file():
    (shown,) = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    assert (ROOT / "examples/snake_plugin.py").read_text(encoding="utf-8").endswith(shown)


@pytest.mark.parametrize("public_class", [plugins.Builder, plugins.Tensor, plugins.OperatorInfo])
def test_the_page_names_every_public_member(public_class):
    members = {*dir(public_class), *getattr(public_class, "__dataclass_fields__", ())}
    public = [name for name in members if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`(]", PAGE)] == []
