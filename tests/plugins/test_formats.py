"""What a user's function is given in each format, and what is done with its results."""

import struct

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from onnx import helper

import armconv
from armconv import DataType, plugins
from tests.caffe import models as caffe
from tests.onnx import models as onnx_models
from tests.onnx.models import floats, make_model, node, run_converted, single
from tests.support.comparing import assert_all_close, assert_close
from tests.support.engines import RUNTIME
from tests.tflite import models as tflite
from tests.tflite.case import Draw, case
from tests.tflite.models import Result, Value

X = floats(2, 4)
FROZEN_GRAPH = """
node { name: "x" op: "Placeholder"
       attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 2 } dim { size: 4 } } } } }
node { name: "y" op: "Mystery" input: "x" attr { key: "T" value { type: DT_FLOAT } } %s }
"""


def write_onnx(folder, model):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def write_tensorflow(folder, attributes=""):
    (folder / "graph.pbtxt").write_text(FROZEN_GRAPH % attributes)
    return folder / "graph.pbtxt"


def convert_and_run(engine, path, feeds, **options):
    return engine.run(armconv.convert(path, **options).output, feeds)


UNKNOWN = {
    "onnx": lambda folder: write_onnx(folder, single("Mystery", X, domain="test")[0]),
    "onnx without a lowering": lambda folder: write_onnx(folder, single("Det", floats(2, 2))[0]),
    "tflite": lambda folder: case("Mystery", Value(X, fed=True)).model().save(folder / "model.tflite"),
    "caffe": lambda folder: caffe.Case("Mystery").write(folder),
    "tensorflow": write_tensorflow,
}


@pytest.mark.parametrize("source", UNKNOWN)
def test_an_unknown_operator_points_to_plugins(source, tmp_path):
    with pytest.raises(armconv.ConversionError, match=r"--plugin FILE\.py, see docs/custom-operators\.md"):
        armconv.convert(UNKNOWN[source](tmp_path))


def test_onnx(quick_engine):
    seen = {}

    @plugins.onnx_operator("test", "Mystery")
    def mystery(builder, x, absent=None, shift=None, *, factors, gain=2.0, **others):
        seen.update(others, absent=absent, operator=builder.operator)
        return x * factors * gain + shift, -x

    attributes = {"factors": onnx.numpy_helper.from_array(X[0]), "sizes": [1, 2], "mode": "fast"}
    model, feeds = single("Mystery", X, None, 0.5, outputs=2, domain="test", **attributes)
    assert_all_close(run_converted(quick_engine, model, feeds), {"y0": X * X[0] * 2 + 0.5, "y1": -X})
    info = seen.pop("operator")
    assert (info.type, info.name, info.output_count, info.opset) == ("Mystery", "y0", 2, 1)
    assert seen == {"absent": None, "sizes": (1, 2), "mode": "fast"}


def test_onnx_bytes_are_plain_numbers(quick_engine):
    plugins.onnx_operator("test", "Halve")(lambda builder, x: builder.cast((x + x + x) / 6, DataType.QAsymmU8))
    model, feeds = single("Halve", np.uint8([0, 7, 255]), domain="test")
    result = run_converted(quick_engine, model, feeds)["y0"]
    assert (result.dtype, result.tolist()) == (np.uint8, [0, 3, 127])


def test_onnx_operator_inside_a_function():
    plugins.onnx_operator("test", "Triple")(lambda builder, x: 3 * x)
    body = [node("Triple", "a", "b", domain="test")]
    function = helper.make_function("local", "Outer", ["a"], ["b"], body, [helper.make_opsetid("test", 1)])
    model = make_model([node("Outer", "x", domain="local")], {"x": X}, functions=[function])
    assert_all_close(run_converted(RUNTIME, model, {"x": X}), {"y": 3 * X})


def test_a_plugin_replaces_a_local_function():
    plugins.onnx_operator("local", "Outer")(lambda builder, x: 3 * x)
    function = helper.make_function("local", "Outer", ["a"], ["b"], [node("Det", "a", "b")], [])
    model = make_model([node("Outer", "x", domain="local")], {"x": X}, functions=[function])
    assert_all_close(run_converted(RUNTIME, model, {"x": X}), {"y": 3 * X})


