"""Files that the real Arm NN gets right, gets wrong, crashes on, or takes long over."""

import numpy as np

from armconv import layers
from armconv.api.sources.opening import open_source
from armconv.base.targets import Target
from armconv.compiler.composites import expand_composites
from armconv.compiler.goal import Goal
from armconv.compiler.passes import optimize
from armconv.ir.lowering import arithmetic
from armconv.layers import BinaryOperation
from tests.onnx.models import floats, node
from tests.support.networks import build, weights, write_as_is
from tests.verification.sources import save_onnx

SECRET = 100.123456


def concat_fault(folder):
    """A source, and a file without workarounds: on CpuAcc, Tanh ignores the strides of the Concat after it."""
    nodes = [
        node("Conv", "image first", "a", pads=[1, 1, 1, 1]),
        node("Relu", "a", "b"),
        node("Mul", "b gains", "c"),
        node("Tanh", "c", "d"),
        node("Sigmoid", "mask", "e"),
        node("Concat", "d e", "joined", axis=1),
        node("Conv", "joined second", "f", pads=[1, 1, 1, 1]),
        node("Softmax", "f", "y", axis=1),
    ]
    constants = {"first": floats(3, 3, 3, 3) / 4, "gains": floats(1, 3, 8, 8), "second": floats(4, 5, 3, 3) / 4}
    source = save_onnx(folder, nodes, {"image": floats(1, 3, 8, 8), "mask": floats(1, 2, 8, 8)}, constants)
    network = open_source(source).build()
    optimize(network, Goal(Target()))
    expand_composites(network, Goal(Target()))
    return source, write_as_is(network, folder / "faulty.armnn")


def crashing(folder):
    """Debian's CpuRef aborts on a Power that overflows."""

    def function(x):
        base = arithmetic.linear(arithmetic.absolute(x), 1, 10)
        power = base.apply(layers.ElementwiseBinary(BinaryOperation.Power), x.constant_like(np.full((2, 3), SECRET)))
        return arithmetic.tanh(power)

    return write_as_is(build(function, (2, 3)), folder / "crashing.armnn")


def slow(folder):
    """CpuRef takes minutes over it."""
    network = build(lambda x: x.apply(layers.Convolution2d(), weights(x, 128, 5, 5, 128)), (1, 96, 96, 128))
    return write_as_is(network, folder / "slow.armnn")
