"""Writes the models that the tests of advice convert."""

import onnx
import onnx.parser


def written(folder, model):
    if isinstance(model, str):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "acme": 1]> g {model}')
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"
