"""Writes a choice of layers and encodings into a network, as Dequantize -> float layer -> Quantize.

That is how the parsers state a quantized model, so the same passes turn it into Arm NN's quantized layers.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.graph import Array, InputSlot, Layer, Network, OutputSlot, TensorInfo
from armconv.layers.convolution import Weighted
from armconv.quantizer.calibration import Calibration
from armconv.quantizer.encodings import is_clamp
from armconv.quantizer.partition import float_inputs, is_activation
from armconv.quantizer.schemes import Scheme
from armconv.runtime import decode, encode


@dataclass(frozen=True)
class Plan:
    """Its layers and tensors are those of the float `network`, which stays as it is."""

    network: Network
    scheme: Scheme
    quantized: Collection[Layer]
    encodings: Mapping[OutputSlot, TensorInfo]
    calibration: Calibration


def insert_conversions(plan: Plan) -> Network:
    return _Inserter(plan).run()


class _Inserter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._result = plan.network.copy()
        self._twins = dict(zip(plan.network, self._result, strict=True))

    def run(self) -> Network:
        for layer in self._plan.network.topological_order():
            if layer in self._plan.quantized:
                self._quantize_constants(layer)
            for tensor in filter(is_activation, layer.outputs):
                self._round(tensor)
        self._result.remove_unread()
        return self._result

    def _round(self, tensor: OutputSlot) -> None:
        """Between a tensor and its readers, unless both are float."""
        quantized, layer = self._plan.quantized, tensor.owner
        readers = [slot for slot in tensor.connections if layer in quantized or slot.owner in quantized]
        if not readers or self._is_rounded_by_clamp(tensor):
            return
        twin = self._twins[layer]
        stored = twin.outputs[tensor.index]
        if isinstance(layer.kind, layers.Input) and layer in quantized:
            stored.info = self._plan.encodings[tensor]
        else:
            stored = self._add(layers.Quantize(), stored, self._plan.encodings[tensor])
            if layer in quantized:
                # The layer that replaces both takes the name of the later one.
                twin.name, stored.owner.name = stored.owner.name, twin.name
        real = self._add(layers.Dequantize(), stored, tensor.info)
        for slot in readers:
            is_bound = isinstance(slot.owner.kind, layers.Output) and slot.owner in quantized
            self._reconnect(slot, stored if is_bound else real)

    def _is_rounded_by_clamp(self, tensor: OutputSlot) -> bool:
        layer, reader, plan = tensor.owner, tensor.connections[0].owner, self._plan
        both = layer.inputs and layer in plan.quantized and reader in plan.quantized and is_clamp(reader)
        return bool(both and tensor.connection_count == 1 and plan.encodings[tensor] == plan.encodings[reader.output])

    def _add(self, kind: layers.Quantize | layers.Dequantize, tensor: OutputSlot, info: TensorInfo) -> OutputSlot:
        name = self._result.step_name(tensor.owner.name)
        return self._result.add(kind, tensor, name=name, info=info, source=tensor.owner.source).output

    def _reconnect(self, slot: InputSlot, tensor: OutputSlot) -> None:
        twin = self._twins[slot.owner].inputs[slot.index]
        twin.source.disconnect(twin)
        tensor.connect(twin)

    def _quantize_constants(self, layer: Layer) -> None:
        constants = {
            slot: kind.value
            for slot in float_inputs(layer)
            if isinstance(kind := slot.source.owner.kind, layers.Constant)
        }
        if isinstance(layer.kind, Weighted):
            self._quantize_weights(layer, layer.kind, constants)
        # A constant part of a Concat is quantized with the result.
        elif not isinstance(layer.kind, layers.Concat | layers.Output):
            for slot, values in constants.items():
                info = self._plan.scheme.constant_info(values)
                self._store(slot, encode(np.atleast_1d(values), info).reshape(info.shape), info)

    def _store(self, slot: InputSlot, stored: Array, info: TensorInfo) -> None:
        constant = self._result.add_constant(stored, info, slot.source.owner.name)
        self._reconnect(slot, self._add(layers.Dequantize(), constant, slot.source.info))

    def _quantize_weights(self, layer: Layer, kind: Weighted, constants: Mapping[InputSlot, Array]) -> None:
        plan, (x, weights_slot, *bias_slots) = self._plan, layer.inputs
        weights = constants[weights_slot]
        bias = constants[bias_slots[0]] if bias_slots else np.zeros(1)
        # The accelerated backends take only one scale for Convolution3d.
        axis = None if isinstance(kind, layers.Convolution3d) else kind.weights_output_axis
        scaled_bias = bias.ravel().astype(float) / plan.encodings[x.source].quantization.scale
        info = plan.scheme.weights_info(weights, axis, scaled_bias)
        means, correlations = plan.calibration.means, plan.calibration.correlations
        stored = correlations[layer].round(weights, info) if layer in correlations else encode(weights, info)
        self._store(weights_slot, stored, info)
        if bias_slots and x.source in means:
            shift = _mean_of_channels(kind, means[x.source], decode(stored, info) - weights)
            corrected = self._result.add_constant(bias - shift.reshape(bias.shape), bias_slots[0].source.info)
            self._reconnect(bias_slots[0], corrected)


def _mean_of_channels(kind: Weighted, mean_input: Array, weights: Array) -> Array:
    """Bias correction: what the weights' rounding errors add to each channel on average, for the bias to take back."""
    response = kind.compute(mean_input, weights)
    assert isinstance(response, np.ndarray)
    channels = np.moveaxis(response, kind.output_channel_axis, -1)
    return np.asarray(channels.reshape(-1, channels.shape[-1]).mean(axis=0))
