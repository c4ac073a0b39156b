"""Seeded random networks that are rich in what the rewrites look for."""

import math

import numpy as np

from armconv import DataType, Quantization
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, convolution, indexing, logic, matrices, pooling, reduction, shaping
from armconv.layers import ComparisonOperation, PoolingAlgorithm, ReduceOperation
from tests.support.networks import build

MAX_ELEMENTS = 4000


class Growth:
    """Each `grow_` method makes a tensor of an earlier one, or returns None if it does not suit."""

    def __init__(self, seed, quantized):
        self.random = np.random.default_rng(seed)
        self.quantized = quantized
        self.tensors = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, x, shape, scale=1.0):
        values = self.random.standard_normal(shape) * scale
        return (
            self.through_int8(x.constant_like(values), np.abs(values).max() / 120, 0)
            if self.quantized
            else x.constant_like(values)
        )

    def through_int8(self, x, scale, offset):
        return arithmetic.dequantize(arithmetic.quantize(x, DataType.QAsymmS8, Quantization(scale, offset)))

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def partner(self, x):
        return self.pick(*[other for other in self.tensors if other.shape == x.shape][-3:])

    def grow_convolution(self, x):
        if x.rank not in (3, 4):
            return None
        first, size = self.pick(True, True, False), self.pick(1, 3)
        channels = x.shape[1 if first else -1]
        outputs, inputs = self.pick((self.pick(2, 4, 6), channels), (channels, 1))
        kernel = (size,) * (x.rank - 2)
        shape = (outputs, inputs, *kernel) if first else (outputs, *kernel, inputs)
        filters = self.constant(x, shape, math.prod(shape[1:]) ** -0.5)
        bias = self.pick(None, x.constant_like(self.random.standard_normal(outputs)))
        geometry = {"pads": [(size // 2, size // 2)] * len(kernel), "strides": [self.pick(1, 1, 2)] * len(kernel)}
        function = self.pick(convolution.convolve, convolution.convolve, convolution.convolve_transposed)
        return function(x, filters, bias, channels_first=first, **geometry)

    def grow_pooling(self, x):
        if x.rank != 4:
            return None
        algorithm = self.pick(PoolingAlgorithm.Max, PoolingAlgorithm.Average)
        flags = {name: self.pick(True, False) for name in ("round_up", "count_padding", "channels_first")}
        return pooling.pool(x, algorithm, [2, 2], strides=[self.pick(1, 2)] * 2, pads=[(0, 1), (1, 0)], **flags)

    def grow_dense(self, x):
        x = self.pick(x, x.reshape([x.shape[0], -1]))
        return matrices.fully_connected(x, self.constant(x, (4, x.shape[-1]), x.shape[-1] ** -0.5))

    def grow_matmul(self, x):
        return matrices.matmul(x, self.partner(x).move_axis(-1, -2)) / x.shape[-1] if x.rank > 2 else None

    def grow_activation(self, x):
        return self.pick(
            arithmetic.relu,
            arithmetic.sigmoid,
            arithmetic.tanh,
            arithmetic.gelu,
            lambda x: arithmetic.clip(x, -0.5, 1),
            lambda x: x * arithmetic.hard_sigmoid(x, 1 / 6, 0.5),
            lambda x: arithmetic.maximum(x, x * 0.25),
        )(x)

    def grow_constant_arithmetic(self, x):
        axis = self.axis(x)
        constant = self.constant(x, self.pick((), replace_at((1,) * x.rank, axis, x.shape[axis])))
        return self.pick(x + constant, x * constant, x - constant, constant - x)

    def grow_binary(self, x):
        other = self.pick(self.partner(x), reduction.mean(x, [self.axis(x)]))
        return self.pick(x + other, x - other, x * arithmetic.tanh(other), arithmetic.maximum(x, other))

    def grow_selection(self, x):
        threshold = self.pick(-100, 100) * np.sign(self.random.standard_normal(x.shape[-1:]))
        condition = logic.compare(x, ComparisonOperation.Greater, threshold)
        return logic.select(self.pick(condition, shaping.flip(condition, [0])), x, self.partner(x))

    def grow_transpose(self, x):
        return x.transpose(
            self.pick(self.random.permutation(x.rank), (0, *range(2, x.rank), 1)[: x.rank] if x.rank > 1 else [0])
        )

    def grow_reshape(self, x):
        axis = self.axis(x)
        split = replace_at(x.shape, axis, 2, -1) if x.shape[axis] % 2 == 0 and x.rank < 6 else x.shape
        return x.reshape(self.pick(split, split, (*x.shape[:axis], -1)))

    def grow_slice(self, x):
        key = self.pick(slice(None, None, 2), slice(None, None, -1), slice(-2, None), slice(3))
        return shaping.along(x, self.axis(x), key)

    def grow_pad(self, x):
        pads = [
            (self.pick(0, 1), self.pick(0, 1)) if axis > 1 or self.pick(0, 0, 1) else (0, 0) for axis in range(x.rank)
        ]
        return shaping.pad(x, pads, self.pick(0, 0, 0.5), self.pick("constant", "constant", "reflect", "edge"))

    def grow_concat(self, x):
        return shaping.concat([self.pick(x, arithmetic.tanh(x)), arithmetic.sigmoid(self.partner(x))], self.axis(x))

    def grow_reduction(self, x):
        operation = self.pick(ReduceOperation.Mean, ReduceOperation.Max, ReduceOperation.Min)
        return reduction.reduce(x, operation, {self.axis(x), self.axis(x)}, self.pick(True, x.rank < 3))

    def grow_softmax(self, x):
        return reduction.softmax(x, self.axis(x))

    def grow_gather(self, x):
        axis = self.axis(x)
        return indexing.gather(x, x.builder.constant(self.random.integers(-1, x.shape[axis], 3)), axis)

    def grow_tile(self, x):
        return shaping.tile(x, replace_at((1,) * x.rank, self.axis(x), 2))

    def grow(self, steps, *inputs):
        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        growers += [self.grow_convolution] * 3 + [self.grow_activation, self.grow_transpose]
        self.tensors = [self.through_int8(x, 0.03, 0) if self.quantized else x for x in inputs]
        while len(self.tensors) < len(inputs) + steps:
            result = self.pick(*growers)(self.pick(*self.tensors[-3:], self.tensors[-1], self.pick(*self.tensors)))
            if result is not None and result.rank and result.size <= MAX_ELEMENTS:
                scale, offset = self.pick(0.0313, 0.0471), self.pick(0, -20, 9)
                self.tensors.append(self.through_int8(result, scale, offset) if self.quantized else result)
        unread = [x for x in self.tensors[len(inputs) :] if not x.slot.connection_count]
        return [
            x if x.rank <= 5 else x.reshape([-1]) for x in (*unread, self.pick(*self.tensors), inputs[0] + inputs[1])
        ]


def random_network(seed, steps=12, quantized=False):
    growth = Growth(seed, quantized)
    shape = growth.pick((1, 4, 6, 6), (2, 3, 5, 4), (4, 4, 4, 4), (2, 6, 8))
    return build(lambda *inputs: growth.grow(steps, *inputs), shape, shape)
