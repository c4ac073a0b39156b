"""Grows a random ONNX graph that is well conditioned, and knows the tolerance of each of its tensors.

Each node is run as it is added: on exact values, and on copies that every node perturbs by a rounding error. A node
that amplifies the perturbation, or comes near a tie, is dropped, and what reaches a tensor sets its tolerance.

A seed's graph depends on the order of all random draws, here and in the families. Any change to it renumbers the seeds.
"""

import math
import random

import numpy as np
import onnx
from onnx import helper

from tests.random_graphs.reference import make_model, open_session, value_info
from tests.random_graphs.tensors import RUNS, Grid, Tensor, perturb

MAX_NODES = 25  # QDQ pairs are not counted
MAX_ELEMENTS = 3000
MAX_RANK = 6
MAX_BOUND_RANK = 5  # of a graph's inputs and outputs
MAX_BRANCH_DEPTH = 3  # of branches that are grown for an operand of another branch

# A float result is kept if its peak is in this range, and its noise below this share of the peak.
MIN_PEAK = 0.02
MAX_PEAK = 200
MAX_NOISE_SHARE = 0.06
MAX_NOISE_IN_ROUNDINGS = 30  # a tighter limit, for graphs that are not quantized

# A tolerance is a multiple of the noise, which a few runs underestimate, plus a multiple of one node's rounding error.
NOISE_MARGIN = 3
ROUNDING_MARGIN = 10
MAX_COUNTED_ROUNDING = 0.002

# A graph takes its dimensions from one of these, so that shapes often coincide.
SIZE_SETS = [[1, 2, 3, 4, 5, 6], [1, 1, 2, 4], [3], [2, 4, 6], [2, 4, 8], [1, 4, 4], [1, 2, 3, 7, 16, 19]]
TYPE_SETS = [["int8"], ["int8"], ["uint8"], ["uint8"], ["int8", "uint8"]]

# These only move elements, and so add no rounding error.
MOVERS = {"Transpose", "Reshape", "Flatten", "Slice", "Split", "Concat", "Pad", "Tile", "Gather", "MaxPool", "Identity"}
GRID_KEEPERS = {*MOVERS, "Resize", "AveragePool"}


class Unfit(Exception):
    """The node is invalid here, or badly conditioned."""


def require(condition):
    if not condition:
        raise Unfit


