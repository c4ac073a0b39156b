import os

import numpy as np
import onnx
import pytest

import armconv
from armconv import layers
from armconv.accuracy.verification import references
from armconv.accuracy.verification.frameworks import onnx_runtime
from armconv.parsers.onnx.model import OnnxModel
from tests.caffe import models as caffe
from tests.caffe.cases import CASES as CAFFE_CASES
from tests.onnx.models import floats, integers, node
from tests.support.public_models import public_file
from tests.tflite.case import Draw, variable
from tests.tflite.models import Model, Result
from tests.tflite.plain_cases import strides
from tests.verification.sources import change_weight, converted, plant, save_onnx, two_heads


def quantized_tflite(folder):
    draw, model = Draw(), Model()
    x = first = draw.quantized(1, 8, 8, 4)
    for _ in range(3):
        weights = draw.quantized_weights(4, 3, 3, 4, axis=0, scale=0.002)
        out = Result(np.int8, first.scale, 0)
        (x,) = model.add("CONV_2D", x, weights, draw.bias(first, weights, 4), out=out, **strides(1, 1))
    model.expose(x)
    return model.save(folder / "model.tflite")


def caffe_net(folder):
    prototxt = [
        caffe.input_layer("x", (1, 3, 6, 6)),
        caffe.layer(
            "Convolution",
            "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }",
            tops=["a"],
            name="conv",
        ),
        caffe.layer("ReLU", bottoms=["a"], tops=["a"], name="relu"),
        caffe.layer("LRN", "lrn_param { local_size: 3 k: 2 }", bottoms=["a"], tops=["b"], name="norm"),
        caffe.layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }", bottoms=["b"]),
    ]
    return caffe.write(folder, "".join(prototxt), {"conv": [caffe.random((4, 3, 3, 3))]})


@pytest.mark.parametrize("write", [two_heads, quantized_tflite, caffe_net])
def test_cuts_are_taken_from_the_file(tmp_path, write):
    source = write(tmp_path)
    whole = armconv.verify(source, converted(source))
    start, end = (layer.name for layer in whole.layers[:2])
    part = armconv.verify(source, converted(source, input_names=[start], output_names=[end]))
    assert (whole.passed, part.passed) == (True, True)
    assert [binding.name for binding in part.inputs + part.outputs] == [start, end]


def test_a_wrong_quantized_weight_is_named(tmp_path):
    source = quantized_tflite(tmp_path)
    file = converted(source)
    second = armconv.verify(source, file).layers[1].name
    report = armconv.verify(source, plant(file, change_weight, second))
    assert [layer.name for layer in report.layers if not layer.agrees] == [second]
    assert not report.passed


def test_a_fault_of_the_parser_is_named_and_leaves_no_file(tmp_path, monkeypatch):
    from armconv.ir.lowering.tensor import Builder

    add = Builder.add_multiple

    def misread(builder, kind, *inputs, **details):
        if isinstance(kind, layers.Activation) and kind.function is layers.ActivationFunction.LeakyReLu:
            kind = layers.Activation(kind.function, 0.25)
        return add(builder, kind, *inputs, **details)

    monkeypatch.setattr(Builder, "add_multiple", misread)
    with pytest.raises(armconv.MismatchError, match=r"diverges is 'act1' \(LeakyRelu\)"):
        armconv.convert(two_heads(tmp_path), verify=True)
    assert not list(tmp_path.glob("*.armnn"))


def test_inner_tensors_are_fetched_a_window_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "WINDOW_BYTES", 1)
    source = two_heads(tmp_path)
    report = armconv.verify(source, plant(converted(source), change_weight, "conv2"), samples=1)
    assert [layer.name for layer in report.layers if not layer.agrees] == ["conv2"]


def test_caffe_files_come_in_either_order_or_merged(tmp_path):
    prototxt = caffe_net(tmp_path)
    file = converted(prototxt)
    assert armconv.verify(prototxt.with_suffix(".caffemodel"), file, weights=prototxt).passed
    text = prototxt.read_text().replace("round_mode: FLOOR", "")
    merged = tmp_path / "merged.caffemodel"
    merged.write_bytes(caffe.merged(text, {"conv": [caffe.random((4, 3, 3, 3))]}).SerializeToString())
    assert armconv.convert(merged, verify=True).verification.passed


def test_a_signature_other_than_the_first(tmp_path):
    model = Model()
    for key, graph in (("TANH", model), ("SIN", model.subgraph())):
        (y,) = graph.add(key, Draw().floats(2, 5))
        graph.expose(y)
        model.sign(key, graph, {"x": graph.table.inputs[0]}, {"y": y})
    source = model.save(tmp_path / "model.tflite")
    assert armconv.convert(source, signature="SIN", verify=True).verification.passed


