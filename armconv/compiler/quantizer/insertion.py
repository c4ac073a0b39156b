"""Writes a choice of layers and encodings into a network, as Dequantize -> float layer -> Quantize.

That is how the parsers state a quantized model, so the same passes turn it into Arm NN's quantized layers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

import numpy as np

from armconv.base.targets import GELU_SINCE, Target
from armconv.compiler.composites.functions import spelled_out_gelu
from armconv.compiler.precision.predicates import computes_floats, float_inputs, is_activation, is_clamp
from armconv.compiler.quantizer.calibration import Calibration
from armconv.compiler.quantizer.encodings import quantized_readers
from armconv.compiler.quantizer.row_scaling import RowScaledProduct, multiply_rows, quantize_rows
from armconv.compiler.quantizer.schemes import Scheme
from armconv.compiler.quantizer.stored_weights import WeightRounder
from armconv.compiler.quantizer.tied_tables import TiedTable
from armconv.ir import layers
from armconv.ir.graph import Array, InputSlot, Layer, Mark, Network, OutputSlot, TensorInfo
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.sensitivity import small_values_matter
from armconv.ir.lowering.tensor import Builder
from armconv.ir.runtime import decode, encode


@dataclass(frozen=True)
class QuantizationPlan:
    """Which layers of the float `network` to quantize, and how to encode its tensors."""

    network: Network
    scheme: Scheme
    quantized: Set[Layer]
    encodings: Mapping[OutputSlot, TensorInfo]
    calibration: Calibration
    target: Target
    # Products that are quantized between float neighbours, with a scale for each row. They are not in `quantized`.
    row_scaled: Mapping[Layer, RowScaledProduct]
    # Layers that compute in float from weights that are stored in 8 bits.
    stored: Collection[Layer]
    # The products whose columns are evened out, if they are `stored`.
    evened: Collection[Layer]
    # The Gather layers that read a row-scaled product's weights in place of their table, if they are `stored`.
    tied: Mapping[Layer, TiedTable]
    # In a trial, the tensors that quantized layers read as they are.
    unrounded: Collection[OutputSlot] = ()

    @property
    def quantizes_activations(self) -> bool:
        """Whether any layer computes in integers."""
        return bool(self.row_scaled) or any(map(computes_floats, self.quantized))

    def only(self, chosen: set[Layer], unrounded: Collection[OutputSlot]) -> QuantizationPlan:
        """The plan in which all other layers stay as they are."""
        return dataclasses.replace(
            self,
            quantized={layer for layer in chosen if layer in self.quantized},
            row_scaled={layer: self.row_scaled[layer] for layer in chosen if layer in self.row_scaled},
            stored={layer for layer in chosen if layer in self.stored},
            unrounded=unrounded,
        )


def insert_conversions(plan: QuantizationPlan) -> Network:
    """A copy of the plan's network, with quantized constants and with Quantize and Dequantize layers."""
    return _Inserter(plan).run()


def insert_conversions_with_copies(plan: QuantizationPlan) -> tuple[Network, Mapping[Layer, Layer]]:
    """As `insert_conversions`, with the layer that stands for each of the plan's."""
    inserter = _Inserter(plan)
    return inserter.run(), inserter.copies


