"""Writes the same chain of operators in every format, from the input x through t1, t2 and so on.

A step is "conv" (3 channels to 3), "relu", "sin", "unknown" (an operator that armconv lacks), or "refused" (one that
is turned down only when it is lowered, for the value of an attribute).
"""

import numpy as np
import onnx
from onnx import helper

from tests.caffe import models as caffe
from tests.onnx import models as onnx_models
from tests.tensorflow.models import Graph
from tests.tflite import models as tflite

FORMATS = ("onnx", "tflite", "tensorflow", "caffe")
NCHW, NHWC = (1, 3, 8, 6), (1, 8, 6, 3)
SHAPES = {"onnx": NCHW, "caffe": NCHW, "tflite": NHWC, "tensorflow": NHWC}


def write_chain(source_format, folder, steps):
    names = ["x", *(f"t{number}" for number in range(1, len(steps.split()) + 1))]
    links = list(zip(steps.split(), names, names[1:], strict=False))
    return {"onnx": _onnx, "tflite": _tflite, "tensorflow": _tensorflow, "caffe": _caffe}[source_format](folder, links)


def _onnx(folder, links):
    def make(step, x, y):
        operator, inputs, attributes = {
            "conv": ("Conv", [x, "w"], {}),
            "relu": ("Relu", [x], {}),
            "sin": ("Sin", [x], {}),
            "unknown": ("Magic", [x], {"domain": "acme"}),
            "refused": ("Gelu", [x], {"approximate": "roughly"}),
        }[step]
        return helper.make_node(operator, inputs, [y], **attributes)

    constants = {"w": caffe.random((3, 3, 1, 1))}
    model = onnx_models.make_model([make(*link) for link in links], {"x": caffe.random(NCHW)}, constants)
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def _tflite(folder, links):
    model = tflite.Model()
    x = model.tensor(tflite.Value(caffe.random(NHWC), fed=True, name="x"))
    for step, _, y in links:
        operator, constants, options = {
            "conv": ("CONV_2D", [caffe.random((3, 1, 1, 3)), caffe.random((3,))], {"strideW": 1, "strideH": 1}),
            "relu": ("RELU", [], {}),
            "sin": ("SIN", [], {}),
            "unknown": ("Magic", [], {}),
            "refused": ("ADD", [np.float32([1])], {"fusedActivationFunction": 99}),
        }[step]
        (x,) = model.add(operator, x, *constants, out=tflite.Result(shape=NHWC, name=y), **options)
    model.expose(x)
    return model.save(folder / "m.tflite")


def _tensorflow(folder, links):
    graph = Graph()
    graph.placeholder("x", NHWC)
    graph.constant("w", caffe.random((1, 1, 3, 3)))
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    for step, x, y in links:
        operator, inputs, attributes = {
            "conv": ("Conv2D", [x, "w"], window),
            "relu": ("Relu", [x], {}),
            "sin": ("Sin", [x], {}),
            "unknown": ("Magic", [x], {}),
            "refused": ("MaxPool", [x], {**window, "ksize": [1, 1, 1, 1], "data_format": "NCHW_VECT_C"}),
        }[step]
        graph.add(operator, y, *inputs, **attributes)
    return graph.write(folder)


def _caffe(folder, links):
    kinds = {
        "conv": ("Convolution", "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }"),
        "relu": ("ReLU", ""),
        "unknown": ("Magic", ""),
        "refused": ("Log", "log_param { base: -2 }"),
    }
    prototxt = caffe.input_layer("x", NCHW) + "".join(caffe.layer(*kinds[step], [x], [y]) for step, x, y in links)
    weights = {y: [caffe.random((3, 3, 1, 1))] for step, _, y in links if step == "conv"}
    return caffe.write(folder, prototxt, weights)
