"""Caffe models in the forms that people have them."""

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv.base.errors import ArmconvError, UsageError
from tests.caffe.models import caffemodel, input_layer, layer, merged, random, write
from tests.support.comparing import assert_all_close, assert_close
from tests.support.engines import RUNTIME
from tests.support.public_models import public_file

X = random((2, 3, 1, 1))
# Exact in half precision.
W, B = (np.round(random(shape) * 64) / 64 for shape in ((4, 3), (4,)))
WEIGHTS = {"fc": [W, B]}
BEFORE_RELU = X[:, :, 0, 0] @ W.T + B
INPUT = input_layer("x", X.shape)
FC = layer("InnerProduct", "inner_product_param { num_output: 4 }", name="fc")
BODY = FC + layer("ReLU", bottoms=["y"], name="relu")
V1_BODY = """
layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 inner_product_param { num_output: 4 } }
layers { name: "relu" type: RELU bottom: "y" top: "y" }
"""
TOP_LEVEL_INPUT = 'input: "x" input_dim: 2 input_dim: 3 input_dim: 1 input_dim: 1\n'
TRAINING = (
    layer("Data", 'include { phase: TRAIN } data_param { source: "db" }', (), ["x", "label"], "data")
    + BODY
    + layer("SoftmaxWithLoss", "", ["y", "label"], ["loss"])
)


def run(path, feeds=None, **options):
    report = armconv.convert(path, path.with_name("out.armnn"), **options)
    return RUNTIME.run(report.output, feeds or {"x": X})


def check(path, **options):
    assert_all_close(run(path, **options), {"y": np.maximum(BEFORE_RELU, 0)})


def test_files_in_either_order_or_beside_each_other(tmp_path):
    prototxt, weights = write(tmp_path, INPUT + BODY, WEIGHTS), tmp_path / "net.caffemodel"
    check(prototxt, weights=weights)
    check(weights, weights=prototxt)
    check(weights)
    weights.rename(tmp_path / "net.CAFFEMODEL")
    check(prototxt)


@pytest.mark.parametrize("net", [INPUT + BODY, TOP_LEVEL_INPUT + V1_BODY], ids=["V2", "V1"])
def test_one_merged_file(tmp_path, net):
    (tmp_path / "binary.caffemodel").write_bytes(merged(net, WEIGHTS).SerializeToString())
    (tmp_path / "text.prototxt").write_text(text_format.MessageToString(merged(net, WEIGHTS)))
    check(tmp_path / "binary.caffemodel")
    check(tmp_path / "text.prototxt")


@pytest.mark.parametrize("storage", ["legacy", "double", "half"])
def test_blob_storage(tmp_path, storage):
    check(write(tmp_path, INPUT + BODY, WEIGHTS, storage))


@pytest.mark.parametrize(
    "declaration",
    [
        TOP_LEVEL_INPUT,
        'input: "x" input_shape { dim: [2, 3, 1, 1] }',
        layer("MemoryData", "memory_data_param { batch_size: 2 channels: 3 height: 1 width: 1 }", (), ["x", "label"]),
        layer("DummyData", "dummy_data_param { num: 2 channels: 3 height: 1 width: 1 }", (), ["x"]),
        layer("Input", "input_param { shape { dim: 9 } shape { dim: [2, 3, 1, 1] } }", (), ["unread", "x"]),
    ],
)
def test_ways_to_declare_an_input(tmp_path, declaration):
    check(write(tmp_path, declaration + BODY, WEIGHTS))


def test_input_without_a_shape(tmp_path):
    path = write(tmp_path, 'input: "x"' + BODY, WEIGHTS)
    with pytest.raises(armconv.ConversionError, match="--input-shape"):
        check(path)
    check(path, input_shapes=X.shape)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_prototxt_from_another_system(tmp_path, newline):
    path = write(tmp_path, "", WEIGHTS)
    path.write_bytes(b"\xef\xbb\xbf# caf\xe9 {" + f"\n{INPUT}{BODY}".replace("\n", newline).encode())
    check(path)


def test_caffemodel_from_training(tmp_path):
    trained = tmp_path / "iter_100.caffemodel"
    trained.write_bytes(merged(TRAINING.replace('data_param { source: "db" }', ""), WEIGHTS).SerializeToString())
    check(write(tmp_path, INPUT + BODY), weights=trained)
    with pytest.raises(armconv.ConversionError, match=r"for training(.|\n)*--output-name y"):
        check(trained, input_shapes={"x": X.shape, "label": [2]})
    check(trained, input_shapes=X.shape, output_names=["y"])


def test_training_prototxt_is_cut_before_its_loss(tmp_path):
    check(write(tmp_path, TRAINING, WEIGHTS), input_shapes=X.shape, output_names=["y"])


@pytest.mark.parametrize(
    ("rule", "runs"),
    [
        ("include { phase: TEST }", True),
        ("include { phase: TRAIN }", False),
        ("exclude { phase: TEST }", False),
        ('include { stage: "deploy" }', True),
        ('include { not_stage: "deploy" }', False),
        ("include { min_level: 2 } include { max_level: 1 }", True),
        ("include { min_level: 2 }", False),
    ],
)
def test_phase_rules(tmp_path, rule, runs):
    net = 'state { level: 1 stage: "deploy" }' + INPUT + FC + layer("ReLU", rule, ["y"], name="relu")
    assert_close(run(write(tmp_path, net, WEIGHTS))["y"], np.maximum(BEFORE_RELU, 0) if runs else BEFORE_RELU)