def test_the_latest_plugin_replaces_a_built_in_operator_and_says_so(tmp_path):
    plugins.onnx_operator("", "Relu")(lambda builder, x: x + 1)
    plugins.onnx_operator("ai.onnx", "Relu")(lambda builder, x: x + 2)
    report = armconv.convert(write_onnx(tmp_path, single("Relu", X)[0]))
    assert_all_close(RUNTIME.run(report.output, {"x0": X}), {"y0": X + 2})
    assert report.notes[0].endswith("in place of armconv's own.")


def test_onnx_graph_attributes_are_refused():
    plugins.onnx_operator("test", "Mystery")(lambda builder, x, **attributes: x)
    model, _ = single("Mystery", X, domain="test", body=helper.make_graph([], "empty", [], []))
    assert "body is of the type GRAPH" in onnx_models.refusal(model)


def declaring(element_type, shape):
    plugins.onnx_operator("test", "Mystery")(lambda builder, x: x)
    model, _ = single("Mystery", X, domain="test")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", element_type, shape))
    return model


def test_onnx_outputs_must_be_as_declared():
    assert "the shape [2, 4], but the model declares [n, 8]" in onnx_models.refusal(declaring(1, ["n", 8]))
    assert "float values, but the model declares integer" in onnx_models.refusal(declaring(7, [2, 4]))
    assert onnx_models.parse(declaring(1, ["n", 4])).outputs[0].bound_info.shape == (2, 4)


def test_declared_shapes_do_not_count_once_an_input_has_another():
    network = onnx_models.parse(declaring(1, [2, 4]), input_shapes=[5, 4])
    assert network.outputs[0].bound_info.shape == (5, 4)


def test_tflite_options(tmp_path, quick_engine):
    options = {"gain": 1.5, "count": 3, "on": True, "mode": "fast", "sizes": [1, 2], "inner": {"mixed": [1, "a"]}}
    stored = bytes(flexbuffers.Dumps(options))
    seen = {}

    @plugins.tflite_operator("Mystery")
    def mystery(builder, x, absent=None, shift=None, *, gain, **others):
        seen.update(others, raw=builder.operator.custom_options)
        return x * gain + shift

    model = case("Mystery", Value(X, fed=True), None, X[0], custom=stored).model()
    (result,) = quick_engine.run(tflite.convert(model, tmp_path).output, model.feeds).values()
    assert_close(result, X * 1.5 + X[0])
    assert seen == {
        "count": 3,
        "on": True,
        "mode": "fast",
        "sizes": (1, 2),
        "inner": {"mixed": (1, "a")},
        "raw": stored,
    }


@pytest.mark.parametrize("stored", [b"", struct.pack("<3i", 2, -1, 36), b"\xff\xff\x24\x01", b"\x00\x24\x01"])
def test_tflite_options_that_are_no_map_give_no_attributes(stored, tmp_path):
    plugins.tflite_operator("Mystery")(lambda builder, x: x + len(builder.operator.custom_options))
    model = case("Mystery", Value(X, fed=True), custom=stored or None).model()
    (result,) = RUNTIME.run(tflite.convert(model, tmp_path).output, model.feeds).values()
    assert_close(result, X + len(stored))


def test_tflite_quantized_tensors_are_real_values(tmp_path, quick_engine):
    """LiteRT's own MUL, on the same tensors, gives the expected values."""
    plugins.tflite_operator("Mystery")(lambda builder, a, b: a * b)
    draw = Draw()
    inputs = draw.quantized(3, 8, zero=5), Value(draw.stored(8), 0.01, -3)
    output = Result(np.int8, 0.03, -10)
    reference = case("MUL", *inputs, out=output).model()
    expected = tflite.run_litert(reference.save(tmp_path / "reference.tflite"), reference.feeds)
    report = tflite.convert(case("Mystery", *inputs, out=output).model(), tmp_path)
    assert_all_close(quick_engine.run(report.output, reference.feeds), expected, steps=1)


def test_tflite_outputs_must_be_as_declared(tmp_path):
    plugins.tflite_operator("Mystery")(lambda builder, x: x)
    model = case("Mystery", Value(X, fed=True), out=Result(shape=(4, 2))).model()
    assert "the shape [2, 4], but the model declares [4, 2]" in tflite.refusal(model, tmp_path)


