"""The summary names a difference from the source only for a NaN that the model itself can make."""

import numpy as np

import armconv
from tests.onnx.models import floats, make_model, node

CONSTANTS = {"zero": 0.0, "mask": [[0], [0], [0], [-np.inf]]}


def notes_for(folder, nodes, **options):
    path = folder / "model.onnx"
    path.write_bytes(make_model(nodes, {"x": floats(4, 4)}, CONSTANTS).SerializeToString())
    return " ".join(note for note in armconv.convert(path, **options).notes if note.startswith("Results can differ"))


def test_a_comparison_of_nan_is_noted_on_an_old_release(tmp_path):
    nodes = [node("Div", "x x", "ratio"), node("Greater", "ratio zero", "c"), node("Cast", "c", to=1)]
    assert "Greater of NaN" in notes_for(tmp_path, nodes, target="22.11")
    assert notes_for(tmp_path, nodes) == ""


def test_the_guard_of_attention_is_no_test_for_nan_on_an_old_release(tmp_path):
    softmax = [node("Add", "x mask", "scores"), node("Softmax", "scores", "p")]
    guard = [node("IsNaN", "p", "bad"), node("Where", "bad zero p")]
    assert notes_for(tmp_path, softmax + guard, target="22.11") == ""
