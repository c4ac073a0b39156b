import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import DataType, Network, Quantization, TensorInfo, ValidationError, layers
from armconv.ir import runtime
from armconv.ir.graph import Holding
from armconv.layers import ActivationFunction

RELU = layers.Activation(ActivationFunction.ReLu)
VECTOR = TensorInfo([4])


def chain(length, kind=RELU):
    network = Network()
    tensor = network.add_input("x", VECTOR)
    for number in range(length):
        tensor = network.add(kind, tensor, name=f"step{number}").output
    network.add_output("y", tensor)
    return network


def test_slots_know_their_owner_and_their_connections():
    network = Network()
    split, add = network.add(layers.Splitter(((0,), (2,)), ((2,), (2,)))), network.add(layers.Addition())
    second = split.outputs[1]
    assert (second.index, second.owner, second.owner_guid, second.is_info_set) == (1, split, split.guid, False)
    assert split.guid != add.guid
    for slot in add.inputs:
        second.connect(slot)
    assert second.connections == add.inputs
    with pytest.raises(ValidationError, match="already connected"):
        split.outputs[0].connect(add.inputs[0])
    second.disconnect(add.inputs[0])
    assert (second.connections, add.inputs[0].connection) == (add.inputs[1:], None)
    with pytest.raises(ValidationError, match="does not read"):
        second.disconnect(add.inputs[0])


def test_a_network_wired_by_hand_gets_its_shapes_and_runs_on_arm_nn(engine, tmp_path):
    network = Network()
    output, dense, source = (
        network.add(kind, name=name)
        for kind, name in [(layers.Output(7), "y"), (layers.FullyConnected(), "dense"), (layers.Input(3), "x")]
    )
    matrix = np.arange(6, dtype=np.float32).reshape(3, 2)
    source.output.info = TensorInfo([1, 3])
    source.output.connect(dense.inputs[0])
    network.add_constant(matrix).connect(dense.inputs[1])
    dense.output.connect(output.inputs[0])
    armconv.save(network, tmp_path / "dense.armnn")
    assert not dense.output.is_info_set
    network.infer_tensor_infos()
    assert dense.output.info == TensorInfo([1, 2])
    assert [layer.binding_id for layer in armconv.load(tmp_path / "dense.armnn").outputs] == [7]
    assert engine.run(tmp_path / "dense.armnn", {"x": [[1, 2, 3]]})["y"].tolist() == [[16, 22]]


def test_substituting_a_subgraph_removes_what_it_replaces():
    network = chain(3)
    source, *_, last, _ = network.layers
    replacement = network.add(layers.Floor(), source.output, name="floor")
    network.substitute({last.output: replacement.output})
    assert [layer.name for layer in network.topological_order()] == ["x", "floor", "y"]
    with pytest.raises(ValidationError, match=r"'floor'.*substitute gives Float32\[2, 2\]"):
        network.substitute({replacement.output: network.add(layers.Reshape((2, 2)), source.output).output})


def disconnect(network, step):
    step.inputs[0].connection.disconnect(step.inputs[0])


def close_cycle(network, step):
    disconnect(network, step)
    step.consumers[0].output.connect(step.inputs[0])


def read_other_network(network, step):
    disconnect(network, step)
    chain(0).inputs[0].output.connect(step.inputs[0])


def declare(info):
    return lambda network, step: setattr(step.output, "info", info)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (disconnect, r"Activation layer 'step0': input slot 0 \(input\) is not connected"),
        (close_cycle, r"'step\d': it is part of a cycle"),
        (read_other_network, "belongs to another"),
        (declare(TensorInfo([5])), r"'step0': output 0 has the shape \[5\], but its inputs give \[4\]"),
        (declare(TensorInfo([4], DataType.Signed32)), "'step0': output 0 is Signed32"),
        (
            declare(TensorInfo([4], DataType.QAsymmU8, Quantization(0))),
            "'step0': a quantization scale must be positive",
        ),
        (declare(TensorInfo([4], DataType.QAsymmS8, Quantization(1, 200))), "'step0': the quantization offset 200"),
        (declare(TensorInfo([4], DataType.QSymmS8, Quantization([1, 2], axis=0))), "'step0': 2 quantization scales"),
        (lambda network, step: network.add_output("z", step.output, 0), "'z': duplicate binding id 0"),
        (lambda network, step: network.add_input("x", VECTOR), "'x': duplicate name"),
        (lambda network, step: network.remove(network.outputs[0]), "no Output layer"),
    ],
)
def test_validation_names_the_layer_and_the_rule(damage, message):
    network = chain(2)
    damage(network, network.layers[1])
    with pytest.raises(ValidationError, match=message):
        network.validate()


def test_a_layer_that_does_not_fit_its_inputs_is_not_added():
    network = chain(0)
    with pytest.raises(ValidationError, match=r"'sum': the shapes \[4\] and \[3\] do not broadcast"):
        network.add(layers.Addition(), network.inputs[0].output, network.add_constant(np.ones(3)), name="sum")
    assert network.inputs[0].consumers == network.outputs


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=30))
def test_a_copy_is_in_topological_order_and_independent(choices):
    network = Network()
    tensors = [network.add_input("x", VECTOR)]
    for a, b in choices:
        tensors.append(network.add(layers.Addition(), tensors[a % len(tensors)], tensors[b % len(tensors)]).output)
    network.add_output("y", tensors[-1])
    order = network.copy().topological_order()
    assert len(order) == len(network)
    assert not set(order) & set(network)
    assert all(order.index(producer) < order.index(layer) for layer in order for producer in layer.producers)