def test_tflite_declared_shapes_do_not_count_for_another_batch_size(tmp_path):
    plugins.tflite_operator("Mystery")(lambda builder, x: -x)
    x = Value(X[:1], fed=True, fields={"shapeSignature": [-1, 4]})
    model = case("Mystery", x, out=Result(shape=(1, 4))).model()
    report = tflite.convert(model, tmp_path, input_shapes=X.shape)
    assert_all_close(RUNTIME.run(report.output, {"t0_0": X}), {"t0_1": -X})


def test_tflite_built_in_operators_are_no_custom_ones(tmp_path):
    plugins.tflite_operator("ABS")(lambda builder, x: x)
    tflite.assert_like_litert(case("ABS", Value(X, fed=True)).model(), tmp_path, RUNTIME)


def test_caffe(tmp_path, quick_engine):
    seen = {}

    @plugins.caffe_operator("Mystery")
    def mystery(builder, x, *, mystery_param, **others):
        seen.update(mystery_param, **others)
        (weights,) = builder.operator.blobs
        return x @ weights * mystery_param["gain"]

    parameters = r"""
        param { lr_mult: 1 }  # Not a parameter of the layer's computation.
        mystery_param { gain: -1.5e0f, count: 3; on: true mode: FAST label: "a#{" 'b\n'
                        size: 1 size: 2 steps: [4] inner < shape: [{ dim: 1 }, { dim: 2 }] > }
        relu_param { negative_slope: 0.5 extra: 1 }
    """
    subject = caffe.Case("Mystery", parameters, blobs=[(4, 3)], bottoms=[X])
    result = convert_and_run(quick_engine, subject.write(tmp_path), subject.feeds())
    assert_all_close(result, {"y0": X @ subject.blobs[0] * -1.5})
    assert seen == {
        "gain": -1.5,
        "count": 3,
        "on": True,
        "mode": "FAST",
        "label": "a#{b\n",
        "size": (1, 2),
        "steps": (4,),
        "inner": {"shape": ({"dim": 1}, {"dim": 2})},
        "relu_param": {"negative_slope": 0.5, "extra": 1},
    }


def test_caffe_parameters_in_a_binary_file(tmp_path):
    plugins.caffe_operator("Mystery")(lambda builder, x, *, power_param: x * power_param["scale"])
    subject = caffe.Case("Mystery", "power_param { scale: 3 }", bottoms=[X])
    net = caffe.merged(subject.prototxt(), {})
    path = tmp_path / "merged.caffemodel"
    path.write_bytes(net.SerializeToString())
    assert_all_close(convert_and_run(RUNTIME, path, subject.feeds()), {"y0": 3 * X})

    empty_field_999 = b"\xba\x3e\x00"
    net.layer[-1].MergeFromString(empty_field_999)
    path.write_bytes(net.SerializeToString())
    with pytest.raises(armconv.ConversionError, match=r"number 999.*pass a prototxt"):
        armconv.convert(path)


def test_tensorflow(tmp_path, quick_engine):
    seen = {}

    @plugins.tensorflow_operator("Mystery")
    def mystery(builder, x, *, shift, sizes, mode):
        seen.update(sizes=sizes, mode=mode)
        return x + shift, -x

    attributes = """
        attr { key: "shift" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 4 } } float_val: [1, 2] } } }
        attr { key: "sizes" value { list { i: [1, 2] } } }
        attr { key: "mode" value { s: "fast" } }
        attr { key: "_class" value { s: "internal" } }
    """
    result = convert_and_run(quick_engine, write_tensorflow(tmp_path, attributes), {"x": X}, output_names=["y", "y:1"])
    assert_all_close(result, {"y": X + np.float32([1, 2, 2, 2]), "y:1": -X})
    assert seen == {"sizes": (1, 2), "mode": "fast"}


def test_tensorflow_gives_the_type_to_a_function_that_takes_it(tmp_path):
    plugins.tensorflow_operator("Mystery")(lambda builder, x, *, T: x > (0 if T == "float" else 9))
    assert_all_close(convert_and_run(RUNTIME, write_tensorflow(tmp_path), {"x": X}), {"y": X > 0})


def test_tensorflow_outputs_must_be_as_recorded(tmp_path):
    plugins.tensorflow_operator("Mystery")(lambda builder, x: x)
    recorded = 'attr { key: "_output_shapes" value { list { shape { dim { size: -1 } } } } }'
    with pytest.raises(armconv.ConversionError, match=r"the shape \[2, 4\], but the model declares \[\?\]"):
        armconv.convert(write_tensorflow(tmp_path, recorded))
