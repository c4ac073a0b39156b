"""The summary names a difference from the source only where finite inputs can reach it."""

import numpy as np
import pytest

import armconv
from tests.onnx.models import floats, make_model, node
from tests.tflite import models as tflite

CONSTANTS = {"one": 1.0, "zero": 0.0, "small": 0.1, "fraction": 1.5, "mask": [[0], [0], [0], [-np.inf]]}
BOUNDED = node("Sigmoid", "x", "unit")
POSITIVE = [BOUNDED, node("Add", "unit one", "positive")]


def notes_for(path, **options):
    return " ".join(note for note in armconv.convert(path, **options).notes if note.startswith("Results can differ"))


def onnx_notes(folder, nodes, **options):
    path = folder / "model.onnx"
    path.write_bytes(make_model(nodes, {"x": floats(4, 4)}, CONSTANTS).SerializeToString())
    return notes_for(path, **options)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Log", "x")], "Log of zero or a negative number"),
        ([node("Cos", "x")], "Cos of an angle beyond 4,096"),
        ([node("Pow", "x fraction")], "Pow of a negative number"),
        ([BOUNDED, node("Pow", "unit small")], "Pow of zero"),
    ],
)
def test_what_only_cpuacc_gets_wrong_is_noted_unless_the_file_is_for_another_backend(nodes, words, tmp_path):
    assert words in onnx_notes(tmp_path, nodes)
    assert onnx_notes(tmp_path, nodes, backend="GpuAcc") == ""


def test_a_remainder_is_noted_on_every_backend(tmp_path):
    assert "Mod with a quotient" in onnx_notes(tmp_path, [node("Mod", "x fraction", fmod=1)], backend="GpuAcc")


@pytest.mark.parametrize(
    "last",
    [node("Log", "positive"), node("Sin", "positive"), node("Pow", "positive small"), node("Mod", "unit one", fmod=1)],
    ids=lambda last: last.op_type,
)
def test_nothing_is_noted_where_the_operand_is_known_to_be_safe(last, tmp_path):
    assert onnx_notes(tmp_path, [*POSITIVE, last]) == ""


def test_the_guard_of_attention_is_no_test_for_nan_on_an_old_release(tmp_path):
    softmax = [node("Add", "x mask", "scores"), node("Softmax", "scores", "p")]
    guard = [node("IsNaN", "p", "bad"), node("Where", "bad zero p")]
    assert onnx_notes(tmp_path, softmax + guard, target="22.11") == ""


@pytest.mark.parametrize(("epsilon", "is_noted"), [(0.0, True), (1e-6, False)])
def test_an_inverse_root_is_noted_without_an_epsilon(epsilon, is_noted, tmp_path):
    model = tflite.Model()
    (squares,) = model.add("SQUARE", tflite.Value(floats(4), fed=True))
    (total,) = model.add("ADD", squares, floats(1, low=epsilon, high=epsilon))
    model.expose(*model.add("RSQRT", total))
    assert ("RSQRT of zero" in notes_for(model.save(tmp_path / "model.tflite"))) == is_noted
