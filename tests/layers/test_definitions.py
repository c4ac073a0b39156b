"""What CpuRef of 23.08 cannot run, against other engines."""

import dataclasses
import itertools

import numpy as np
import onnx
import pytest

from armconv import DataType, layers
from armconv.ir import runtime
from armconv.layers import ActivationFunction, BinaryOperation, ScatterNdFunction
from tests.layers.drawing import Draw, run_for_real
from tests.layers.table import ROWS
from tests.support.comparing import assert_close


def draws(kind, dtype, seeds):
    return [case for row in ROWS if row.kind is kind for seed in range(seeds) for case in row.draw(dtype, seed)]


def on_onnx_runtime(operator, *values, **attributes):
    onnxruntime = pytest.importorskip("onnxruntime")
    feeds = {f"x{index}": value for index, value in enumerate(values)}
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in feeds.items()}
    inputs = [onnx.helper.make_tensor_value_info(name, types[name], value.shape) for name, value in feeds.items()]
    node = onnx.helper.make_node(operator, list(feeds), ["y"], **attributes)
    graph = onnx.helper.make_graph([node], operator, inputs, [onnx.helper.make_empty_tensor_value_info("y")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def operands(case):
    return [case.feeds.get(layer.name, getattr(layer.kind, "value", None)) for layer in case.layer.producers]


def computed(case):
    return runtime.run(case.network, case.feeds)


@pytest.mark.parametrize(("function", "operator"), [("Gelu", "Gelu"), ("SoftReLu", "Softplus")])
def test_activation(function, operator):
    case = Draw(function, DataType.Float32)
    case.add(layers.Activation(ActivationFunction[function]), case.input([500], -8, 8))
    assert_close(computed(case.finish())["y0"], on_onnx_runtime(operator, *operands(case)), 1e-6)


def test_floor_division():
    case = Draw("FloorDiv", DataType.Float32)
    case.add(layers.ElementwiseBinary(BinaryOperation.FloorDiv), case.input([200], -9, 9), case.input([200]))
    expected = on_onnx_runtime("Floor", on_onnx_runtime("Div", *operands(case)))
    assert_close(computed(case.finish())["y0"], expected)


@pytest.mark.parametrize("dtype", [DataType.Float32, DataType.Signed32], ids=lambda dtype: dtype.name)
def test_scatter_nd(dtype):
    cases = draws(layers.ScatterNd, dtype, 3)
    drawn = {(case.layer.kind.function, case.layer.kind.input_enabled) for case in cases}
    assert drawn == set(itertools.product(ScatterNdFunction, (True, False)))
    for case in cases:
        kind, (data, indices, updates) = case.layer.kind, operands(case)
        data = data if kind.input_enabled else np.zeros(data, updates.dtype)
        updates = -updates if kind.function is ScatterNdFunction.Sub else updates
        reduction = {"Update": "none", "Sub": "add"}.get(kind.function.name, kind.function.name.lower())
        expected = on_onnx_runtime("ScatterND", data, indices.astype(np.int64), updates, reduction=reduction)
        assert_close(computed(case)["y0"], expected, name=case.name)


def arrange_for_compute_library(case):
    """It multiplies [input, state] by [recurrent weights, input weights], so swap the columns of each pair."""
    constants = dict(zip(case.layer.kind.input_names, case.layer.producers, strict=True))
    for gate in ("input", "forget", "cell", "output"):
        direct, recurrent = constants[f"input_to_{gate}"], constants[f"recurrent_to_{gate}"]
        joined = np.hstack([direct.kind.value, recurrent.kind.value])
        for layer, value in zip((recurrent, direct), np.hsplit(joined, [len(joined)]), strict=True):
            layer.kind = dataclasses.replace(layer.kind, value=value)


def test_quantized_lstm(cpuacc, tmp_path):
    cases = draws(layers.QuantizedLstm, DataType.QAsymmU8, 4)
    ours = list(map(computed, cases))
    for case in cases:
        arrange_for_compute_library(case)
    for actual, expected in zip(ours, run_for_real(cpuacc, cases, tmp_path), strict=True):
        # CpuAcc rounds both products of the cell state before it adds them.
        assert_close(actual["y0"], expected["y0"], steps=2)
        assert_close(actual["y1"], expected["y1"], steps=1)
