"""Small models for sessions, and what ONNX Runtime gives for them."""

import numpy as np
import onnx
import onnxruntime

import armconv
from tests.onnx.models import floats

STATE = {"past": "past_next", "h": "h_next"}
# A causal convolution that keeps the last two samples, and a GRU behind it.
_STREAM = """
stream (float[1, 4, 8] chunk, float[1, 4, 2] past, float[1, 1, 16] h)
    => (float[8, 1, 1, 16] y, float[1, 4, 2] past_next, float[1, 1, 16] h_next) {
    joined = Concat<axis = 2>(past, chunk)
    past_next = Slice(joined, eight, ten, two)
    filtered = Conv(joined, taps)
    steps = Transpose<perm = [2, 0, 1]>(filtered)
    y, h_next = GRU<hidden_size = 16>(steps, w, r, "", "", h)
}"""
# It adds a table's row for the position, which counts up, to the row for a token.
_COUNTER = """
counter (int32[1] token, int32[1] position, float[1, 3] bias) => (float[1, 3] y, bool[1, 3] high, int32[1] next) {
    word = Gather(words, token)
    place = Gather(places, position)
    both = Add(word, place)
    y = Add(both, bias)
    high = Greater(y, zero)
    next = Add(position, one)
}"""


def _save(path, text, constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)
    return path


def stream_source(folder):
    weights = {"taps": floats(6, 4, 3) / 3, "w": floats(1, 48, 6) / 2, "r": floats(1, 48, 16) / 4}
    numbers = {"eight": np.array([8]), "ten": np.array([10]), "two": np.array([2])}
    return _save(folder / "stream.onnx", _STREAM, weights | numbers)


def stream(folder, **options):
    """The source, and its file with state."""
    source = stream_source(folder)
    return source, armconv.convert(source, state=STATE, **options).output


def chunks(count):
    return list(floats(count, 1, 4, 8))


def streamed_by_onnx_runtime(source, signal):
    session = onnxruntime.InferenceSession(source)
    past, h = np.zeros((1, 4, 2), np.float32), np.zeros((1, 1, 16), np.float32)
    results = []
    for chunk in signal:
        y, past, h = session.run(None, {"chunk": chunk, "past": past, "h": h})
        results.append(y)
    return np.stack(results)


def counter(folder, **options):
    """The source, and its file. It has ten tokens and four positions."""
    tables = {"words": floats(10, 3), "places": floats(4, 3, seed=1)}
    source = _save(folder / "counter.onnx", _COUNTER, tables | {"one": np.int32([1]), "zero": np.float32([0])})
    return source, armconv.convert(source, state={"position": "next"}, **options).output
