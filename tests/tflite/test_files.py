"""Names, shapes, signatures and bindings, and files that are damaged."""

import contextlib
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv.api.sources.opening import open_source
from tests.support.comparing import assert_all_close, assert_close
from tests.support.public_models import public_file
from tests.tflite.all_cases import CASES
from tests.tflite.case import INT64, Draw, case, fed
from tests.tflite.models import Model, Result, assert_like_litert, convert, litert, refusal, run_litert

draw = Draw(9)


def names(bindings):
    return [binding.name for binding in bindings]


def two_signatures():
    model = Model()
    for key, graph, operator in (("encode", model, "TANH"), ("decode", model.subgraph(), "ABS")):
        x = graph.tensor(fed(np.float32([-1, 2]), name=f"{key}_x:0"))
        (y,) = graph.add(operator, x, out=Result(name=f"{key}_y:0"))
        graph.expose(y)
        model.sign(key, graph, {"x": x}, {"y": y})
    return model


@pytest.mark.parametrize("key", ["encode", "decode"])
def test_a_signature_is_chosen(key, tmp_path, quick_engine):
    report, x = convert(two_signatures(), tmp_path, signature=key), np.float32([-1, 2])
    expected = litert.Interpreter(report.source).get_signature_runner(key)(x=x)["y"]
    assert_all_close(quick_engine.run(report.output, {f"{key}_x:0": x}), {f"{key}_y:0": expected})
    assert report.notes == []


def test_other_signatures_are_named(tmp_path):
    assert "'decode'" in convert(two_signatures(), tmp_path).notes[0]
    with pytest.raises(armconv.UsageError, match="'encode' or 'decode'"):
        convert(two_signatures(), tmp_path, signature="serve")


def test_a_signature_s_own_names_are_understood(tmp_path):
    report = convert(two_signatures(), tmp_path, signature="decode", input_shapes={"x": [5]})
    assert list(report.outputs[0].shape) == [5]


def test_legacy_binding_ids(tmp_path):
    report = convert(two_signatures(), tmp_path, signature="decode", legacy_bindings=True)
    assert [binding.binding_id for binding in (*report.inputs, *report.outputs)] == [(0 << 8) + 1, (1 << 8) + 1]


def test_empty_and_repeated_names(tmp_path, quick_engine):
    a, b, c = (draw.weights(3) for _ in range(3))
    model = Model()
    (difference,) = model.add("SUB", fed(a, name="x"), fed(b, name="x"), out=Result(name="y"))
    (product,) = model.add("MUL", difference, fed(c, name=""), out=Result(name="x"))
    model.expose(product, *model.add("NEG", product, out=Result(name="y")))
    report = convert(model, tmp_path)
    assert (names(report.inputs), names(report.outputs)) == (["x", "x_1", "tensor_3"], ["x", "y"])
    assert "'x_1', 'tensor_3'" in report.notes[0]
    actual = quick_engine.run(report.output, {"x": a, "x_1": b, "tensor_3": c})
    assert_all_close(actual, {"x": (a - b) * c, "y": (b - a) * c})


def dynamic(signature):
    return case("RELU", fed(draw.weights(1, 1, 3), name="x", fields={"shapeSignature": signature})).model()


def test_an_unknown_batch_becomes_one(tmp_path):
    report = convert(dynamic([-1, 1, 3]), tmp_path)
    assert list(report.outputs[0].shape) == [1, 1, 3]
    assert "batch" in report.notes[0]


def test_any_other_unknown_size_must_be_given(tmp_path):
    assert "--input-shape x=1,N,3" in refusal(dynamic([-1, -1, 3]), tmp_path)
    assert list(convert(dynamic([-1, -1, 3]), tmp_path, input_shapes=[2, 5, 3]).outputs[0].shape) == [2, 5, 3]


def test_int64_is_bound_as_int32_with_a_note(tmp_path):
    report = convert(case("NEG", draw.integers(3, dtype=np.int64), out=INT64).model(), tmp_path)
    assert sum("is int64 in the source and int32 here" in note for note in report.notes) == 2


def test_a_cut_keeps_the_quantization(tmp_path):
    model = Model()
    (middle,) = model.add("RELU", draw.quantized(4), out=Result(np.int8, 0.25, -128, (4,), "middle"))
    model.expose(*model.add("FlexErf", middle))
    assert "--output-name middle" in refusal(model, tmp_path)
    (output,) = armconv.load(convert(model, tmp_path, output_names=["middle"]).output).outputs
    assert output.bound_info.quantization == armconv.Quantization(0.25, -128)


def test_an_appended_archive_is_ignored(tmp_path, quick_engine):
    model = case("ADD", draw.floats(4), draw.weights(4)).model()
    path = model.save(tmp_path / "model.tflite")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert_all_close(quick_engine.run(armconv.convert(path).output, model.feeds), run_litert(path, model.feeds))


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_names_the_operator(unset, tmp_path, quick_engine):
    model = case("MAXIMUM", draw.floats(4), draw.weights(4)).model()
    setattr(model.file.table.operatorCodes[0], unset, 0)
    assert_like_litert(model, tmp_path, quick_engine)


def test_absent_options_are_the_defaults(tmp_path, quick_engine):
    model = case("SUB", draw.floats(4), draw.weights(4)).model()
    model.table.operators[0].builtinOptionsType, model.table.operators[0].builtinOptions = 0, None
    assert_like_litert(model, tmp_path, quick_engine)


def test_a_real_model_with_mediapipe_s_operator(tmp_path, cpuacc):
    path, feeds = public_file("selfie_fp16"), {"input_1": draw.weights(1, 256, 256, 3)}
    (actual,) = cpuacc.run(armconv.convert(path, tmp_path / "selfie.armnn").output, feeds).values()
    assert_close(actual, run_litert(path, feeds)["activation_10"], 1e-3)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    data, path = case("ADD", draw.floats(4), draw.weights(4)).model().pack(), tmp_path / "cut.tflite"
    for size in range(1, len(data) - 16, 7):
        path.write_bytes(data[:size])
        with pytest.raises(armconv.ConversionError):
            armconv.convert(path)


WORDS = [0, 1, 2, 3, 64, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 2]


@settings(max_examples=300)
@given(st.sampled_from(CASES), st.lists(st.tuples(st.integers(0), st.sampled_from(WORDS)), min_size=1, max_size=3))
@pytest.mark.filterwarnings("error")
def test_damage_gives_a_valid_network_or_a_refusal(tmp_path_factory, each, changes):
    words = np.frombuffer(each.model().pack(), np.uint32).copy()
    for position, word in changes:
        words[position % words.size] = word
    path = tmp_path_factory.getbasetemp() / "damaged.tflite"
    path.write_bytes(words.tobytes())
    with contextlib.suppress(armconv.ConversionError):
        assert open_source(path).build().outputs
