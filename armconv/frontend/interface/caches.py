"""Gives a decoder whose cache grows one of a fixed size.

The cache becomes a padded tensor, whose count is the position. So the model's own mask and positions come out right,
however it computes them. Steps may have fewer tokens than there is room for: attention is causal, so those after
them change nothing, and the next step writes over their keys and values.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from armconv.base.errors import UsageError, require
from armconv.base.frozen import frozen
from armconv.frontend.interface.decoders import (
    COUNT_INPUT,
    POSITION_INPUT,
    POSITION_OUTPUT,
    Cache,
    declared_shape,
    find_decoder,
)
from armconv.ir.graph import DataType, Network, TensorInfo
from armconv.ir.graph.record import InputRange, RangeOrigin, State
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Builder, Tensor, shaping
from armconv.ir.lowering.index_ranges import index_range
from armconv.ir.lowering.padded import Size, data_of, sizes_of
from armconv.ir.lowering.padded import shaping as padded_shaping
from armconv.ir.lowering.padded.tensor import filled, variable_axes, with_sizes
from armconv.ir.lowering.value_ranges import assume_ranges
from armconv.parsers.custom_operators import CustomOperator
from armconv.parsers.source import Declared, Dimension, Node, ParseOptions, SourceModel

_COUNTER = Declared([1], TensorInfo((), DataType.Signed32))
# Sets the tensors that the file binds apart from the source's.
_FIXED = "/fixed"


@frozen
class _Step:
    """The record of a node that is not the source's: a function of the builder and of its inputs."""

    lower: Callable[..., Tensor]


