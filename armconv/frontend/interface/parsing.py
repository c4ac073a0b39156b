"""Parses a model with its fixed inputs as constants, and its random operators as inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from armconv.base.errors import UsageError, require
from armconv.frontend.interface.random_operators import RandomOp, find_random_operator, random_attributes
from armconv.frontend.interface.states import adopt_states
from armconv.frontend.interface.values import fixed_values
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network, TensorInfo
from armconv.ir.graph.record import Distribution, Draw, Record
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.padded import data_of
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.registry import Handler
from armconv.parsers.source import Node, ParseOptions, SourceModel
from armconv.parsers.survey import Survey
from armconv.parsers.walk import build_network, survey_network

if TYPE_CHECKING:
    from armconv.frontend.interface.caches import FixedCacheModel

# A file's record keeps a fixed value of up to this many elements, so that verify need not be given it again.
MAX_RECORDED_ELEMENTS = 1024


def parse_model(model: SourceModel, options: ParseOptions, source_format: str) -> Network:
    """Build the network, as `walk.build_network` does, and record how its inputs differ from the model's."""
    model = with_fixed_cache(model, options, source_format)
    network = _build(model, options, source_format)
    adopt_states(network, model.states())
    if options.cache_length is not None:
        cast("FixedCacheModel", model).record_ranges(network)
    return network


def with_fixed_cache(model: SourceModel, options: ParseOptions, source_format: str) -> SourceModel:
    """The model as --cache-length makes it, or the model itself without that option."""
    if options.cache_length is None:
        return model
    if source_format != "onnx":
        raise UsageError(f"--cache-length is for ONNX models, and this is {source_format}, whose cache cannot grow")
    from armconv.frontend.interface.caches import FixedCacheModel

    return cast(SourceModel, FixedCacheModel(model, options))


def _build(model: SourceModel, options: ParseOptions, source_format: str) -> Network:
    fixed = fixed_values(model, options)
    if not fixed and not any(find_random_operator(source_format, node) for node in model.nodes):
        return build_network(model, options)
    view = _ModelView(model, source_format, fixed)
    network = build_network(cast(SourceModel, view), _without_fixed_inputs(options, model, fixed))
    draws = {}
    for placeholder, draw in view.draws.items():
        if placeholder in network:
            name = draw.tensor if placeholder in view.direct_draws else f"{draw.tensor}/uniform"
            require(all(layer.name != name for layer in network.inputs), f"two inputs would be named {name!r}")
            tensor = network.add_input(name, placeholder.output.info)
            tensor.owner.source = placeholder.source
            network.replace_all_uses({placeholder.output: tensor})
            network.note(_describe(tensor.owner, draw))
            draws[name] = draw
    values = {
        name: array.tolist() if array.size <= MAX_RECORDED_ELEMENTS else None for name, (array, _) in fixed.items()
    }
    network.record = Record(draws=draws, values=values)
    return network


def survey_model(model: SourceModel, options: ParseOptions, source_format: str) -> Survey:
    """Describe the nodes and tensors of a model that `parse_model` takes."""
    model = with_fixed_cache(model, options, source_format)
    fixed = fixed_values(model, options)
    view = _ModelView(model, source_format, fixed)
    return survey_network(cast(SourceModel, view), _without_fixed_inputs(options, model, fixed))


class _ModelView:
    """A source model without its fixed inputs, and with random operators. All else is the model's own."""

    def __init__(self, model: SourceModel, source_format: str, fixed: Mapping[str, tuple[Array, TensorInfo]]) -> None:
        self._model = model
        self._format = source_format
        self._fixed = fixed
        self.inputs = [name for name in model.inputs if name not in fixed]
        # The walk numbers the model's inputs, so until it is done a StandIn layer takes the place of each new one.
        self.draws: dict[Layer, Draw] = {}
        # Those that are their operator's output.
        self.direct_draws: set[Layer] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        if name not in self._fixed:
            return self._model.constant(name, builder)
        return self._model.adapt_input(name, builder.constant(*self._fixed[name]))

    def unsupported_reason(self, node: Node) -> str | None:
        if handler := self._random_operator(node):
            return handler.attribute_problem(random_attributes(self._format, node))
        return self._model.unsupported_reason(node)

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        handler = self._random_operator(node)
        if handler is None:
            return self._model.lower(node, inputs, builder)
        declared = self._model.declared(node.outputs[0])
        draw = functools.partial(self._draw, builder, node.outputs[0])
        op = RandomOp(builder, node.operator, declared.encoding.dtype if declared else None, draw)
        (result,) = handler(op, inputs, random_attributes(self._format, node))
        if data_of(result).layer in self.draws:
            self.direct_draws.add(data_of(result).layer)
        return [result]

    def _random_operator(self, node: Node) -> Handler[None] | None:
        """The handler of a random operator. None for any other node, and for one that a plugin defines."""
        handler = find_random_operator(self._format, node)
        return None if handler is None or self._model.custom_operator(node) else handler

    def _draw(
        self,
        builder: Builder,
        tensor: str,
        info: TensorInfo,
        distribution: Distribution,
        parameters: tuple[float, float],
    ) -> Tensor:
        info.check()
        check_size(info.shape)
        require(info.size, f"its result has the shape {list(info.shape)}, and Arm NN has no empty tensors")
        (placeholder,) = builder.place(layers.StandIn(0, (info,)))
        placeholder.slot.info = info
        self.draws[placeholder.layer] = Draw(distribution, parameters, tensor)
        return placeholder


def _without_fixed_inputs(options: ParseOptions, model: SourceModel, fixed: Mapping[str, object]) -> ParseOptions:
    """The options without the shapes and the named dimensions that only fixed inputs have."""
    shapes = {name: shape for name, shape in options.input_shapes.items() if model.resolve(name) not in fixed}
    dims = dict(options.dims)
    if dims and fixed:
        in_use = _dimension_names(model, [name for name in model.inputs if name not in fixed])
        spent = _dimension_names(model, list(fixed)) - in_use
        dims = {name: size for name, size in dims.items() if name not in spent}
    return dataclasses.replace(options, input_shapes=shapes, dims=dims)


def _dimension_names(model: SourceModel, inputs: Sequence[str]) -> set[str]:
    declared = filter(None, map(model.declared, inputs))
    return {size for each in declared for size in each.shape or () if isinstance(size, str)}


def _describe(layer: Layer, draw: Draw) -> str:
    first, second = draw.parameters
    if draw.distribution is Distribution.UNIFORM:
        numbers = "integers" if layer.bound_info.dtype.is_integer else "numbers"
        what = f"uniform {numbers} from {first:.10g} up to, but not including, {second:.10g}"
    else:
        what = f"normal numbers of mean {first:g} and standard deviation {second:g}"
    if draw.distribution is Distribution.TRUNCATED_NORMAL:
        what += ", drawing again those beyond two deviations"
    assert layer.source is not None
    return (
        f"Arm NN has no random numbers, so {layer.source.type} {layer.source.name!r} reads the new input "
        f"{layer.name!r}. Feed it fresh {what}."
    )
