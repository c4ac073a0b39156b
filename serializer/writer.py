"""Network to bytes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.errors import MALFORMED, ConversionError, require
from armconv.graph import InputSlot, Layer, Network
from armconv.graph.validation import outputs_follow_slots
from armconv.serializer import descriptors, schema
from armconv.serializer.codec import TOO_LARGE, Encoder, Values
from armconv.serializer.layer_table import ROW_OF_KIND, WEIGHTS_MAY_BE_INPUTS
from armconv.serializer.tensors import describe_info, to_old_depthwise_layout, write_constant
from armconv.targets import DEFAULT_RELEASE, NEW_DEPTHWISE_LAYOUT_SINCE, OUTPUTS_BY_SLOT_SINCE, WEIGHTS_AS_INPUTS_SINCE


@dataclass(frozen=True)
class Conventions:
    """How a file is written for its oldest release. The first two are declared in its feature versions."""

    new_depthwise_layout: bool
    weights_as_inputs: bool
    # See `_Writer._pose_as_producers`.
    outputs_pose_as_producers: bool

    @staticmethod
    def choose(network: Network, release: str) -> Conventions:
        # Declaring the old layout makes later releases scramble Constant layers, so do it only where it is used.
        has_depthwise = any(isinstance(layer.kind, layers.DepthwiseConvolution2d) for layer in network)
        outputs = network.outputs
        are_mistyped = release < OUTPUTS_BY_SLOT_SINCE and not outputs_follow_slots(outputs)
        return Conventions(
            new_depthwise_layout=release >= NEW_DEPTHWISE_LAYOUT_SINCE or not has_depthwise,
            weights_as_inputs=release >= WEIGHTS_AS_INPUTS_SINCE,
            outputs_pose_as_producers=are_mistyped and all(len(each.producers[0].outputs) == 1 for each in outputs),
        )

    def embeds(self, slot: InputSlot) -> bool:
        """Whether this input is stored inside its layer."""
        kind = slot.owner.kind
        if isinstance(kind, layers.Reinterpret) or (self.weights_as_inputs and isinstance(kind, WEIGHTS_MAY_BE_INPUTS)):
            return False
        embedded = ROW_OF_KIND[type(kind)].embedded
        return bool(embedded) and kind.input_names[slot.index] in embedded


def written_layers(network: Network, conventions: Conventions) -> list[Layer]:
    """The layers that a file lists: all but overridden slots, and constants that are only embedded."""
    order = network.topological_order()
    if conventions.outputs_pose_as_producers:
        order.sort(key=lambda layer: not isinstance(layer.kind, layers.Output))
    return [
        layer
        for layer in order
        if not isinstance(layer.kind, layers.Reinterpret)
        and not (isinstance(layer.kind, layers.Constant) and all(map(conventions.embeds, layer.output.connections)))
    ]


def serialize(network: Network, release: str = DEFAULT_RELEASE) -> memoryview:
    """The file for a valid network, in the conventions of this release."""
    return _Writer(network, Conventions.choose(network, release)).write()


class _Writer:
    def __init__(self, network: Network, conventions: Conventions) -> None:
        self._network = network
        self._conventions = conventions
        self._indexes = {layer: index for index, layer in enumerate(written_layers(network, conventions))}
        constants = [layer.kind for layer in self._indexes if isinstance(layer.kind, layers.Constant)]
        embedded = [slot.source for layer in self._indexes for slot in layer.inputs if conventions.embeds(slot)]
        infos = [*(constant.info for constant in constants), *(source.info for source in embedded)]
        weights = sum(info.nbytes + 8 * len(info.quantization.scales) + 128 for info in infos)
        tables = sum(320 + 4 * len(layer.name) + 128 * len(layer.inputs + layer.outputs) for layer in self._indexes)
        self._posing = self._pose_as_producers() if conventions.outputs_pose_as_producers else {}
        tables += 128 * sum(self._posing.values())
        require(weights + tables < schema.MAX_BYTES, TOO_LARGE)
        self._encoder = Encoder(weights + tables + 1024)

    def _pose_as_producers(self) -> dict[Layer, int]:
        """The Output layers that pose as their producers, and how many output slots each shows.

        Old loaders read the type of the k-th output from slot k of the first layer that has its producer's index. So
        the Outputs come first in the file, and each after the first bears that index and repeats its type in k + 1
        slots. No loader looks at the index or the output slots of an Output for anything else.
        """
        outputs = self._network.outputs
        slot_counts = {output.producers[0]: position + 1 for position, output in enumerate(outputs)}
        return {output: slot_counts[output.producers[0]] for output in outputs[1:]}

    def write(self) -> memoryview:
        # A builder fills its buffer from the end.
        tables = [self._any_layer(layer) for layer in reversed(self._indexes)][::-1]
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

    def _any_layer(self, layer: Layer) -> Values:
        row = ROW_OF_KIND[type(layer.kind)]
        try:
            base: Values = self._base(layer, row.type_id)
            if row.is_bindable:
                base = {"base": base, "binding_id": layer.binding_id}
            tensors = {role: write_constant(self._encoder, each) for role, each in self._embedded(layer).items()}
            values = {"base": base, "descriptor": descriptors.describe(layer, row), "parameters": tensors, **tensors}
            return {"tag": row.tag, "layer": self._encoder.table(row.table, values)}
        except (ConversionError, *MALFORMED) as error:
            raise ConversionError(f"{layer} cannot be written: {error}") from error

    def _base(self, layer: Layer, type_id: int) -> Values:
        outputs: list[Values] = [{"index": slot.index, "info": describe_info(slot.info)} for slot in layer.outputs]
        if isinstance(layer.kind, layers.Rank):
            outputs[0]["info"]["dimensionality"] = schema.SCALAR_DIMENSIONALITY
        inputs = [self._input_slot(slot) for slot in layer.inputs if not self._conventions.embeds(slot)]
        index = self._indexes[layer]
        if layer in self._posing:
            index = inputs[0]["connection"][0]
            outputs = [{"index": slot, "info": describe_info(layer.bound_info)} for slot in range(self._posing[layer])]
        return {"index": index, "name": layer.name, "type_id": type_id, "inputs": inputs, "outputs": outputs}

    def _input_slot(self, slot: InputSlot) -> Values:
        values: Values = {"index": slot.index}
        source = slot.source
        while isinstance(source.owner.kind, layers.Reinterpret):
            values |= {"overridden": True, "info": describe_info(slot.source.info)}
            source = source.owner.inputs[0].source
        return values | {"connection": (self._indexes[source.owner], source.index)}

    def _embedded(self, layer: Layer) -> dict[str, layers.Constant]:
        kind = layer.kind
        if isinstance(kind, layers.Constant):
            return {"value": kind}
        constants = {}
        for slot in filter(self._conventions.embeds, layer.inputs):
            role, constant = kind.input_names[slot.index], slot.source.owner.kind
            if not isinstance(constant, layers.Constant):
                raise ConversionError(f"its {role} must be constant")
            constants[role] = constant
        if isinstance(kind, layers.DepthwiseConvolution2d) and not self._conventions.new_depthwise_layout:
            channels = layer.input_infos[0].shape[kind.layout.channel_axis]
            constants["weights"] = to_old_depthwise_layout(constants["weights"], channels)
        for role in descriptors.unused_parameters(kind):
            bias = constants["input_bias"]
            constants[role] = layers.Constant(np.zeros_like(bias.value), bias.info)
        return constants