def test_depth_needs_no_recursion_and_no_memory():
    network = chain(5000, layers.Activation(ActivationFunction.Linear, 1, 1))
    network.validate()
    execution = runtime.Execution(network, {"x": np.zeros(4, np.float32)})
    assert max(len(execution.values) for _ in execution) == 2
    assert execution.outputs["y"].tolist() == [5000] * 4


def test_a_wrong_input_shows_both_shapes_and_types():
    with pytest.raises(armconv.UsageError, match=r"takes float32\[4\], but was given int64\[2\]"):
        armconv.run(chain(1), {"x": np.array([1, 2])})


@pytest.mark.parametrize("kind", [layers.Gather(), layers.GatherNd(), layers.ReverseV2()])
def test_indices_cannot_have_a_scale(kind):
    network = Network()
    indices = network.add_input("indices", TensorInfo([1], DataType.Signed32, Quantization(0.5)))
    with pytest.raises(ValidationError, match=r"scale 0\.5"):
        network.add(kind, network.add_input("x", VECTOR), indices)


def test_an_enormous_fill_is_refused_before_it_is_made(tmp_path):
    network = Network()
    shape = network.add_input("shape", TensorInfo([2], DataType.Signed32))
    network.add_output("y", network.add(layers.Fill((10**6, 10**6)), shape).output)
    with pytest.raises(armconv.ConversionError, match="larger than the limit"):
        armconv.save(network, tmp_path / "fill.armnn")


def test_a_substitute_may_be_computed_from_what_it_replaces():
    network = chain(2)
    first, second = network.layers[1:3]
    doubled = network.add(layers.Addition(), first.output, first.output)
    shifted = network.add(layers.Addition(), doubled.output, first.output)
    network.substitute({first.output: shifted.output})
    network.validate()
    assert second.producers == [shifted]
    assert armconv.run(network, {"x": np.array([-1, 0, 1, 2], np.float32)})["y"].tolist() == [0, 0, 3, 6]


def test_insert_after_moves_the_readers_but_not_those_that_the_new_layer_needs():
    network = chain(1)
    x = network.inputs[0].output
    negated = network.add(layers.Activation(ActivationFunction.Linear, -3), x)
    network.insert_after(x, layers.Addition(), negated.output)
    network.validate()
    assert armconv.run(network, {"x": np.array([-1, 0, 1, 2], np.float32)})["y"].tolist() == [2, 0, 0, 0]


def test_reconnect_leaves_the_old_tensor_unread():
    network = chain(2)
    x, first, second, _ = network.layers
    second.inputs[0].reconnect(x.output)
    assert (first.consumers, x.consumers) == ([], [first, second])


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda network: network.add(RELU, network.inputs[0]), r"not an output slot; pass its \.output"),
        (lambda network: network.add(RELU, np.ones(4)), "not an output slot"),
        (lambda network: network.add(layers.Softmax, network.inputs[0].output), "an instance of a kind"),
        (lambda network: network.add(layers.Output(1), network.inputs[0].output, info=VECTOR), "has no output"),
        (lambda network: network.add(layers.Reshape((5,)), network.inputs[0].output), "Reshape layer"),
    ],
)
def test_a_wrong_add_is_explained_and_leaves_nothing_behind(add, message):
    network = chain(1)
    with pytest.raises(ValidationError, match=message):
        add(network)
    assert len(network) == 3
    assert network.inputs[0].output.connection_count == 1


def test_a_default_binding_id_is_never_one_in_use():
    network = Network()
    tensors = [network.add_input(name, VECTOR) for name in "ab"]
    outputs = [network.add_output(name, tensors[1]) for name in "xy"]
    network.remove(tensors[0].owner)
    network.remove(outputs[0])
    network.add_output("z", network.add_input("c", VECTOR))
    assert [layer.binding_id for layer in network.inputs + network.outputs] == [1, 2, 1, 2]


def test_networks_layers_and_slots_describe_themselves():
    network = chain(1)
    relu = network.layers[1]
    assert repr(network) == "<Network of 3 layers, from ['x'] to ['y']>"
    assert repr(relu) == "<Activation layer 'step0': Float32[4]>"
    assert repr(relu.output) == "<output 0 of Activation layer 'step0': Float32[4]>"
    assert repr(relu.inputs[0]) == "<input 0 (input) of Activation layer 'step0': reads Input layer 'x'>"
    unwired = network.add(RELU, name="new")
    assert repr(unwired) == "<Activation layer 'new'>"
    assert "not connected" in repr(unwired.inputs[0])
    assert "no tensor info" in repr(unwired.output)


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("conv", Holding("conv")),
        ("conv#7", Holding("conv", 7)),
        ("conv#7@0,2,1", Holding("conv", 7, (0, 2, 1))),
        ("a#1#0", Holding("a#1", 0)),
        ("a#007", Holding("a#007")),
        ("a@1", Holding("a@1")),
    ],
)
def test_a_name_keeps_what_a_layer_holds(name, holds):
    assert (Holding.from_name(name), holds.name) == (holds, name)
