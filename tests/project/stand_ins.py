"""Small models with the inputs and outputs of those that the guides export, and photos for them."""

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

from tests.onnx.models import as_array, floats

CELL = 32


def save(path, graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(as_array(value), name) for name, value in constants.items())
    onnx.save(model, path)


def write_photos(folder, count):
    """Dark 384x288 pictures at twice the size, each with two cells of the detector's grid in pure colours."""
    folder.mkdir()
    for number in range(count):
        cells = np.full((9, 12, 3), 10, np.uint8)
        cells[number + 1, 2 * number + 1, number % 3] = 255
        cells[7, 10 - number, (number + 1) % 3] = 190
        Image.fromarray(cells.repeat(2 * CELL, 0).repeat(2 * CELL, 1)).save(folder / f"{number}.png")


def detector(path):
    """Finds bright cells, whose colour is their class, and ends as YOLO does with nms=True."""
    rows, columns = np.mgrid[:9, :12].reshape(2, -1)
    corners = np.stack([columns, rows, columns + 1, rows + 1], 1) * CELL
    each_colour = np.eye(3, dtype=np.float32)[..., None, None]
    graph = """yolo (float[1, 3, 288, 384] images) => (float[1, 300, 6] output0) {
        means = Conv <strides = [4, 4]> (images, stem)
        gate = Sigmoid (means)
        features = Mul (means, gate)
        logits = Conv <strides = [8, 8]> (features, head, bias)
        flat = Reshape (logits, by_class)
        scores = Sigmoid (flat)
        best = ReduceMax (scores, one)
        classes = ArgMax <axis = 1> (scores)
        kept = NonMaxSuppression (boxes, best, most, overlap, threshold)
        anchors = Gather <axis = 1> (kept, last_column)
        labels = Cast <to = 1> (classes)
        results = Concat <axis = 1> (best, labels)
        columns = Transpose <perm = [0, 2, 1]> (results)
        candidates = Concat <axis = 2> (boxes, columns)
        found = Gather <axis = 1> (candidates, anchors)
        padded = Concat <axis = 1> (found, zeros)
        output0 = Slice (padded, zero, most, one)
    }"""
    save(
        path,
        graph,
        stem=np.tile(each_colour, (4, 4)) / 16,
        head=np.tile(each_colour, (8, 8)) / 8,
        bias=[-3.0] * 3,
        boxes=corners[None].astype(np.float32),
        zeros=np.zeros((1, 300, 6), np.float32),
        by_class=[1, 3, -1],
        zero=[0],
        one=[1],
        last_column=2,
        most=[300],
        overlap=[0.7],
        threshold=[0.25],
    )


_ENCODER = """
    normalized = LayerNormalization (tokens, gamma)
    keys = Transpose <perm = [0, 2, 1]> (normalized)
    queries = MatMul (normalized, query_weights)
    affinities = MatMul (queries, keys)
    attention = Softmax (affinities)
    mixed = MatMul (attention, normalized)
    pooled = ReduceMean <keepdims = 0> (mixed, one)
    projected = MatMul (pooled, projection)
    length = ReduceL2 (projected, one)
    vector = Div (projected, length)
"""


def encoders(image_path, text_path):
    """One attention block on patches, and one on tokens. Both give a vector of length 1."""
    shared = {
        "gamma": floats(16, low=0.5),
        "query_weights": floats(16, 16) / 16,
        "projection": floats(16, 384) / 4,
        "one": [1],
    }
    image = f"""image (float[1, 3, 224, 224] image) => (float[1, 384] vector) {{
        patches = Conv <strides = [32, 32]> (image, patch_weights)
        flat = Reshape (patches, by_channel)
        tokens = Transpose <perm = [0, 2, 1]> (flat)
        {_ENCODER}
    }}"""
    save(image_path, image, patch_weights=floats(16, 3, 32, 32) / 64, by_channel=[1, 16, -1], **shared)
    text = f"text (int32[1, 64] text) => (float[1, 384] vector) {{ tokens = Gather (table, text) {_ENCODER} }}"
    save(text_path, text, table=floats(100, 16), **shared)
