"""Small valid models in each format, from the other tests' tables of cases."""

import importlib
import tempfile
from pathlib import Path

from google.protobuf import text_format

import armconv
from armconv import DataType
from armconv.serializer import serialize

SUFFIXES = {"tflite": ".tflite", "onnx": ".onnx", "caffe": ".caffemodel", "tensorflow": ".pb", "armnn": ".armnn"}
_ONNX_FAMILIES = "blocks convolution fused normalization pooling recurrent resize sampling signal"


def seeds(reader):
    return list(dict.fromkeys(globals()[f"_{reader}"]()))


def _tflite():
    from tests.tflite.all_cases import CASES

    return (case.model().pack() for case in CASES)


def _onnx():
    for family in _ONNX_FAMILIES.split():
        for model, *_ in importlib.import_module(f"tests.onnx.test_{family}").CASES.values():
            yield model.SerializeToString()


def _caffe():
    from tests.caffe.cases import CASES
    from tests.caffe.models import merged

    for case in CASES:
        net = merged(case.prototxt(), {"subject": case.blobs})
        yield from (net.SerializeToString(), text_format.MessageToBytes(net))


def _tensorflow():
    from tests.tensorflow.cases import CASES
    from tests.tensorflow.models import Graph

    graphs = [case.add_to(Graph()).message for case in CASES]
    return [*(graph.SerializeToString() for graph in graphs), *map(text_format.MessageToBytes, graphs[::10])]


def _armnn():
    from tests.layers.table import ROWS

    for row in ROWS:
        for dtype in (DataType.Float32, DataType.QAsymmS8, DataType.Signed32, DataType.Boolean):
            yield from (bytes(serialize(case.network)) for case in row.draw(dtype, 0))
    yield from recorded_files()


def recorded_files():
    """Files with a record after the FlatBuffer: of a frame, of random inputs, of fixed values and of new names."""
    from tests.interface.models import FRONTS, node, write

    nodes, constants = FRONTS["padded"]
    random = [node("RandomNormalLike", ["x"], ["n"]), node("RandomUniformLike", ["x"], ["u"], low=1.0, high=2.0)]
    random += [node("Sum", ["x", "n", "u", "k"], ["y"])]
    with tempfile.TemporaryDirectory() as folder:
        picture = write(Path(folder, "picture.onnx"), nodes, {"x": [1, 3, 4, 4]}, constants)
        noisy = write(Path(folder, "noisy.onnx"), random, {"x": [1, 4], "k": [1]})
        for source, options in (
            (picture, {"embed_preprocessing": True, "mean": [1, 2, 3], "std": [2], "bgr": True}),
            (picture, {"embed_preprocessing": True, "frame_size": (6, 8), "rename": {"x": "frame"}}),
            (noisy, {}),
            (noisy, {"input_values": {"k": 3}, "rename": {"x": "a", "y": "b"}}),
        ):
            yield Path(armconv.convert(source, check=False, **options).output).read_bytes()