def test_exposed_state(tmp_path):
    draw, model = Draw(), Model()
    weights = draw.weights(4, 3), draw.weights(4, 4), draw.weights(4)
    model.expose(*model.add("RNN", draw.floats(1, 3), *weights, variable(1, 4, name="h"), fusedActivationFunction=4))
    report = armconv.convert(model.save(tmp_path / "model.tflite"), expose_state=True, verify=True).verification
    assert [result.name for result in report.results if result.passed][1:] == ["h_next"]


def test_int64_scalar_and_shape_only_inputs(tmp_path):
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Mul", "rows k", "m"),
        node("Shape", "like", "s"),
        node("Reshape", "m s"),
    ]
    feeds = {"ids": integers(6), "k": np.array(2, np.float32), "like": floats(3, 4)}
    source = save_onnx(tmp_path, nodes, feeds, {"table": floats(7, 2)})
    assert armconv.verify(source, converted(source)).passed


@pytest.mark.parametrize("location", ["model.onnx_data", "weights/model.onnx_data"])
def test_external_data_in_a_hugging_face_cache(tmp_path, location):
    model = onnx.load(two_heads(tmp_path))
    source = tmp_path / "snapshots/main/onnx/model.onnx"
    (source.parent / "weights").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    onnx.save(model, source, save_as_external_data=True, location=location, size_threshold=0)
    for number, link in enumerate([source, source.parent / location]):
        link.symlink_to(os.path.relpath(link.rename(tmp_path / f"blobs/{number}"), link.parent))
    assert armconv.convert(source, tmp_path / "out.armnn", verify=True).verification.passed


@pytest.mark.parametrize("kind", ["DepthwiseConvolution", "ConvolutionDepthwise", "SpatialDropout", "Transpose"])
def test_layers_that_opencv_has_under_another_name(tmp_path, kind):
    case = next(case for case in CAFFE_CASES if case.kind == kind)
    assert armconv.convert(case.write(tmp_path), verify=True).verification.passed


def test_a_constant_output_proves_little(tmp_path):
    source = save_onnx(tmp_path, [node("Relu", "x")], {"x": floats(1, 9)})
    (warning,) = armconv.verify(source, converted(source), input_ranges={"": (-2, -1)}).warnings
    assert "'y' is constant" in warning


def test_float16_and_quantized_files_have_their_own_limits(tmp_path):
    source = two_heads(tmp_path)
    half = armconv.verify(source, converted(source, fp16=True))
    calibration = np.random.default_rng(0).uniform(-1, 1, (64, 3, 8, 8))
    armconv.quantize(source, tmp_path / "q.armnn", calibration=calibration)
    quantized = armconv.verify(source, tmp_path / "q.armnn")
    assert [(r.passed, r.results[0].limit) for r in (half, quantized)] == [
        (True, "2% of the peak"),
        (True, "15% of the RMS"),
    ]
    assert not armconv.verify(source, tmp_path / "q.armnn", rtol=1e-4).passed


@pytest.mark.parametrize("name", ["kws_dynrange", "nnse_lstm_int16", "resnet8_int8", "ssd_mobilenet_v1_uint8"])
def test_rounding_in_real_models_is_no_fault(tmp_path, name):
    source = public_file(name)
    armconv.convert(source, tmp_path / "a.armnn", check=False)
    # On noise, a step of rounding moves this classifier's Softmax by a sixth.
    status = 4 if name == "resnet8_int8" else 0
    assert armconv.verify(source, tmp_path / "a.armnn", samples=2).exit_status == status


@pytest.mark.parametrize("cut", [{}, {"input_names": ["act1"]}])
def test_onnx_runtime_is_fed_the_parsers_weights(tmp_path, monkeypatch, cut):
    monkeypatch.setattr(onnx_runtime, "MIN_SHARED_BYTES", 1)
    weights_in_session = []
    make_session = onnx_runtime.onnxruntime.InferenceSession

    def recording(data, *arguments, **options):
        weights_in_session.append(len(onnx.ModelProto.FromString(data).graph.initializer))
        return make_session(data, *arguments, **options)

    monkeypatch.setattr(onnx_runtime.onnxruntime, "InferenceSession", recording)
    source = two_heads(tmp_path)
    file = converted(source, **cut)
    assert armconv.verify(source, file).passed
    assert not armconv.verify(source, plant(file, change_weight, "conv2")).passed
    assert set(weights_in_session) == {0}


def test_weights_that_the_parser_misreads_are_not_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "MIN_SHARED_BYTES", 1)
    stored = OnnxModel.stored
    monkeypatch.setattr(
        OnnxModel, "stored", lambda model, name: -stored(model, name) if name == "w2" else stored(model, name)
    )
    source = two_heads(tmp_path)
    assert not armconv.verify(source, converted(source)).passed
