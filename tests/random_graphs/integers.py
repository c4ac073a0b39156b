"""Graphs of integers from all over their range. Every result must be exact."""

import math

import numpy as np
import onnx
from onnx import helper

from armconv.frontend.samples.patterns import Pattern, draw_pattern
from tests.random_graphs import families
from tests.random_graphs.builder import MAX_BOUND_RANK, MAX_ELEMENTS, MAX_NODES, Builder, require
from tests.random_graphs.steps_and_poles import COMPARISONS, one_of_its_values

# Arm NN binds every integer as int32, so no result may be larger.
LARGEST = 2**31 - 1
RANGES = [(0, 255), (-1000, 1000), (-(2**24), 2**24), (0, 2**30), (1_700_000_000, 1_800_000_000), (-LARGEST, LARGEST)]
NUMBERS = [1, 2, 3, 7, 10, 60, 256, 1000, 86_400, 2**24 + 1, 1_700_000_001]


class IntegerBuilder(Builder):
    """All inputs and constants have one integer type."""

    def __init__(self, seed, rounding, families):
        super().__init__(seed, False, rounding, families)
        self.dtype = self.pick([np.int32, np.int64])
        self.range = self.pick(RANGES)

    def is_operand(self, tensor):
        return tensor.value.dtype == self.dtype

    def keep(self, tensor):
        require(len(self.pool) <= MAX_NODES)
        require(tensor.peak <= LARGEST)
        self.pool.append(tensor)
        return tensor

    def rounded(self, node, operands, index, runs):
        """The only floats are integers that were cast, which rounds in one defined way."""
        return runs

    def input(self, shape, low=None):
        require(0 < len(shape) <= MAX_BOUND_RANK)
        require(math.prod(shape) <= MAX_ELEMENTS)
        return self.feed(self._draw(shape))

    def weights(self, shape, low=None):
        return self.constant(self._draw(shape))

    def number(self, value):
        return self.constant(value, self.dtype)

    def _draw(self, shape):
        pattern = self.pick([*Pattern, Pattern.SPREAD, Pattern.SPREAD, Pattern.OFFSET])
        noise = self.numbers.integers(0, 10, shape or [1])
        return draw_pattern(pattern, noise, self.range, self.numbers).astype(self.dtype).reshape(shape)


def _operand(builder, x):
    if builder.chance(0.5):
        return builder.broadcast_partner(x)
    return builder.number(builder.pick(NUMBERS) * builder.pick([1, 1, -1]))


def arithmetic(builder, x):
    op = builder.pick(["Add", "Sub", "Sub", "Mul", "Max", "Min"])
    a, b = builder.shuffled([x, _operand(builder, x)])
    if unbounded := {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}.get(op):
        require(np.abs(unbounded(a.value.astype(float), b.value)).max() <= LARGEST)
    return builder.node(op, a, b)


def division(builder, x):
    divisor = _operand(builder, x)
    require(divisor.value.all())
    if builder.chance(0.5):
        return builder.node("Div", x, divisor)
    return builder.node("Mod", x, divisor, fmod=builder.between(0, 1))


def unary(builder, x):
    op = builder.pick(["Neg", "Abs", "Sign", "Clip"])
    bounds = sorted(one_of_its_values(builder, x) for _ in range(2)) if op == "Clip" else []
    return builder.node(op, x, *map(builder.number, bounds))


def comparison(builder, x):
    other = builder.broadcast_partner(x) if builder.chance(0.4) else builder.number(one_of_its_values(builder, x))
    mask = builder.node(builder.pick(COMPARISONS), *builder.shuffled([x, other]))
    if builder.chance(0.3):
        return mask
    if builder.chance(0.3):
        return builder.node("Cast", mask, to=helper.np_dtype_to_tensor_dtype(x.value.dtype))
    return builder.node("Where", mask, *builder.shuffled([x, _operand(builder, x)]))


def reduce(builder, x):
    op = builder.pick(["ReduceMax", "ReduceMin", "ReduceSum", "CumSum"])
    require("Sum" not in op or np.abs(x.value.astype(float)).sum() <= LARGEST)
    if op == "CumSum":
        return builder.node(op, x, builder.constant(builder.axis(x.rank)))
    return builder.node(op, x, builder.constant(builder.axes(x.rank)), keepdims=builder.between(0, 1))


def order(builder, x):
    axis = builder.axis(x.rank)
    if builder.chance(0.6):
        return builder.node(builder.pick(["ArgMax", "ArgMin"]), x, axis=axis, keepdims=builder.between(0, 1))
    count = builder.constant([builder.between(1, min(x.shape[axis], 3))])
    return builder.node_with_outputs(2, "TopK", x, count, axis=axis, largest=builder.between(0, 1))


def pad(builder, x):
    pads = builder.constant([builder.between(0, 1) for _ in range(2 * x.rank)])
    fill = builder.number(builder.pick([0, -1, *NUMBERS]))
    return builder.node("Pad", x, pads, fill, mode=builder.pick(["constant", "constant", "edge"]))


def look_up(builder, x):
    """The tensor modulo the length of a table, as an index into it."""
    length = builder.pick(builder.sizes)
    return builder.node("Gather", builder.weights([length]), builder.node("Mod", x, builder.number(length)))


def to_float(builder, x):
    return builder.node("Cast", x, to=onnx.TensorProto.FLOAT)


INTEGER_FAMILIES = [
    arithmetic, arithmetic, arithmetic, division, unary, comparison, comparison, reduce, order, pad, look_up, to_float,
    families.gather, families.concat, families.split_or_slice, families.transpose, families.reshape,
]  # fmt: skip
