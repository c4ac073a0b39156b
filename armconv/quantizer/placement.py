"""Which layers are quantized, and why the others are not."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from armconv import layers
from armconv.backends.constraints.registry import TYPE_LIMITS
from armconv.graph import DataType, Layer, Network
from armconv.layers.convolution import Weighted
from armconv.passes.quantization import has_quantized_form
from armconv.quantizer import fragile
from armconv.quantizer.calibration import Calibration
from armconv.quantizer.partition import choose_narrow, float_inputs, gains_most, is_activation
from armconv.quantizer.schemes import Scheme
from armconv.targets import Target

# BERT's mask adds -10,000, beside which a step of 8 bits is larger than any score.
_MASK_SIZE = 5e3


def float_layers(
    network: Network, scheme: Scheme, target: Target, calibration: Calibration, quantized_io: bool
) -> dict[str, set[Layer]]:
    """The layers that must stay float, by the reason why."""
    formless = {
        layer
        for layer in filter(computes_floats, network)
        if not _has_form(layer) or _refuses_type(layer, scheme, target)
    }
    not_finite = {layer for tensor in calibration.not_finite for layer in (tensor.owner, *tensor.owner.consumers)}
    return {
        f"they have no quantized form on {target.backend or 'CpuAcc or GpuAcc'}": formless,
        "they carry a mask or another huge constant": fragile.masks(network, _MASK_SIZE),
        "they compute a normalization's variance": fragile.variances(network),
        "they compute whole numbers, such as indices": fragile.whole_numbers(network),
        "the samples give them infinite or NaN values": not_finite,
        "only float outputs follow": set() if quantized_io else _tail(network),
    }


def computes_floats(layer: Layer) -> bool:
    return bool(layer.outputs and float_inputs(layer))


def choose_quantized(network: Network, kept: Collection[Layer], quantized_io: bool) -> set[Layer]:
    """All layers with weights that are not kept float, and of the others those that need no further conversions."""
    allowed = {layer for layer in network if computes_floats(layer) and layer not in kept}
    required = set(filter(gains_most, allowed)) if any(map(gains_most, network)) else allowed
    bindings = {*network.inputs, *network.outputs} if quantized_io else set()
    return choose_narrow(network, allowed | bindings, required | bindings) - bindings


def _has_form(layer: Layer) -> bool:
    if isinstance(layer.kind, Weighted) and any(is_activation(slot.source) for slot in layer.inputs[1:]):
        return False
    return has_quantized_form(layer.kind) and all(map(is_activation, layer.outputs))


def _refuses_type(layer: Layer, scheme: Scheme, target: Target) -> bool:
    """Asks about a twin of the layer whose float tensors are all quantized."""
    scratch = Network()
    twin = scratch.add(layer.kind)
    for slot, info in zip(twin.inputs, layer.input_infos, strict=True):
        narrowed = info.with_type(scheme.activations) if info.dtype is DataType.Float32 else info
        scratch.add_input("", narrowed, 0).connect(slot)
    twin.output.info = layer.output.info.with_type(scheme.activations)
    return any(TYPE_LIMITS.violations(twin, platform) for platform in target.platforms)


def _tail(network: Network) -> set[Layer]:
    """The last curved functions, and what follows them. Scores near 0 or 1 and boxes suffer most from 8 bits."""
    order = network.topological_order()
    before_weights = _reached(reversed(order), filter(gains_most, order), "consumers")
    after_weights = _reached(order, filter(gains_most, order), "producers")
    curved = [layer for layer in after_weights - before_weights if _is_curved(layer)]
    return _reached(order, curved, "producers")


def _reached(order: Iterable[Layer], starts: Iterable[Layer], neighbours: str) -> set[Layer]:
    reached = set(starts)
    for layer in order:
        if not reached.isdisjoint(getattr(layer, neighbours)):
            reached.add(layer)
    return reached


def _is_curved(layer: Layer) -> bool:
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.Sigmoid, layers.ActivationFunction.TanH)
    return isinstance(kind, layers.Softmax | layers.ElementwiseUnary)