def test_in_place_layers_can_be_cut_at_every_write(tmp_path):
    path = write(tmp_path, INPUT + BODY, WEIGHTS)
    check(path, output_names=["y"])
    for name in ("y/before_relu", "fc"):
        assert_all_close(run(path, output_names=[name]), {name: BEFORE_RELU})


def test_input_that_is_overwritten(tmp_path):
    path = write(tmp_path, INPUT + layer("AbsVal", tops=["x"], name="abs"))
    assert_all_close(run(path), {"x": abs(X)})
    assert_all_close(run(path, input_shapes={"x": X.shape}, output_names=["x"]), {"x": abs(X)})


def test_outputs_are_the_unread_blobs_by_name(tmp_path):
    net = INPUT + layer("Split", tops=["c", "b", "a"]) + layer("Silence", "", ["b"], [], "hush")
    assert [bound.name for bound in armconv.convert(write(tmp_path, net)).outputs] == ["a", "c"]


def test_dummy_data_beside_an_input_is_a_constant(tmp_path):
    dummy = layer("DummyData", "dummy_data_param { shape { dim: [2, 3, 1, 1] } data_filler { value: 3 } }", (), ["c"])
    assert_all_close(run(write(tmp_path, INPUT + dummy + layer("Eltwise", "", ["x", "c"]))), {"y": X + 3})


def test_shared_weights(tmp_path):
    params = 'param { name: "w" } param { name: "b" } inner_product_param { num_output: 4 }'
    net = INPUT + layer("InnerProduct", params, name="fc") + layer("InnerProduct", params, tops=["twin"])
    assert_all_close(run(write(tmp_path, net, WEIGHTS)), {"y": BEFORE_RELU, "twin": BEFORE_RELU})


def test_layers_of_one_name_keep_their_own_weights(tmp_path):
    net = INPUT + FC + layer("Bias", "", ["y"], name="fc")
    trained = merged(net, WEIGHTS)
    del trained.layer[2].blobs[0]
    (tmp_path / "net.caffemodel").write_bytes(trained.SerializeToString())
    assert_close(run(write(tmp_path, net))["y"], BEFORE_RELU + B)


def test_unknown_fields_matter_only_on_layers_that_run(tmp_path):
    head = layer("Sigmoid", "quantization_param { bits: [8, 4] mode { name: '}' } }", ["y"], ["z"])
    path = write(tmp_path, INPUT + BODY + head, WEIGHTS)
    check(path, output_names=["y"])
    with pytest.raises(armconv.ConversionError, match=r"Sigmoid 'z': the unknown field quantization_param \(line 23\)"):
        check(path)


def test_unknown_field_in_a_merged_binary(tmp_path):
    net = merged(INPUT + layer("Pooling", "pooling_param { kernel_size: 1 }"), {})
    net.layer[1].pooling_param.MergeFromString(bytes([13 << 3, 1]))
    (tmp_path / "net.caffemodel").write_bytes(net.SerializeToString())
    with pytest.raises(armconv.ConversionError, match=r"pooling_param's number 13 .* pass a prototxt"):
        check(tmp_path / "net.caffemodel")


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (INPUT + BODY.replace("num_output: 4", "num_output: four"), "syntax error on line 11"),
        (INPUT + BODY.replace('"relu"', '"relu'), "syntax error on line 14"),
        (INPUT + BODY[:-2], "syntax error on line 16"),
        (INPUT + BODY.replace("layer {", "layr {", 1), r"layr \(line 7\)"),
        (INPUT + V1_BODY, "mixes"),
        (layer("Input", "input_param { shape: [{ dim: 1 }, { dims: 1 }] }", (), ["x"]) + BODY, r"dims \(line 5\)"),
        ('input: "x" input_dim: 1 ' + BODY, "each input needs four"),
        ('net: "train.prototxt" base_lr: 0.1', "has no layers"),
        ('layers { layer { name: "c" type: "conv" } }', "V0 format"),
        ("layer { a {" * 5000, "damaged"),
        (INPUT + BODY.replace('"fc"', '"renamed"'), "InnerProduct 'renamed': its weights are missing"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_prototxt(tmp_path, net, reason):
    with pytest.raises(armconv.ConversionError, match=reason):
        check(write(tmp_path, net, WEIGHTS))


def test_two_caffemodels(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.caffemodel").write_bytes(caffemodel(WEIGHTS))
    with pytest.raises(UsageError, match="both binary"):
        check(tmp_path / "a.caffemodel", weights=tmp_path / "b.caffemodel")


@given(st.data())
def test_damaged_bytes_give_a_file_or_a_refusal(tmp_path_factory, data):
    content = bytearray(merged(INPUT + BODY, WEIGHTS).SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.mktemp("damaged") / "net.caffemodel"
    path.write_bytes(content)
    try:
        armconv.convert(path)
    except ArmconvError:
        assert not path.with_suffix(".armnn").exists()
    else:
        assert armconv.load(path.with_suffix(".armnn")).outputs


def test_detection_output_is_refused_with_the_flags_that_cut_before_it(tmp_path):
    with pytest.raises(armconv.ConversionError, match=r"--output-name mbox_loc --output-name mbox_conf_flatten$"):
        armconv.convert(public_file("yuface_ssd"), tmp_path / "out.armnn")
