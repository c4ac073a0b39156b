"""Well-formed files with values that make no sense, of the kinds that the fuzzer found."""

import numpy as np
import pytest

import armconv
from tests.caffe import models as caffe
from tests.onnx.models import floats, integers, make_model, node, single
from tests.tensorflow import models as tensorflow

pytestmark = pytest.mark.filterwarnings("error")


def onnx(model):
    def write(folder):
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return write


def graph(op, **attributes):
    return lambda folder: tensorflow.Case(op, (2, 3), **attributes).add_to(tensorflow.Graph()).write(folder)


def prior_box(params):
    return caffe.Case("PriorBox", f"prior_box_param {{ {params} }}", bottoms=[caffe.IMAGE] * 2).write


REFUSALS = {
    "divided by zero": onnx(single("Div", integers(3), [1, 0, 2])[0]),
    "scale has the wrong type": onnx(single("ImageScaler", floats(1, 1, 2, 2), scale="2")[0]),
    "alpha has the wrong type": graph("LeakyRelu", alpha="0.5"),
    "too wide or too narrow": graph("FakeQuantWithMinMaxArgs", min=-3e38, max=3e38),
    "positive and finite": prior_box("min_size: 2 aspect_ratio: inf"),
    "offset must be finite": prior_box("min_size: 2 step: inf"),
    "bottoms has no name": lambda folder: caffe.write(
        folder, caffe.input_layer("x", [2]) + caffe.layer("ReLU", bottoms=[""])
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusal(reason, tmp_path):
    with pytest.raises(armconv.ConversionError) as caught:
        armconv.convert(REFUSALS[reason](tmp_path))
    assert reason in str(caught.value)
    assert caught.value.exit_status == 3


def test_a_divisor_that_is_zero_only_for_some_inputs_is_no_mismatch(tmp_path):
    nodes = [node("Sub", "x five", "divisor"), node("Div", "x divisor")]
    assert armconv.convert(onnx(make_model(nodes, {"x": integers(9, 9)}, {"five": 5}))(tmp_path)).check.samples


def test_an_integer_product_that_wraps_round_is_no_mismatch(tmp_path):
    network = armconv.Network()
    x = network.add_input("x", armconv.TensorInfo((1, 8), armconv.DataType.Signed32))
    weights = network.add_constant(np.full((8, 1), -(2**31), np.int32))
    doubled = network.add(armconv.layers.Addition(), x, x).output
    network.add_output("y", network.add(armconv.layers.FullyConnected(False, False), doubled, weights).output)
    with pytest.raises(armconv.ConversionError, match="would round integers above") as caught:
        armconv.convert(network, tmp_path / "model.armnn", check=False)
    assert not isinstance(caught.value, armconv.MismatchError)


def test_a_name_that_only_looks_like_a_transposed_tensors_is_no_mismatch(tmp_path):
    nodes = [node("Tanh", "x", "y@1,0"), node("Neg", "y@1,0", "y"), node("Abs", "y", "z")]
    assert armconv.convert(onnx(make_model(nodes, {"x": floats(3, 3)}))(tmp_path)).check.tensors
