"""Writes a network as the bytes of a .armnn file."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import MALFORMED, ConversionError
from armconv.base.frozen import frozen
from armconv.base.targets import (
    DEFAULT_RELEASE,
    NEW_DEPTHWISE_LAYOUT_SINCE,
    OUTPUTS_BY_SLOT_SINCE,
    WEIGHTS_AS_INPUTS_SINCE,
)
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Layer, Network
from armconv.ir.graph.record import state_problem
from armconv.ir.graph.validation import outputs_follow_slots
from armconv.ir.layers.conversion import producing_slot
from armconv.serializer import descriptors, schema
from armconv.serializer.encoder import Encoder, FileTooLarge
from armconv.serializer.layer_table import WEIGHTS_MAY_BE_INPUTS, row_of
from armconv.serializer.record_trailer import record_trailer
from armconv.serializer.schema import Values
from armconv.serializer.streaming import StreamedFile
from armconv.serializer.tensors import describe_info, to_old_depthwise_layout, write_constant


@frozen
class Conventions:
    """How a file is written for its oldest release. The first two are declared in its feature versions."""

    new_depthwise_layout: bool
    weights_as_inputs: bool
    # See `_Writer._aliasing_outputs`.
    outputs_alias_producers: bool

    @staticmethod
    def choose(network: Network, release: str) -> Conventions:
        """The conventions that this release, and all later ones, read correctly."""
        # Declaring the old layout makes later releases permute Constant layers, so do it only where it is needed.
        has_depthwise = any(isinstance(layer.kind, layers.DepthwiseConvolution2d) for layer in network)
        outputs = network.outputs
        are_mistyped = release < OUTPUTS_BY_SLOT_SINCE and not outputs_follow_slots(outputs)
        have_single_output = all(len(output.producers[0].outputs) == 1 for output in outputs)
        return Conventions(
            new_depthwise_layout=release >= NEW_DEPTHWISE_LAYOUT_SINCE or not has_depthwise,
            weights_as_inputs=release >= WEIGHTS_AS_INPUTS_SINCE,
            outputs_alias_producers=are_mistyped and have_single_output,
        )

    def embeds(self, slot: InputSlot) -> bool:
        """Whether this input is stored inside its layer."""
        kind = slot.owner.kind
        if isinstance(kind, layers.Reinterpret):
            return False
        if self.weights_as_inputs and isinstance(kind, WEIGHTS_MAY_BE_INPUTS):
            return False
        embedded = row_of(slot.owner).embedded
        return bool(embedded) and kind.input_names[slot.index] in embedded

    def lists(self, layer: Layer) -> bool:
        """Whether the file lists the layer. A Reinterpret becomes a slot's override, and a constant may be embedded."""
        if layer.is_constant:
            return not all(map(self.embeds, layer.output.connections))
        return not isinstance(layer.kind, layers.Reinterpret)


def written_layers(network: Network, conventions: Conventions) -> list[Layer]:
    """The layers that the file lists, in its order."""
    order = network.topological_order()
    if conventions.outputs_alias_producers:
        others = [layer for layer in order if not isinstance(layer.kind, layers.Output)]
        order = network.outputs + others
    return list(filter(conventions.lists, order))


def serialize(network: Network, release: str = DEFAULT_RELEASE) -> memoryview:
    """The file for a valid network, in the conventions of this release."""
    return serialize_streamed(network, release).joined()


def serialize_streamed(network: Network, release: str = DEFAULT_RELEASE) -> StreamedFile:
    """The same bytes as `serialize` gives, but the weights are not copied until the file is iterated."""
    if problem := state_problem(network, network.record.states):
        raise ConversionError(f"the network's state cannot be fed back: {problem}")
    flat_buffer = _Writer(network, Conventions.choose(network, release)).write()
    return StreamedFile([*flat_buffer.sections, memoryview(record_trailer(network.record))])