class FixedCacheModel:
    """A source model between nodes that make its inputs of the file's, and the file's outputs of its own."""

    def __init__(self, model: SourceModel, options: ParseOptions) -> None:
        assert options.cache_length is not None
        self.source = model
        self.length = options.cache_length
        self.decoder = decoder = find_decoder(model, options.given(ParseOptions).get("step_tokens"))
        # A step starts within the length, and always writes all of its tokens.
        self.room = self.length - 1 + decoder.step
        made = {decoder.mask, decoder.switch, *decoder.positions, *decoder.caches}
        counters = [COUNT_INPUT, POSITION_INPUT] if decoder.step > 1 else [POSITION_INPUT]
        presents = [cache.output for cache in decoder.caches.values()]
        for name in (*counters, POSITION_OUTPUT):
            require(name not in (*model.inputs, *model.outputs), f"--cache-length adds {name!r}, which the model has")
        # From the tensors that the file binds to the names that it binds them under.
        self._bindings = {fixed(name): name for name in (*counters, *decoder.caches, POSITION_OUTPUT, *presents)}
        self.inputs = [name for name in model.inputs if name not in made]
        self.inputs += map(fixed, (*counters, *decoder.caches))
        self.outputs = [name for name in model.outputs if name not in presents and name not in decoder.echoes]
        self.outputs += map(fixed, (POSITION_OUTPUT, *presents))
        self.nodes = [*self._nodes_before(), *model.nodes, *self._nodes_after(counters)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def _nodes_before(self) -> Iterator[Node]:
        decoder = self.decoder
        position = fixed(POSITION_INPUT)
        for name, cache in decoder.caches.items():
            yield _node(name, [fixed(name), position], functools.partial(self._past, cache))
        for name in decoder.positions:
            yield _node(name, [position], functools.partial(self._positions, self.shape_of_positions(name)))
        if decoder.mask:
            yield _node(decoder.mask, [position], self._mask)
        if decoder.switch:
            yield _node(decoder.switch, [], lambda builder: builder.constant(np.array([True])))

    def _nodes_after(self, counters: Sequence[str]) -> Iterator[Node]:
        yield _node(fixed(POSITION_OUTPUT), list(map(fixed, counters)), _next_position)
        for cache in self.decoder.caches.values():
            yield _node(fixed(cache.output), [cache.output], functools.partial(self._present, cache))

    def shape_of_positions(self, name: str) -> list[int]:
        """The shape of an input that holds the positions of a step's tokens."""
        leading = declared_shape(self.source, name)[:-1]
        return [*(size if isinstance(size, int) else 1 for size in leading), self.decoder.step]

    def _filled_length(self, position: Tensor) -> Size:
        return position.builder.once("cached tokens", lambda: Size.held_by(position, 0, self.length - 1))

    def _past(self, cache: Cache, builder: Builder, stored: Tensor, position: Tensor) -> Tensor:
        if cache.is_written_in_place:
            return stored
        return with_sizes(stored, replace_at(sizes_of(stored), cache.axis, self._filled_length(position)), like=stored)

    def _positions(self, shape: Sequence[int], builder: Builder, position: Tensor) -> Tensor:
        return shaping.broadcast_to(position + np.arange(self.decoder.step), shape)

    def _mask(self, builder: Builder, position: Tensor) -> Tensor:
        assert self.decoder.mask is not None
        declared = self.source.declared(self.decoder.mask)
        require(len(declared_shape(self.source, self.decoder.mask)) == 2, "it is not [batch, tokens]")
        one = builder.constant(np.ones((), declared.encoding.dtype.numpy if declared else np.int32))
        return padded_shaping.broadcast_to(one, [Size(1), self._filled_length(position) + self.decoder.step])

    def _present(self, cache: Cache, builder: Builder, present: Tensor) -> Tensor:
        has_grown = data_of(present).shape[cache.axis] == self.room
        require(
            has_grown and variable_axes(present) == ([] if cache.is_written_in_place else [cache.axis]),
            f"{cache.output!r} is not its cache and the step's tokens, as when a window drops the oldest",
        )
        return filled(present, 0)

    def declared(self, name: str) -> Declared | None:
        own = self._bindings.get(name, name)
        if name in self._bindings and own in (POSITION_INPUT, COUNT_INPUT, POSITION_OUTPUT):
            return _COUNTER
        declared = self.source.declared(own)
        if declared and name in self._bindings and own in self.decoder.caches:
            cache = self.decoder.caches[own]
            if cache.features and declared.shape and not isinstance(declared.shape[-1], int):
                declared = _with_size(declared, -1, cache.features)
            return _with_size(declared, cache.axis, self.room)
        if declared and name == self.decoder.tokens and len(declared.shape or ()) > 1:
            return _with_size(declared, 1, self.decoder.step)
        return declared

    def resolve(self, name: str) -> str:
        if name in self._bindings:
            return name
        return fixed(name) if fixed(name) in self._bindings else self.source.resolve(name)

    def resolve_output(self, name: str) -> str:
        return self.resolve(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        return self._bindings.get(name) or self.source.binding_name(name, is_input)

    def adapt_output(self, name: str, result: Tensor) -> Tensor:
        return self.source.adapt_output(self._bindings.get(name, name), result)

    def states(self) -> Mapping[str, State]:
        caches = {name: State(cache.output) for name, cache in self.decoder.caches.items()}
        return {POSITION_INPUT: State(POSITION_OUTPUT), **caches}

    def custom_operator(self, node: Node) -> CustomOperator | None:
        return None if isinstance(node.record, _Step) else self.source.custom_operator(node)

    def unsupported_reason(self, node: Node) -> str | None:
        return None if isinstance(node.record, _Step) else self.source.unsupported_reason(node)

    def inner_reasons(self, node: Node, builder: Builder) -> Iterator[str]:
        return iter(()) if isinstance(node.record, _Step) else self.source.inner_reasons(node, builder)

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        if isinstance(node.record, _Step):
            return [node.record.lower(builder, *inputs)]
        return self.source.lower(node, inputs, builder)

    def record_ranges(self, network: Network) -> None:
        """Record how far the counters may go, which makes a step beyond the cache an error in a session."""
        ranges = {
            POSITION_INPUT: InputRange(0, self.length - 1, RangeOrigin.CACHE),
            COUNT_INPUT: InputRange(1, self.decoder.step, RangeOrigin.CACHE),
        }
        inputs = {layer.name: layer for layer in network.inputs}
        in_tables = index_range(inputs[POSITION_INPUT].output) if POSITION_INPUT in inputs else None
        if in_tables and in_tables.high < self.length - 1:
            raise too_long(in_tables.high + 1)
        assume_ranges(network, {name: each for name, each in ranges.items() if name in inputs})


def too_long(most: int) -> UsageError:
    """The error for a cache that outlasts the model's table of positions."""
    return UsageError(f"the model has positions for a --cache-length of {most} at most")


def fixed(name: str) -> str:
    """The tensor that the file binds under the name of a cache or of a counter."""
    return name + _FIXED


def _node(output: str, inputs: Sequence[str], lower: Callable[..., Tensor]) -> Node:
    return Node("Cache", output, inputs, [output], _Step(lower))


def _next_position(builder: Builder, *counters: Tensor) -> Tensor:
    *count, position = counters
    return position + (count[0] if count else 1)


def _with_size(declared: Declared, axis: int, size: int) -> Declared:
    """The shape for one sequence, with this size along an axis. A packed cache has its batch on the second axis."""
    shape: list[Dimension] = list(declared.shape or ())
    shape[axis] = size
    batch_axis = 1 if shape[0] == 2 and len(shape) == 5 else 0
    shape[batch_axis] = shape[batch_axis] if isinstance(shape[batch_axis], int) else 1
    return dataclasses.replace(declared, shape=shape)
