"""A Builder for graphs on structured inputs, which knows where a result is exact and so may lie right on a step."""

import math

import numpy as np

from armconv.frontend.samples.patterns import Pattern, draw_pattern
from tests.random_graphs.builder import (
    MAX_BOUND_RANK,
    MAX_ELEMENTS,
    MAX_NODES,
    MAX_NOISE_IN_ROUNDINGS,
    MOVERS,
    Builder,
    require,
    run_node,
)
from tests.random_graphs.tensors import FIXED_SIGNS, RANDOM_RUNS, Tensor

MAX_PEAK = 1e10
# Sums and products of multiples of this step up to this size are exact in float32, in any order, if they are such too.
EXACT_STEP = 2**-8
EXACT_LIMIT = 2**12
EPOCH = 1.7e9
TRAINED_MAGNITUDES = 8

STEPS = {"Floor", "Ceil", "Round", "Sign", "Cast"}
UNROUNDED = {*MOVERS, *STEPS, "Relu", "Abs", "Neg", "Max", "Min", "Clip", "Where", "ReduceMax", "ReduceMin"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
# These keep the digits of each element, however small it is.
RELATIVE = {*ARITHMETIC, "Exp", "Softplus", "Sqrt", "Reciprocal", "LeakyRelu", "PRelu", "Pow"}
# The error of these grows with the magnitudes of their terms.
SUMS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "AveragePool", "GlobalAveragePool", "ReduceSum", "ReduceMean"}


def is_round(values):
    steps = values.astype(float) / EXACT_STEP
    return (steps == np.rint(steps)) & (np.abs(values) <= EXACT_LIMIT)


def looks_trained(tensor):
    values = tensor.value
    return values.min() < 0 < values.max() and len(np.unique(np.abs(values))) > TRAINED_MAGNITUDES


class StructuredBuilder(Builder):
    """Inputs have a pattern of armconv.frontend.samples, and most weights are handmade.

    A node perturbs only what a right implementation may round. So a mask that is summed and divided has no noise, and
    a comparison of it has no tolerance.
    """

    def __init__(self, seed, rounding, families):
        super().__init__(seed, False, rounding, families)
        self.pattern = self.pick([*Pattern, Pattern.ZEROS, Pattern.MASK, Pattern.MASK, Pattern.WHOLE])
        self.handmade_chance = self.pick([1, 1, 0.7, 0])
        # By tensor, the largest term of the exact sums since the last step. Away from steps, those may be rounded.
        self.terms = {}

    def keep(self, tensor):
        require(len(self.pool) <= MAX_NODES)
        if tensor.is_float and not tensor.grid:
            require(tensor.peak < MAX_PEAK)
            require(tensor.noise <= MAX_NOISE_IN_ROUNDINGS * self.rounding * tensor.peak)
        self.pool.append(tensor)
        return tensor

    def tolerance(self, tensor):
        return super().tolerance(tensor) + self.rounding * self.terms.get(tensor.name, 0)

    def input(self, shape, low=-2):
        require(0 < len(shape) <= MAX_BOUND_RANK)
        require(math.prod(shape) <= MAX_ELEMENTS)
        noise = self.numbers.uniform(low, 2, shape).astype(np.float32)
        pattern = self.pattern if self.chance(0.8) else self.pick(list(Pattern))
        limits = (low if low > 0 else -MAX_PEAK, MAX_PEAK)
        return self.feed(draw_pattern(pattern, noise, limits, self.numbers, self.pick([[], [], [EPOCH]])))

    def weights(self, shape, gain=2, axis=None, low=-1):
        if low > 0 or not self.chance(self.handmade_chance):
            return super().weights(shape, gain, axis, low)
        ones = np.ones(shape)
        taps = math.prod(shape[1:]) if len(shape) > 2 else math.prod(shape[:1])
        slope = np.arange(shape[-1]) - shape[-1] // 2 if shape else 1
        ridge = np.array([[math.comb(shape[-2] - 1, row) % 64] for row in range(shape[-2])]) if len(shape) > 1 else 1
        box, mean, sobel, blur = ones, ones / taps, ones * slope * ridge, ones * ridge / 16
        small_numbers = self.numbers.integers(-2, 3, shape)
        return self.constant(self.pick([box, box, mean, mean, sobel, blur, small_numbers]), np.float32)

    def bias(self, size, x, weights):
        return super().bias(size, x, weights) if self.chance(0.3) else None

    def rounded(self, node, operands, index, runs):
        op = node.op_type
        name = node.output[index]
        floats = [tensor for tensor in operands if tensor.is_float]
        self.terms[name] = 0 if op in STEPS else max((self.terms.get(x.name, 0) for x in floats), default=0)
        if op in UNROUNDED:
            return runs
        magnitude = np.abs(runs[0])
        if op in SUMS:
            magnitudes = [Tensor(x.name, [np.abs(x.value)]) if x.is_float else x for x in operands]
            (magnitude,) = run_node(node, magnitudes)[name]
            if any(looks_trained(x) for x in floats if x in self.constants):
                # Winograd's method spreads the error over neighbouring results.
                magnitude = magnitude.max()
        elif op not in RELATIVE:
            # Any other may round on its way, and is only as fine as the peak, or as 1 for a function such as Tanh.
            shaken = [self._shaken(x) if x.is_float else x for x in operands]
            return self._perturb(run_node(node, shaken)[name], self.rounding * max(magnitude.max(), 1))
        if op in SUMS | ARITHMETIC and all(x.noise == 0 and is_round(x.value).all() for x in floats):
            is_exact = is_round(runs[0]) & (magnitude <= EXACT_LIMIT)
            self.terms[name] = max(self.terms[name], float(np.max(magnitude * is_exact)))
            magnitude = np.where(is_exact, 0, magnitude)
        # A backend may flush what is below float32's normal numbers.
        underflow = np.finfo(np.float32).tiny * ((magnitude > 0) | (op in ("Exp", "Softplus")))
        return self._perturb(runs, self.rounding * magnitude + underflow)

    def _shaken(self, tensor):
        return Tensor(tensor.name, self._perturb(tensor.runs, self.rounding / 10 * np.abs(tensor.value)))

    def _perturb(self, runs, size):
        """By uneven amounts, so that two equal tensors do not move alike."""
        shape = runs[0].shape
        signs = [*FIXED_SIGNS, *self.numbers.choice([-1, 1], [RANDOM_RUNS, *shape])]
        moves = [sign * size * self.numbers.uniform(0.5, 1, shape) for sign in signs]
        return [np.asarray(run + move, np.float32) for run, move in zip(runs, moves, strict=True)]
