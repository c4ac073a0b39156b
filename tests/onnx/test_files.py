import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import armconv
from armconv.parsers.onnx import supported_operators
from tests.onnx.models import (
    check_model,
    describe,
    floats,
    make_model,
    node,
    parse,
    refusal,
    run_converted,
    run_onnxruntime,
    single,
)
from tests.support.comparing import assert_all_close, assert_close

FEEDS = {"x": floats(2, 3)}
WEIGHTS = {"w": floats(3, 4), "b": floats(4)}


def small(dtype=np.float32):
    nodes = [node("MatMul", "x w", "product"), node("Add", "product b", "sum"), node("Relu", "sum")]
    feeds, weights = ({name: value.astype(dtype) for name, value in each.items()} for each in (FEEDS, WEIGHTS))
    model = make_model(nodes, feeds, weights)
    model.graph.output[0].CopyFrom(describe("y", np.zeros((2, 4), dtype)))
    return model


def check_file(engine, path):
    assert_all_close(engine.run(armconv.convert(path).output, FEEDS), run_onnxruntime(small(), FEEDS))


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(small(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data(quick_engine, external):
    check_file(quick_engine, external)
    with pytest.raises(armconv.UsageError, match="overwrite the source"):
        armconv.convert(external, external.with_name("weights.bin"))


def test_external_data_linked_as_in_a_download_cache(quick_engine, external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, link in enumerate(list(external.parent.iterdir())):
        link.symlink_to(link.rename(tmp_path / "blobs" / str(number)))
    check_file(quick_engine, external)


@pytest.mark.parametrize("length", [None, "0"])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_external_data_without_a_length(quick_engine, tmp_path, dtype, length):
    feeds = {"x": floats(3, 3)}
    nodes = [node("DequantizeLinear", "w scale", "real"), node("Add", "x real")]
    model = make_model(nodes, feeds, {"w": (np.arange(9).reshape(3, 3) % 7).astype(dtype), "scale": 0.5})
    expected = run_onnxruntime(model, feeds)
    weights = model.graph.initializer[0]
    (tmp_path / "weights.bin").write_bytes(b"head" + weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin", offset=4, length=length)
    weights.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_all_close(quick_engine.run(armconv.convert(tmp_path / "model.onnx").output, feeds), expected)


def test_external_data_that_is_short_or_missing(external):
    weights = external.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(armconv.ConversionError, match=r"weights\.bin' is cut short"):
        armconv.load(external)
    weights.unlink()
    with pytest.raises(armconv.ConversionError, match=r"weights\.bin', which is missing"):
        armconv.load(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(external, tmp_path, way):
    moved = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(moved)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"relative": "../weights.bin", "absolute": str(moved), "link": "link.bin"}[way]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(armconv.ConversionError, match="outside the model's folder"):
        armconv.load(external)


@pytest.mark.parametrize("suffix", [".textproto", ".onnxjson", ".onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_forms_as_windows_saves_them(quick_engine, tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    onnx.save(small(), path)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    check_file(quick_engine, path)


def test_text_that_nests_without_end(tmp_path):
    path = tmp_path / "model.onnxtxt"
    path.write_text("g () => (" + "seq(" * 100_000)
    with pytest.raises(armconv.ConversionError, match="brackets deep"):
        armconv.load(path)


@pytest.mark.parametrize(
    ("dtype", "bound", "tolerance"),
    [(np.float16, "float16", 1e-3), (ml_dtypes.bfloat16, "float32", 1e-5), (np.float64, "float32", 1e-5)],
)
def test_other_floats(quick_engine, dtype, bound, tolerance):
    x, w, b = (value.astype(dtype).astype(np.float32) for value in (*FEEDS.values(), *WEIGHTS.values()))
    result = run_converted(quick_engine, small(dtype), {"x": x})["y"]
    assert result.dtype == bound
    assert_close(result, np.maximum(x @ w + b, 0), tolerance)


def test_initializers_listed_as_inputs_use_up_legacy_ids():
    model = small()
    model.graph.input.insert(0, describe("w", WEIGHTS["w"]))
    for legacy, expected in ((False, 0), (True, 1)):
        (only,) = parse(model, legacy_bindings=legacy).inputs
        assert (only.name, only.kind.binding_id) == ("x", expected)


@pytest.mark.parametrize("places", [[1, 10], [[0, 1], [2, 2]]])
def test_sparse_initializers(quick_engine, places):
    model = small()
    del model.graph.initializer[0]
    values, indices = numpy_helper.from_array(np.float32([2, -3]), "w"), numpy_helper.from_array(np.int64(places))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    check_model(quick_engine, model, FEEDS)


@pytest.mark.parametrize("size", ["batch", None, -1, "?"])
def test_unknown_batch_sizes(size):
    model = small()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [size, 3]))
    assert parse(model).outputs[0].bound_info.shape == (1, 4)
    assert parse(model, input_shapes={"x": [5, 3]}).outputs[0].bound_info.shape == (5, 4)


def test_all_blockers_are_listed_and_can_be_cut_off(quick_engine):
    nodes = [node("Relu", "x", "a"), node("Unique", "a", "b"), node("Mystery", "b", domain="vendor")]
    model = make_model(nodes, FEEDS)
    message = refusal(model)
    assert "Unique 'b': the shape of its result depends on the data" in message
    assert "vendor.Mystery 'y'" in message
    assert message.endswith("--output-name a")
    assert_close(run_converted(quick_engine, model, FEEDS, output_names=["a"])["a"], np.maximum(FEEDS["x"], 0))


def test_cutting_in_the_middle(quick_engine):
    product = floats(2, 4)
    result = run_converted(quick_engine, small(), {"product": product}, input_names=["product"], output_names=["sum"])
    assert_all_close(result, {"sum": product + WEIGHTS["b"]})


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (single("Relu", floats(2), leak=0.1), "attribute leak is unknown"),
        (single("Softsign", floats(2), leak=0.1), "attribute leak is unknown"),
        (single("Add", floats(2), floats(2), opset=6, broadcast=1), "attribute broadcast is unknown"),
        (single("Concat", floats(2)), "attribute axis is missing"),
        (single("Concat", floats(2), axis="0"), "must be of the type INT, not STRING"),
        (single("Add", floats(2)), "input 1 is missing"),
        (single("Relu", floats(2), floats(2)), "cannot have 2 inputs: it takes 1"),
        (single("PRelu", floats(2), floats(2), opset=5), "from opset 7"),
        (single("Pack", np.uint8([1, 2]), opset=29, bits=100), "ONNX rejects it"),
    ],
)
def test_nodes_that_are_not_understood(case, reason):
    assert reason in refusal(case[0])


@given(st.data())
def test_damage_is_refused_or_harmless(tmp_path_factory, data):
    content = bytearray(small().SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.mktemp("damaged") / "model.onnx"
    path.write_bytes(content[: data.draw(st.none() | st.integers(1, len(content)))])
    try:
        armconv.convert(path)
    except armconv.ConversionError:
        assert not path.with_suffix(".armnn").exists()
    else:
        assert armconv.load(path.with_suffix(".armnn")).outputs


def test_supported_operators_include_definitions():
    assert {"Add", "Attention", "Loop", "Mish"} <= set(supported_operators())
    assert not {"Bernoulli", "Unique"} & set(supported_operators())


def test_a_vector_shares_the_default_of_a_named_batch_size():
    feeds = {"scale": floats(1), "x": floats(1, 4)}
    model = make_model([node("Mul", "x scale")], feeds)
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert [layer.bound_info.shape for layer in parse(model).inputs] == [(1,), (1, 4)]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    assert "--dim length=N" in refusal(model)
