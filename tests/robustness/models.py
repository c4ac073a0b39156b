"""Small ONNX files that declare enormous work."""

import numpy as np

from tests.onnx.models import describe, floats, make_model, node


def onnx_file(folder, nodes, constants=None, shape=(1,), outputs=None):
    model = make_model(nodes, {"x": floats(1)}, constants, outputs)
    model.graph.input[0].CopyFrom(describe("x", np.broadcast_to(np.float32(0), shape)))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def doubling_constants(folder):
    nodes = [node("Concat", f"c{step} c{step}", f"c{step + 1}", axis=0) for step in range(60)]
    return onnx_file(folder, [*nodes, node("Add", "x c60")], {"c0": floats(1)})