class _Inserter:
    def __init__(self, plan: QuantizationPlan) -> None:
        self._plan = plan
        self._result = plan.network.copy()
        self.copies = dict(zip(plan.network, self._result, strict=True))
        self._builder = Builder(self._result)
        self._rounder = WeightRounder(self._builder, plan.target, plan.evened)
        self._quantized_rows: dict[OutputSlot, tuple[Tensor, Tensor]] = {}
        self._row_scaled_weights: dict[Layer, Tensor] = {}

    def run(self) -> Network:
        plan = self._plan
        for layer in plan.network.topological_order():
            copy = self.copies[layer]
            if computes_floats(layer) and layer not in plan.quantized:
                copy.marks |= Mark.UNQUANTIZED
            self._builder.source = layer.source
            if layer in plan.quantized:
                self._quantize_constants(layer)
            elif layer in plan.row_scaled:
                self._scale_rows(layer)
            elif _may_be_coarse_gelu(layer, plan):
                self._replace(layer, spelled_out_gelu(Tensor(self._builder, copy.inputs[0].source), coarse=True))
            elif layer in plan.stored and layer in plan.tied:
                self._look_up_in_weights(layer, plan.tied[layer])
            elif layer in plan.stored:
                self._correct_bias(layer, self._rounder.round(layer, copy, plan.calibration.correlations.get(layer)))
            for tensor in filter(is_activation, layer.outputs):
                self._quantize_activation(tensor)
        for layer in self._builder.created:
            has_quantized_weights = isinstance(layer.kind, Weighted) and not layer.producers[1].is_constant
            if computes_floats(layer) and not has_quantized_weights:
                layer.marks |= Mark.UNQUANTIZED
        self._result.remove_unread()
        return self._result

    def _scale_rows(self, layer: Layer) -> None:
        """Replace the copy of a product with its row-scaled form. All products of a tensor share its rows."""
        product = self._plan.row_scaled[layer]
        source = layer.inputs[0].source
        x = Tensor(self._builder, self.copies[layer].inputs[0].source)
        if source not in self._quantized_rows:
            self._quantized_rows[source] = quantize_rows(x, product.scaling, self._plan.scheme)
        weights = self._weights_of(layer, product)
        self._replace(layer, multiply_rows(x, *self._quantized_rows[source], weights, product, self._plan.scheme))

    def _look_up_in_weights(self, layer: Layer, table: TiedTable) -> None:
        indices = Tensor(self._builder, self.copies[layer].inputs[1].source)
        self._replace(layer, table.look_up(self._weights_of(table.tie.product, table.constants), indices))

    def _weights_of(self, layer: Layer, product: RowScaledProduct) -> Tensor:
        """The one constant that holds a row-scaled product's weights."""
        if layer not in self._row_scaled_weights:
            self._row_scaled_weights[layer] = self._builder.constant(product.weights, product.weights_info)
        return self._row_scaled_weights[layer]

    def _replace(self, layer: Layer, result: Tensor) -> None:
        copy = self.copies[layer]
        copy.hand_over_to(result.layer)
        copy.output.move_connections(result.slot)
        self.copies[layer] = result.layer

    def _quantize_activation(self, tensor: OutputSlot) -> None:
        """Put a Quantize and a Dequantize between the tensor and each reader, unless both layers are float."""
        quantized = self._plan.quantized
        layer = tensor.owner
        readers = quantized_readers(tensor, quantized)
        if not readers or tensor in self._plan.unrounded or self._is_quantized_after_clamp(tensor):
            return
        copy = self.copies[layer]
        stored = copy.outputs[tensor.index]
        if isinstance(layer.kind, layers.Input) and layer in quantized:
            stored.info = self._plan.encodings[tensor]
        else:
            stored = self._add(layers.Quantize(), stored, self._plan.encodings[tensor])
            if layer in quantized:
                # The layer that the two are fused into will hold what the Quantize does.
                copy.hand_over_to(stored.owner)
        real = self._add(layers.Dequantize(), stored, tensor.info)
        for slot in readers:
            is_quantized_output = isinstance(slot.owner.kind, layers.Output) and slot.owner in quantized
            self._reconnect(slot, stored if is_quantized_output else real)

    def _is_quantized_after_clamp(self, tensor: OutputSlot) -> bool:
        """Whether the tensor's only reader is a clamp with the same encoding, so that one Quantize serves both."""
        plan = self._plan
        layer = tensor.owner
        if tensor.connection_count != 1 or not layer.inputs or layer not in plan.quantized:
            return False
        reader = tensor.connections[0].owner
        return reader in plan.quantized and is_clamp(reader) and plan.encodings[tensor] == plan.encodings[reader.output]

    def _add(self, kind: layers.Quantize | layers.Dequantize, tensor: OutputSlot, info: TensorInfo) -> OutputSlot:
        return self._result.add_near(tensor.owner, kind, tensor, info=info).output

    def _reconnect(self, slot: InputSlot, tensor: OutputSlot) -> None:
        """Let the copy of the float network's slot read this tensor."""
        self.copies[slot.owner].inputs[slot.index].reconnect(tensor)

    def _quantize_constants(self, layer: Layer) -> None:
        constants = {slot: slot.source.constant for slot in float_inputs(layer) if slot.source.constant is not None}
        if isinstance(layer.kind, Weighted):
            self._quantize_weights(layer, layer.kind, constants)
        # A constant operand of a Concat is quantized with the result.
        elif not isinstance(layer.kind, layers.Concat | layers.Output):
            for slot, values in constants.items():
                info = self._plan.scheme.constant_info(values)
                self._use_quantized_constant(slot, encode(np.atleast_1d(values), info).reshape(info.shape), info)

    def _use_quantized_constant(self, slot: InputSlot, stored: Array, info: TensorInfo) -> None:
        constant = self._result.add_constant(stored, info, slot.source.owner.name)
        self._reconnect(slot, self._add(layers.Dequantize(), constant, slot.source.info))

    def _quantize_weights(self, layer: Layer, kind: Weighted, constants: Mapping[InputSlot, Array]) -> None:
        plan = self._plan
        x, weights_slot, *bias_slots = layer.inputs
        weights = constants[weights_slot]
        bias = constants[bias_slots[0]] if bias_slots else np.zeros(1)
        # The accelerated backends take only one scale for Convolution3d.
        axis = None if isinstance(kind, layers.Convolution3d) else kind.weights_output_axis
        scaled_bias = bias.ravel().astype(float) / plan.encodings[x.source].quantization.scale
        info = plan.scheme.weights_info(weights, axis, scaled_bias)
        correlations = plan.calibration.correlations
        stored = correlations[layer].round(weights, info) if layer in correlations else encode(weights, info)
        self._use_quantized_constant(weights_slot, stored, info)
        self._correct_bias(layer, decode(stored, info))

    def _correct_bias(self, layer: Layer, rounded: Array) -> None:
        """Take back from the layer's bias, if it has one, what the rounding errors of its weights add on average."""
        means = self._plan.calibration.means
        if not isinstance(layer.kind, Weighted) or not layer.kind.bias_enabled or layer.inputs[0].source not in means:
            return
        x, weights, bias = (slot.source for slot in layer.inputs)
        assert weights.constant is not None and bias.constant is not None
        shift = _mean_channel_outputs(layer.kind, means[x], rounded - weights.constant)
        corrected = bias.constant - shift.reshape(bias.info.shape)
        self._reconnect(layer.inputs[2], self._result.add_constant(corrected, bias.info))


def _may_be_coarse_gelu(layer: Layer, plan: QuantizationPlan) -> bool:
    """Whether it is a float GELU that the target would spell out, and whose input has been through 8 bits."""
    is_gelu = isinstance(layer.kind, layers.Activation) and layer.kind.function is layers.ActivationFunction.Gelu
    if not is_gelu or not plan.target.before(GELU_SINCE):
        return False
    return layer.producers[0] in plan.row_scaled and not small_values_matter(layer.output)


def _mean_channel_outputs(kind: Weighted, mean_input: Array, weights: Array) -> Array:
    """The mean of each output channel of a layer with these weights and no bias."""
    response = kind.compute(mean_input, weights)
    assert isinstance(response, np.ndarray)
    channels = np.moveaxis(response, kind.output_channel_axis, -1)
    return np.asarray(channels.reshape(-1, channels.shape[-1]).mean(axis=0))
