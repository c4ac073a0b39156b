"""A finished graph with the value and tolerance of every tensor, and the graph that a seed gives."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.random_graphs.builder import MAX_BOUND_RANK, MAX_ELEMENTS, MAX_NODES, Builder
from tests.random_graphs.families import FAMILIES
from tests.random_graphs.integers import INTEGER_FAMILIES, IntegerBuilder
from tests.random_graphs.reference import make_model, value_info
from tests.random_graphs.steps_and_poles import ENDINGS, STRUCTURED_FAMILIES
from tests.random_graphs.structured_builder import StructuredBuilder

# Attempts to add a node: first from the graph's own few families and then, as those may never fit, from all.
OWN_ATTEMPTS = 100
FURTHER_ATTEMPTS = 300
ENDING_ATTEMPTS = 8
MAX_PRINTED_ELEMENTS = 12
CACHED_GRAPHS = 5000  # enough for the tests, and a bound on the memory of a longer sweep


@dataclass(frozen=True)
class Recipe:
    """How a kind of graph is grown."""

    builder: object
    families: list
    node_counts: tuple = (3, MAX_NODES)
    endings: tuple = ()
    # That the first input is a picture.
    picture_chance: float = 0


KINDS = {
    "float": Recipe(functools.partial(Builder, qdq=False), FAMILIES),
    "qdq": Recipe(functools.partial(Builder, qdq=True), FAMILIES),
    # Short, since few results stay exact for long.
    "structured": Recipe(StructuredBuilder, STRUCTURED_FAMILIES, (1, 4), tuple(ENDINGS), picture_chance=0.6),
    "integer": Recipe(IntegerBuilder, INTEGER_FAMILIES, (1, 8)),
}


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in topological order, and the names of the inputs, constants and outputs.

    `values` has the exact value of every tensor, and `tolerances` covers every output of a node. So any part of the
    graph can be run and judged on its own.
    """

    name: str
    nodes: list[onnx.NodeProto]
    inputs: list[str]
    constants: list[str]
    outputs: list[str]
    values: dict[str, np.ndarray]
    tolerances: dict[str, float]

    @property
    def feeds(self):
        return {name: self.values[name] for name in self.inputs}

    def to_onnx(self):
        inputs = [value_info(name, self.values[name]) for name in self.inputs]
        outputs = [value_info(name, self.values[name]) for name in self.outputs]
        initializers = [numpy_helper.from_array(self.values[name], name) for name in self.constants]
        return make_model(self.nodes, self.name, inputs, outputs, initializers)

    def save(self, folder):
        """Write the model as NAME.onnx, and its inputs as NAME.npz."""
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.to_onnx(), folder / f"{self.name}.onnx")
        np.savez(folder / f"{self.name}.npz", **self.feeds)

    def __str__(self):
        """One line for each input and node, with small constants written in place."""
        lines = [f"input {name}: {self._type(name)}" for name in self.inputs]
        for node in self.nodes:
            results = [f"{name}: {self._type(name)}" for name in node.output]
            arguments = [*map(self._operand, node.input), *map(_attribute_text, node.attribute)]
            lines.append(f"{', '.join(results)} = {node.op_type}({', '.join(arguments)})")
        lines.append(f"output {', '.join(self.outputs)}")
        return "\n".join(lines)

    def _type(self, name):
        return f"{self.values[name].dtype}{list(self.values[name].shape)}"

    def _operand(self, name):
        if name not in self.constants:
            return name or "None"
        value = self.values[name]
        if value.ndim > 1 or value.size > MAX_PRINTED_ELEMENTS:
            return f"{name}: {self._type(name)}"
        return np.array2string(value, max_line_width=math.inf, separator=", ")


def _attribute_text(attribute):
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        value = value.decode()
    elif isinstance(value, float):
        value = f"{value:g}"
    return f"{attribute.name}={value}"


@functools.lru_cache(maxsize=CACHED_GRAPHS)
def generate(seed, kind, rounding):
    """The graph of a seed, of one of the `KINDS`. See Builder for `rounding`; the graph depends on that too."""
    recipe = KINDS[kind]
    builder = recipe.builder(seed, rounding=rounding, families=recipe.families)
    is_picture = builder.chance(recipe.picture_chance) if recipe.picture_chance else False
    builder.pool.append(builder.input(_picture_shape(builder) if is_picture else _first_shape(builder)))
    wanted_nodes = builder.between(*recipe.node_counts)
    chain_chance = builder.pick([0.5, 0.8, 0.95])  # that a node reads the latest result
    inner_output_chance = builder.pick([0, 0, 0.1, 0.3])  # that a result which is read is an output too

    for attempt in range(OWN_ATTEMPTS + FURTHER_ATTEMPTS):
        if len(builder.pool) > wanted_nodes:
            break
        operands = list(filter(builder.is_operand, builder.pool))
        x = operands[-1] if builder.chance(chain_chance) else builder.pick(operands)
        builder.grow(builder.families if attempt < OWN_ATTEMPTS else recipe.families, x)
    if recipe.endings:
        _add_endings(builder, recipe.endings)

    read = {name for node in builder.nodes for name in node.input}
    outputs = []
    for tensor in builder.pool[1:]:
        if tensor.name not in read or builder.chance(inner_output_chance):
            outputs.append(_as_output(builder, tensor))
    outputs = builder.shuffled(outputs)

    constants = [tensor for tensor in builder.constants if tensor.name in read]
    results = [builder.results[name] for node in builder.nodes for name in node.output]
    return Graph(
        name=f"seed{seed}",
        nodes=builder.nodes,
        inputs=[tensor.name for tensor in builder.inputs],
        constants=[tensor.name for tensor in constants],
        outputs=[tensor.name for tensor in outputs],
        values={tensor.name: tensor.value for tensor in [*builder.inputs, *constants, *results]},
        tolerances={tensor.name: builder.tolerance(tensor) for tensor in results},
    )


def _add_endings(builder, endings):
    """Have one of these families read each result that nothing reads yet, if any fits."""
    read = {name for node in builder.nodes for name in node.input}
    for x in [tensor for tensor in builder.pool if builder.is_operand(tensor) and tensor.name not in read]:
        for _ in range(ENDING_ATTEMPTS):
            if builder.grow(endings, x):
                break


def _picture_shape(builder):
    """Large enough for regions that hold a whole window, and with channels for which backends take other methods."""
    channels = builder.pick([1, 1, 2, 3, 8, 16])
    side = min(builder.pick([8, 12, 16, 21]), math.isqrt(MAX_ELEMENTS // channels))
    return [1, channels, side, builder.pick([side, side - 1])]


def _first_shape(builder):
    """The shape of the first input, which leaves later tensors room to grow."""
    rank = builder.pick([1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 5])
    shape = [builder.pick(builder.sizes) for _ in range(rank)]
    while math.prod(shape) > MAX_ELEMENTS // 4:
        small = builder.pick([1, 2])
        shape[builder.axis(rank)] = small
    if builder.chance(0.4):
        shape[0] = 1
    return shape


def _as_output(builder, tensor):
    """The tensor, flattened if its rank is too high to bind. In a QDQ graph it may be the integers behind it."""
    if tensor.rank > MAX_BOUND_RANK:
        return builder.node("Flatten", tensor)
    if builder.chance(0.4):
        return builder.stored.get(tensor, tensor)
    return tensor
