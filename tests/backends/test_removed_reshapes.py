"""GpuAcc removes Reshapes from 24.02. The emulator has 23.08, so these tests remove them as that release does."""

import pytest

import armconv
from armconv import layers
from armconv.base.targets import Target
from armconv.ir.lowering import arithmetic
from armconv.ir.rewrite import rewrite, rule
from tests.support.comparing import first_difference
from tests.support.networks import broken_constraints, build, feeds_for, weights, write_as_is


@rule(layers.Reshape)
def override_slots(context):
    """The readers get the producer's memory, under the Reshape's shape."""
    neighbours = [context.x.layer, *context.layer.consumers]
    if any(isinstance(layer.kind, layers.Input | layers.Output | layers.BatchMatMul) for layer in neighbours):
        return None
    return context.x.apply(layers.Reinterpret(context.info))


def batch_product(left, right):
    operand = arithmetic.tanh(right)
    return left.apply(layers.BatchMatMul(), operand), arithmetic.relu(operand.reshape([1, 4, 4, 32]))


def dense_product(left, right):
    operand = arithmetic.tanh(right)
    return left.apply(layers.FullyConnected(), operand), arithmetic.relu(operand.reshape([1, 4, 4, 32]))


def dense_product_of_view(left, right):
    return left.apply(layers.FullyConnected(), arithmetic.tanh(right).reshape([16, 32]))


def first_operands(x):
    """Only second operands are ever padded."""
    shared = arithmetic.tanh(x)
    return [
        shared.apply(layers.DepthwiseConvolution2d(), weights(x, 1, 5, 5, 24)),
        shared.apply(layers.Convolution2d(), weights(x, 8, 3, 3, 24)),
        shared.apply(layers.BatchMatMul(), weights(x, 1, 9, 24, 16)),
        arithmetic.relu(shared.reshape([27, 72])),
    ]


PADDED = {
    batch_product: [(1, 16, 16), (1, 16, 32)],
    dense_product: [(16, 16), (16, 32)],
    dense_product_of_view: [(16, 16), (1, 4, 4, 32)],
}


def without_reshapes(path):
    network = armconv.load(path)
    rewrite(network, [override_slots], Target())
    return write_as_is(network, path.with_suffix(".removed"))


@pytest.mark.parametrize("function", PADDED)
def test_a_second_operand_is_copied(function, gpuacc, cpuref, tmp_path):
    network = build(function, *PADDED[function])
    assert "padded_for_image" in broken_constraints(network, "GpuAcc", "24.02")
    feeds = feeds_for(network)
    as_it_is = write_as_is(network, tmp_path / "a.armnn")
    armconv.save(network, tmp_path / "saved.armnn", backend="GpuAcc")
    expected = cpuref.run(as_it_is, feeds)
    assert first_difference(gpuacc.run(without_reshapes(tmp_path / "saved.armnn"), feeds), expected) is None
    assert "padded_for_image" not in broken_constraints(armconv.load(tmp_path / "saved.armnn"), "GpuAcc", "24.02")


def test_a_padded_operand_is_misread_only_once_the_reshape_is_removed(gpuacc, cpuref, tmp_path):
    network = build(batch_product, *PADDED[batch_product])
    feeds = feeds_for(network)
    file = write_as_is(network, tmp_path / "a.armnn")
    kept, removed = gpuacc.run_many({file: feeds, without_reshapes(file): feeds})
    expected = cpuref.run(file, feeds)
    assert first_difference(kept, expected) is None
    assert "y1" in first_difference(removed, expected)


def test_a_first_operand_needs_no_copy(gpuacc, cpuref, tmp_path):
    network = build(first_operands, (1, 9, 9, 24))
    assert "padded_for_image" not in broken_constraints(network, "GpuAcc", "24.02")
    feeds = feeds_for(network)
    file = write_as_is(network, tmp_path / "a.armnn")
    assert first_difference(gpuacc.run(without_reshapes(file), feeds), cpuref.run(file, feeds)) is None
