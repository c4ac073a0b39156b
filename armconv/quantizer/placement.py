"""Decides which layers are quantized, and why the others are not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from armconv import layers
from armconv.backends.constraints.registry import TYPE_LIMITS
from armconv.graph import DataType, Layer, Network
from armconv.layers.convolution import Weighted
from armconv.passes.quantization import has_quantized_form
from armconv.quantizer import range_sensitive
from armconv.quantizer.calibration import Calibration
from armconv.quantizer.frames import frame_conversions
from armconv.quantizer.partition import choose_low_precision
from armconv.quantizer.predicates import computes_floats, is_activation, is_compute_heavy
from armconv.quantizer.schemes import Scheme
from armconv.targets import Target

# BERT's mask adds -10,000. With that in the range, one 8-bit step is larger than any attention score.
_MASK_THRESHOLD = 5e3


def float_layers(
    network: Network, scheme: Scheme, target: Target, calibration: Calibration, quantized_io: bool
) -> dict[str, set[Layer]]:
    """The layers that must stay float, by the reason that the user is given."""
    unsupported = {
        layer
        for layer in filter(computes_floats, network)
        if not _can_be_quantized(layer) or _target_refuses_type(layer, scheme, target)
    }
    masks = range_sensitive.mask_layers(network, _MASK_THRESHOLD)
    not_finite = {layer for tensor in calibration.not_finite for layer in (tensor.owner, *tensor.owner.consumers)}
    return {
        f"they have no quantized form on {target.backend or 'CpuAcc or GpuAcc'}": unsupported,
        f"they use a mask or another constant of {_MASK_THRESHOLD:,.0f} or more": masks,
        "they compute a normalization's variance": range_sensitive.variance_layers(network),
        "they compute whole numbers, such as indices": range_sensitive.integer_layers(network),
        "the samples give them infinite or NaN values": not_finite,
        "only float outputs follow": set() if quantized_io else _output_head(network),
    }


def choose_quantized(network: Network, kept: Collection[Layer], quantized_io: bool) -> set[Layer]:
    """The layers to quantize: the compute-heavy ones that are not `kept` float, and all that add no conversions."""
    allowed = {layer for layer in network if computes_floats(layer) and layer not in kept}
    required = set(filter(is_compute_heavy, allowed)) if any(map(is_compute_heavy, network)) else allowed
    bindings = {*network.inputs, *network.outputs} if quantized_io else set()
    bindings |= frame_conversions(network)
    return choose_low_precision(network, allowed | bindings, required | bindings) - bindings


def _can_be_quantized(layer: Layer) -> bool:
    if isinstance(layer.kind, Weighted) and any(is_activation(slot.source) for slot in layer.inputs[1:]):
        return False
    return has_quantized_form(layer.kind) and all(map(is_activation, layer.outputs))


def _target_refuses_type(layer: Layer, scheme: Scheme, target: Target) -> bool:
    """Whether a backend of the target refuses the layer once its float tensors have the scheme's type."""
    scratch = Network()
    probe = scratch.add(layer.kind)
    for slot, info in zip(probe.inputs, layer.input_infos, strict=True):
        quantized = info.with_type(scheme.activations) if info.dtype is DataType.Float32 else info
        scratch.add_input("", quantized, 0).connect(slot)
    probe.output.info = layer.output.info.with_type(scheme.activations)
    return any(TYPE_LIMITS.violations(probe, platform) for platform in target.platforms)


def _output_head(network: Network) -> set[Layer]:
    """The nonlinear functions after the last compute-heavy layers, and all that follows them.

    They compute scores near 0 or 1, and boxes, which lose the most in 8 bits.
    """
    order = network.topological_order()
    heavy = list(filter(is_compute_heavy, order))
    after_last_heavy = _with_descendants(order, heavy) - _with_ancestors(order, heavy)
    return _with_descendants(order, filter(_is_nonlinear, after_last_heavy))


def _with_descendants(order: Sequence[Layer], starts: Iterable[Layer]) -> set[Layer]:
    reached = set(starts)
    for layer in order:
        if not reached.isdisjoint(layer.producers):
            reached.add(layer)
    return reached


def _with_ancestors(order: Sequence[Layer], starts: Iterable[Layer]) -> set[Layer]:
    reached = set(starts)
    for layer in reversed(order):
        if layer in reached:
            reached.update(layer.producers)
    return reached


def _is_nonlinear(layer: Layer) -> bool:
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.Sigmoid, layers.ActivationFunction.TanH)
    return isinstance(kind, layers.Softmax | layers.ElementwiseUnary)
