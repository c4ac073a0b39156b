"""The ways in which a file stores weights."""

import numpy as np
import pytest

from armconv.api.sources.opening import open_source
from armconv.graph import Constant
from tests.support.comparing import assert_all_close
from tests.tflite.case import Draw, case, fed
from tests.tflite.graph_cases import adding_sparse, pruned, sparse
from tests.tflite.models import Model, Result, Value, assert_like_litert, convert, filled, refusal, run_litert, schema
from tests.tflite.plain_cases import strides

draw = Draw(8)


@pytest.mark.parametrize(
    "weights",
    [
        sparse(pruned(4, 8), (0, 1), {1}),
        sparse(pruned(4, 8), (1, 0), {0, 1}, index_type="Uint8Vector"),
        sparse(pruned(4, 8), (0, 1, 2), {1}, (4,), "Uint16Vector"),
        sparse(pruned(4, 8), (0, 1, 2, 3), {1}, (2, 2)),
        sparse(pruned(2, 3, 4, 8), (0, 1, 2, 3), {3}),
    ],
)
def test_sparse_weights(weights, tmp_path, quick_engine):
    assert_like_litert(adding_sparse(weights), tmp_path, quick_engine)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_sparse_narrow_weights(dtype, tmp_path, quick_engine):
    scale, model = 0.01 if dtype is np.int8 else None, Model()
    weights = sparse((pruned(4, 8) * 99).astype(dtype), (0, 1), {1}, scale=scale)
    (dense,) = model.add("DENSIFY", weights, out=Result(dtype, scale))
    model.expose(*model.add("FULLY_CONNECTED", draw.floats(2, 8), *model.add("DEQUANTIZE", dense), None))
    assert_like_litert(model, tmp_path, quick_engine)


def test_a_layer_reads_sparse_weights_itself(tmp_path, quick_engine):
    weights = sparse(pruned(4, 8), (0, 1, 2), {1}, (4,))
    assert_like_litert(
        case("FULLY_CONNECTED", draw.floats(2, 8), weights, draw.weights(4)).model(), tmp_path, quick_engine
    )


def test_sparse_indices_outside_the_tensor_are_refused(tmp_path):
    weights = sparse(pruned(4, 8), (0, 1), {1})
    weights.fields["sparsity"].dimMetadata[1].arrayIndices.values[0] = 8
    assert "do not fit" in refusal(case("DENSIFY", weights).model(), tmp_path)


def test_four_bit_weights(tmp_path, quick_engine):
    fields = {"type": schema.TensorType.INT4, "shape": [3, 2, 2, 4]}
    weights, x = Value(draw.stored(24), [0.05, 0.07, 0.1], fields=fields), draw.quantized(1, 4, 4, 4)
    model = case("CONV_2D", x, weights, draw.bias(x, weights, 3), out=Result(np.int8, 0.1), **strides(1, 1)).model()
    assert_like_litert(model, tmp_path, quick_engine, steps=1)


def test_bfloat16_weights(tmp_path, quick_engine):
    weights = Value(
        (draw.weights(6).view(np.uint32) >> 16).astype(np.uint16), fields={"type": schema.TensorType.BFLOAT16}
    )
    model = Model()
    model.expose(*model.add("ADD", draw.floats(6), *model.add("CAST", weights)))
    assert_like_litert(model, tmp_path, quick_engine)


def test_a_channel_with_a_scale_of_zero(tmp_path, quick_engine):
    weights, x = Value(draw.stored(3, 1, 1, 4), [0.005, 0, 0.004]), draw.quantized(1, 2, 2, 4)
    model = case("CONV_2D", x, weights, draw.bias(x, weights, 3), out=Result(np.int8, 0.03, 5), **strides(1, 1)).model()
    assert_like_litert(model, tmp_path, quick_engine, steps=1)


@pytest.mark.parametrize("operator", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP"])
def test_weights_quantized_in_blocks_stay_in_8_bits(operator, tmp_path, quick_engine):
    model = Model()
    scales = model.tensor(np.float16(np.abs(draw.weights(64, 4)) / 8 + 0.01))
    details = filled(schema.BlockwiseQuantizationT(), scales=scales, zeroPoints=-1, blockSize=32)
    quantization = filled(
        schema.QuantizationParametersT(), detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    fields = {"type": schema.TensorType.INT4, "shape": [64, 128], "quantization": quantization}
    weights = Value(draw.stored(64 * 64), fields=fields)
    # LiteRT rounds each block of the input to 8 bits, which leaves these as they are.
    x = np.float32([[127, -128, *range(-30, 30, 2)] * 4]) / 128
    inputs = (fed(x), weights, None) if operator == "FULLY_CONNECTED" else (fed(np.int32([3, 63, 0])), weights)
    model.expose(*model.add(operator, *inputs))
    assert_like_litert(model, tmp_path, quick_engine, tolerance=1e-3)
    assert (tmp_path / "model.armnn").stat().st_size < 2 * 64 * 128


def test_blocks_without_a_size_are_refused(tmp_path):
    details = {
        "detailsType": schema.QuantizationDetails.BlockwiseQuantization,
        "details": schema.BlockwiseQuantizationT(),
    }
    weights = Value(draw.stored(4, 8), fields={"quantization": schema.QuantizationParametersT(**details)})
    assert "blockwise" in refusal(case("FULLY_CONNECTED", draw.floats(1, 8), weights, None).model(), tmp_path)


def with_weights_after_the_flatbuffer(model, start):
    buffer = model.file.table.buffers[1]
    weights, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = start, len(weights)
    return model.pack().ljust(start, b"\0") + weights


@pytest.mark.parametrize("start", [1024, 1025])
def test_weights_after_the_flatbuffer(start, tmp_path, quick_engine):
    model = case("MUL", draw.floats(8), draw.weights(8)).model()
    expected = run_litert(model.save(tmp_path / "plain.tflite"), model.feeds)
    data = with_weights_after_the_flatbuffer(model, start)
    model.pack = lambda: data
    assert_all_close(quick_engine.run(convert(model, tmp_path).output, model.feeds), expected)
    (tmp_path / "model.armnn").unlink()
    model.pack = lambda: data[:-1]
    assert "cut short" in refusal(model, tmp_path)


def test_weights_are_views_of_the_file(tmp_path):
    model = Model()
    model.expose(*model.add("FULLY_CONNECTED", draw.floats(1, 64), draw.weights(64, 64), None))
    depthwise = fed(draw.stored(1, 4, 4, 64), 0.1), draw.quantized_weights(1, 3, 3, 64, axis=3), None
    model.expose(*model.add("DEPTHWISE_CONV_2D", *depthwise, out=Result(np.int8, 0.1), **strides(1, 1)))
    network = open_source(model.save(tmp_path / "model.tflite")).build()
    arrays = [layer.kind.value for layer in network if isinstance(layer.kind, Constant)]
    # Only a view of the file's bytes is read-only.
    assert [array.flags.writeable for array in arrays] == [False, False]
