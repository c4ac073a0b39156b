"""Small valid models in each format, from the other tests' tables of cases."""

import importlib

from google.protobuf import text_format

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
