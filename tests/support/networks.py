"""Small networks, built with the lowering helpers."""

from collections import Counter

import numpy as np

from armconv import DataType, Quantization, TensorInfo
from armconv.armnn.constraints.registry import violations
from armconv.base.targets import Platform
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.serializer import serialize


def build(function, *inputs):
    """A function of tensors as a network. Inputs, each a TensorInfo or a shape, are x0, x1 ...; outputs y0 ..."""
    builder = Builder()
    infos = [info if isinstance(info, TensorInfo) else TensorInfo(info) for info in inputs]
    results = function(*(builder.input(f"x{i}", info, i) for i, info in enumerate(infos)))
    for i, result in enumerate([results] if isinstance(results, Tensor) else results):
        builder.network.add_output(f"y{i}", result.slot)
    builder.network.remove_unread()
    builder.network.validate()
    return builder.network


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def weights(x, *shape, seed=1):
    return x.builder.constant(noise(*shape, seed=seed) / np.sqrt(np.prod(shape[1:])))


def int8(shape, scale=0.05, offset=3):
    return TensorInfo(shape, DataType.QAsymmS8, Quantization(scale, offset))


def to_int8(x, scale=0.05, offset=3):
    return arithmetic.quantize(x, DataType.QAsymmS8, Quantization(scale, offset))


def feeds_for(network, seed=0):
    def sample(position, info):
        generator = np.random.default_rng([seed, position])
        if info.dtype.is_quantized:
            limits = np.iinfo(info.dtype.numpy)
            return generator.integers(limits.min, limits.max, info.shape, info.dtype.numpy, endpoint=True)
        values = generator.standard_normal(info.shape) * (9 if info.dtype.is_integer else 1)
        return np.asarray(values > 0 if info.dtype is DataType.Boolean else values).astype(info.dtype.numpy)

    return {layer.name: sample(i, layer.bound_info) for i, layer in enumerate(network.inputs)}


def kinds_in(network):
    """How many layers of each kind there are, bindings and constants aside."""
    return Counter(layer.kind.name for layer in network if layer.inputs and layer.outputs)


def write_as_is(network, path, release="23.08"):
    """Without legalization, as anyone else's converter might."""
    path.write_bytes(serialize(network, release))
    return path


def violations_in(network, backend, release="23.08"):
    """Everything that the network's layers break on this backend of this release."""
    return [each for layer in network for each in violations(layer, Platform.exactly(backend, release))]


def broken_constraints(network, backend, release="23.08"):
    return [violation.constraint.name for violation in violations_in(network, backend, release)]