class _Writer:
    def __init__(self, network: Network, conventions: Conventions) -> None:
        self._network = network
        self._conventions = conventions
        self._indexes = {layer: index for index, layer in enumerate(written_layers(network, conventions))}
        self._aliases = self._aliasing_outputs() if conventions.outputs_alias_producers else {}
        self._encoder = Encoder()

    def _aliasing_outputs(self) -> dict[Layer, int]:
        """The Output layers that take their producer's index, and how many output slots each is written with.

        Old loaders read the type of the k-th output from slot k of the first layer that has its producer's index. So
        the Outputs come first in the file, and each after the first has that index and repeats its type in k + 1
        slots. No loader looks at the index or the output slots of an Output for anything else.
        """
        outputs = self._network.outputs
        slot_counts = {output.producers[0]: position + 1 for position, output in enumerate(outputs)}
        return {output: slot_counts[output.producers[0]] for output in outputs[1:]}

    def write(self) -> StreamedFile:
        # The encoder fills the file from its end.
        tables = [self._write_layer(layer) for layer in reversed(self._indexes)]
        tables.reverse()
        graph = {
            "layers": tables,
            "input_ids": [layer.binding_id for layer in self._network.inputs],
            "output_ids": [layer.binding_id for layer in self._network.outputs],
            "features": {
                "binding_ids": 1,
                "new_depthwise_layout": int(self._conventions.new_depthwise_layout),
                "weights_as_inputs": int(self._conventions.weights_as_inputs),
            },
        }
        return self._encoder.finish(self._encoder.table(schema.GRAPH, graph))

    def _write_layer(self, layer: Layer) -> Values:
        """Write the layer's own table, and return the values of its entry in the list of layers."""
        row = row_of(layer)
        try:
            base: Values = self._base(layer, row.type_id)
            if row.is_bindable:
                base = {"base": base, "binding_id": layer.binding_id}
            tensors = {role: write_constant(self._encoder, each) for role, each in self._embedded(layer).items()}
            # The row's table picks the tensors up either one by one or as "parameters".
            values = {"base": base, "descriptor": descriptors.describe(layer, row), "parameters": tensors, **tensors}
            return {"tag": row.tag, "layer": self._encoder.table(row.table, values)}
        except FileTooLarge:
            raise
        except (ConversionError, *MALFORMED) as error:
            raise ConversionError(f"{layer} cannot be written: {error}") from error

    def _base(self, layer: Layer, type_id: int) -> Values:
        """The values of the layer's LayerBase table."""
        outputs: list[Values] = [{"index": slot.index, "info": describe_info(slot.info)} for slot in layer.outputs]
        if isinstance(layer.kind, layers.Rank):
            outputs[0]["info"]["dimensionality"] = schema.SCALAR_DIMENSIONALITY
        inputs = [self._input_slot(slot) for slot in layer.inputs if not self._conventions.embeds(slot)]
        index = self._indexes[layer]
        if layer in self._aliases:
            index, _ = inputs[0]["connection"]
            outputs = [{"index": slot, "info": describe_info(layer.bound_info)} for slot in range(self._aliases[layer])]
        return {"index": index, "name": layer.name, "type_id": type_id, "inputs": inputs, "outputs": outputs}

    def _input_slot(self, slot: InputSlot) -> Values:
        values: Values = {"index": slot.index}
        source = producing_slot(slot)
        if source is not slot.source:
            values |= {"overridden": True, "info": describe_info(slot.source.info)}
        return values | {"connection": (self._indexes[source.owner], source.index)}

    def _embedded(self, layer: Layer) -> dict[str, layers.Constant]:
        """The constants that are stored inside the layer, by the name of their input."""
        kind = layer.kind
        if isinstance(kind, layers.Constant):
            return {"value": kind}
        constants = {}
        for slot in filter(self._conventions.embeds, layer.inputs):
            role = kind.input_names[slot.index]
            constant = slot.source.owner.kind
            if not isinstance(constant, layers.Constant):
                raise ConversionError(f"its {role} must be constant, but comes from {slot.source.owner}")
            constants[role] = constant
        if isinstance(kind, layers.DepthwiseConvolution2d) and not self._conventions.new_depthwise_layout:
            channels = layer.input_infos[0].shape[kind.layout.channel_axis]
            constants["weights"] = to_old_depthwise_layout(constants["weights"], channels)
        for role in descriptors.unused_parameters(kind):
            bias = constants["input_bias"]
            constants[role] = layers.Constant(np.zeros_like(bias.value), bias.info)
        return constants