def broadcastable(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


class Builder:
    """A graph under construction, and the random numbers that shape it.

    `rounding` is the error that one node may add, as a share of its result's peak. With `qdq`, the weights are
    quantized and nearly every result passes through a QuantizeLinear and a DequantizeLinear.
    """

    def __init__(self, seed, qdq, rounding, families):
        self.qdq = qdq
        self.rounding = rounding
        self.random = random.Random(seed)  # draws the structure
        self.numbers = np.random.default_rng(seed)  # draws the values
        self.sizes = self.pick(SIZE_SETS)
        self.stored_types = self.pick(TYPE_SETS)
        # Most graphs draw on only a few families, so that every pair of neighbours is frequent.
        family_count = self.pick([2, 3, 4, 6, 9, len(families)])
        self.families = self.sample(families, family_count)

        self.nodes = []
        self.inputs = []
        self.constants = []
        self.pool = []  # the tensors that later nodes may read
        self.results = {}  # the outputs of all nodes, by name
        self.stored = {}  # the integers behind each dequantized tensor
        self._names_given = 0
        self._depth = 0

    # Random draws

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(choices)

    def between(self, low, high):
        """An integer, with both ends included."""
        return self.random.randint(low, high)

    def sample(self, choices, count):
        return self.random.sample(choices, count)

    def shuffled(self, items):
        return self.sample(items, len(items))

    def axis(self, rank):
        """One axis, counted from either end."""
        return self.random.randrange(-rank, rank)

    def axes(self, rank):
        """Some axes in any order, most often one or two."""
        most = min(rank, self.pick([1, 2, MAX_RANK]))
        return self.sample(range(rank), self.between(1, most))

    # Growth

    def grow(self, families, x, fits=lambda _: True):
        """Add an operator that reads `x` and return its result, or leave the graph as it was and return None."""
        node_count = len(self.nodes)
        input_count = len(self.inputs)
        pool_size = len(self.pool)
        self._depth += 1
        try:
            family = self.pick(families)
            made = family(self, x)
            results = made if isinstance(made, list) else [made]
            kept = [self.keep(result) for result in results]
            require(fits(kept[-1]))
            return kept[-1]
        except Unfit:
            del self.nodes[node_count:]
            del self.inputs[input_count:]
            del self.pool[pool_size:]
            return None
        finally:
            self._depth -= 1

    def is_operand(self, tensor):
        """Whether the families can read the tensor."""
        return tensor.is_float

    def keep(self, tensor):
        """Offer a well-conditioned result to later nodes. Returns what they will read, which may be its QDQ pair."""
        require(len(self.pool) <= MAX_NODES)
        if tensor.is_float:
            share = MAX_NOISE_SHARE if self.qdq else min(MAX_NOISE_IN_ROUNDINGS * self.rounding, MAX_NOISE_SHARE)
            require(MIN_PEAK < tensor.peak < MAX_PEAK)
            require(tensor.noise < share * tensor.peak)
            if self.qdq and self.chance(0.92):
                tensor = self.qdq_pair(tensor)
        self.pool.append(tensor)
        return tensor

    def tolerance(self, tensor):
        """How far from the exact value any element of a correct result may be."""
        if tensor.is_float:
            rounding = ROUNDING_MARGIN * min(self.rounding, MAX_COUNTED_ROUNDING) * tensor.peak
            one_step = 1.01 * float(tensor.grid.scale.max()) if tensor.grid else 0
            return NOISE_MARGIN * tensor.noise + rounding + one_step
        if tensor.value.dtype in (np.int8, np.uint8):
            return NOISE_MARGIN * tensor.noise + 1
        return 0

    # Nodes

    def node(self, op, *inputs, **attributes):
        (output,) = self.node_with_outputs(1, op, *inputs, **attributes)
        return output

    def node_with_outputs(self, count, op, *inputs, **attributes):
        """Add a node and run it. An input of None is an optional one that is left out."""
        input_names = [tensor.name if tensor else "" for tensor in inputs]
        output_names = [self._name(op) for _ in range(count)]
        node = helper.make_node(op, input_names, output_names, **attributes)
        self.nodes.append(node)

        grid = inputs[0].grid if op in GRID_KEEPERS else None
        operands = list(filter(None, inputs))
        for index, (name, runs) in enumerate(run_node(node, operands).items()):
            # Dequantizing is exact, and weights may be of any size.
            if op != "DequantizeLinear":
                exact = runs[0]
                require(0 < exact.size <= MAX_ELEMENTS)
                require(0 < exact.ndim <= MAX_RANK)
                require(np.isfinite(runs).all())
                if exact.dtype == np.float32:
                    runs = self.rounded(node, operands, index, runs)
            self.results[name] = Tensor(name, runs, grid)
        return [self.results[name] for name in output_names]

    def rounded(self, node, operands, index, runs):
        """The runs of one of the node's float outputs, with the error that the node may add."""
        if node.op_type in MOVERS:
            return runs
        return perturb(runs, self.rounding * np.abs(runs[0]).max(), np.finfo(np.float32), self.numbers)

    def _name(self, stem):
        self._names_given += 1
        return f"{stem.lower()}{self._names_given}"

    # Operands

    def constant(self, value, dtype=None):
        tensor = Tensor(self._name("k"), [np.asarray(value, dtype)] * RUNS)
        self.constants.append(tensor)
        return tensor

    def feed(self, value):
        """A graph input with this value."""
        tensor = Tensor(self._name("x"), [value] * RUNS)
        self.inputs.append(tensor)
        return tensor

    def input(self, shape, low=-2):
        """A float operand from a new graph input. A QDQ graph is fed either the integers or the floats."""
        require(0 < len(shape) <= MAX_BOUND_RANK)
        require(math.prod(shape) <= MAX_ELEMENTS)
        value = self.numbers.uniform(low, 2, shape).astype(np.float32)
        if not self.qdq:
            return self.feed(value)
        grid = self._grid_for(value)
        integers = grid.quantize(value)
        if self.chance(0.5):
            return self._dequantize(self.feed(integers), grid)
        floats = self.feed(grid.dequantize(integers))
        return self._dequantize(self._quantize(floats, grid), grid)

    def weights(self, shape, gain=2, axis=None, low=-1):
        """A constant operand between `low * gain` and `gain`. A QDQ graph may quantize it per channel along `axis`."""
        value = self.numbers.uniform(low * gain, gain, shape).astype(np.float32)
        if not self.qdq:
            shareable = [k for k in self.constants if k.is_float and k.shape == shape and k.value.min() > low * gain]
            if shareable and self.chance(0.3):
                return self.pick(shareable)
            return self.constant(value)
        if axis is None or self.chance(0.4):
            grid = self._grid_for(value)
            return self._dequantize(self.constant(grid.quantize(value)), grid)
        other_axes = tuple(i for i in range(len(shape)) if i != axis)
        scales = np.abs(value).max(other_axes, keepdims=True) / 127
        stored = self.constant(np.round(value / scales), np.int8)
        return self._dequantize(stored, Grid(scales.ravel(), np.zeros(scales.size, np.int8)), axis=axis)

    def bias(self, size, x, weights):
        """A bias for the product of `x` and `weights`, or None. If both are quantized it is most often int32."""
        if not (x.grid and weights.grid) or self.chance(0.3):
            return self.weights([size], gain=1) if self.chance(0.6) else None
        scale = x.grid.scale * weights.grid.scale
        stored = self.constant(self.numbers.uniform(-1, 1, size) / scale, np.int32)
        return self._dequantize(stored, Grid(scale, np.zeros(scale.shape, np.int32)), axis=0)

    def partner(self, x, shape, fits, low=-2):
        """An operand to go with `x`: weights or an input of `shape`, an earlier tensor that fits, or a new branch."""
        if self.chance(0.2):
            return self.weights(shape, low=low / 2)
        earlier = [t for t in self.pool if self.is_operand(t) and fits(t) and (t is not x or self.chance(0.3))]
        source = self.pick(earlier) if earlier and self.chance(0.5) else self.input(shape, low)
        attempts = self.pick([0, 6, 6]) if self._depth < MAX_BRANCH_DEPTH else 0
        for _ in range(attempts):
            if branch := self.grow(self.families, source, lambda tensor: self.is_operand(tensor) and fits(tensor)):
                return branch
        return source

    def broadcast_partner(self, x, low=-2):
        """An operand that broadcasts with `x`, in either direction."""
        varied = [self.pick([1, self.pick(self.sizes)] if size == 1 else [1, size, size]) for size in x.shape]
        shorter = varied[self.between(0, x.rank) :]
        shape = self.pick([x.shape, varied, varied, shorter, [2, *varied], [1] * x.rank])
        return self.partner(x, shape, lambda tensor: broadcastable(tensor.shape, x.shape), low)

    # Quantization

    def _grid_for(self, value):
        """A grid for these values. Now and then it is too wide, clips them, starts at zero or is symmetric."""
        dtype = self.pick(self.stored_types)
        stretch = self.pick([1, 1, 1, 1.5, 0.8])
        low = min(float(value.min()), 0) * stretch
        high = max(float(value.max()), 0.01) * stretch
        reach = max(high, -low)
        low, high = self.pick([(low, high)] * 10 + [(0, high), (-reach, reach)])
        scale = (high - low) / 255
        zero_point = np.iinfo(dtype).min + round(-low / scale)
        return Grid(np.array(scale, np.float32), np.array(zero_point, dtype))

    def _quantize(self, tensor, grid):
        return self.node("QuantizeLinear", tensor, self.constant(grid.scale), self.constant(grid.zero_point))

    def _dequantize(self, stored, grid, **attributes):
        scale = self.constant(grid.scale)
        zero_point = self.constant(grid.zero_point)
        result = self.node("DequantizeLinear", stored, scale, zero_point, **attributes)
        result.grid = grid
        self.stored[result] = stored
        return result

    def qdq_pair(self, tensor, fitted_to=None):
        """Quantize and dequantize. Unless the values were only moved from the same grid, they may round a step off."""
        grid = tensor.grid if tensor.grid and self.chance(0.75) else self._grid_for((fitted_to or tensor).value)
        stored = self._quantize(tensor, grid)
        if grid is not tensor.grid or not grid.holds(tensor.value):
            stored = Tensor(stored.name, perturb(stored.runs, 1, grid.limits, self.numbers))
            self.results[stored.name] = stored
        return self._dequantize(stored, grid)


def run_node(node, operands):
    """For each of the node's outputs, its value in each run. Raises Unfit if ONNX or its runtime refuses the node."""
    runs_by_name = {tensor.name: tensor.runs for tensor in operands}
    inputs = [value_info(name, runs[0]) for name, runs in runs_by_name.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = make_model([node], node.op_type, inputs, outputs)
    try:
        session = open_session(onnx.shape_inference.infer_shapes(model, strict_mode=True))
        feeds = [dict(zip(runs_by_name, run, strict=False)) for run in zip(*runs_by_name.values(), strict=False)]
        results = [session.run(None, each) for each in feeds]
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise Unfit from error
    return {name: [result[i] for result in results] for i, name in enumerate(node.output)}
