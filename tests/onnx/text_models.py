"""Models of one 3x3 input, written in ONNX's own text form."""

import onnx.parser

from tests.onnx.models import floats

X = {"x": floats(3, 3)}
HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def model(body, outputs="float[] y", functions=""):
    return onnx.parser.parse_model(f"{HEADER} g (float[3,3] x) => ({outputs}) {{ {body} }} {functions}")
