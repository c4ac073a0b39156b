"""Decides which layers are quantized, and why the others are not."""

from __future__ import annotations

from collections.abc import Collection

from armconv.accuracy.output_parts import UNLIKE_RANGES
from armconv.armnn.constraints.registry import TYPE_LIMITS, breaches
from armconv.base.targets import Target
from armconv.compiler.passes.quantization import has_quantized_version
from armconv.compiler.precision import range_sensitive
from armconv.compiler.precision.frames import frame_conversions
from armconv.compiler.precision.partition import choose_low_precision
from armconv.compiler.precision.predicates import computes_floats, is_activation, is_clamp, is_compute_heavy
from armconv.compiler.quantizer.blocks import Blocks
from armconv.compiler.quantizer.calibration import Calibration
from armconv.compiler.quantizer.schemes import Scheme
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Mark, Network
from armconv.ir.graph.walks import with_ancestors, with_descendants
from armconv.ir.layers.convolution import Weighted

# BERT's mask adds -10,000. With that in the range, one 8-bit step is larger than any attention score.
_MASK_THRESHOLD = 5e3


def float_layers(
    network: Network,
    scheme: Scheme,
    target: Target,
    calibration: Calibration,
    blocks: Blocks,
    quantized_bindings: Collection[Layer],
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
        f"they use a mask or another constant of {_MASK_THRESHOLD:,.0f} or more": masks,
        "they belong to a transformer's residual stream, normalizations or attention": blocks.between_products,
        "they give a transformer's results": blocks.small_heads,
        f"they have no quantized version on {target.backend or 'CpuAcc or GpuAcc'}": unsupported,
        "they compute a normalization's variance": range_sensitive.variance_layers(network),
        "they compute whole numbers, such as indices": range_sensitive.integer_layers(network),
        "the samples give them infinite or NaN values": not_finite,
        "they compute the final scores, which lose most in 8 bits": _output_head(network, quantized_bindings),
        "they join results of unlike range, or follow such a layer": _after_unlike_concats(network, calibration),
        "they need all the digits of float32": {layer for layer in network if Mark.NEEDS_FLOAT32 in layer.marks},
    }


def layers_joining_parts(network: Network, outputs: Collection[Layer]) -> set[Layer]:
    """The layers that may hold the unlike parts of these outputs side by side.

    They are those after the last compute-heavy layers, and such a layer too if it gives all the parts itself.
    """
    order = network.topological_order()
    joining = with_ancestors(outputs) - with_ancestors(filter(is_compute_heavy, order))
    for output in outputs:
        layer = output.producers[0]
        while layer.inputs and not is_compute_heavy(layer) and (layer.kind.selects_values or is_clamp(layer)):
            layer = layer.producers[0]
            joining.add(layer)
        joining.add(layer)
    return joining


def choose_quantized(network: Network, kept: Collection[Layer], quantized_bindings: Collection[Layer]) -> set[Layer]:
    """The layers to quantize: the compute-heavy ones that are not `kept` float, and all that add no conversions."""
    allowed = {layer for layer in network if computes_floats(layer) and layer not in kept}
    required = set(filter(is_compute_heavy, allowed)) if any(map(is_compute_heavy, network)) else allowed
    frames = frame_conversions(network)
    ends = frames.union(quantized_bindings)
    return choose_low_precision(network, allowed | ends, required | ends) - frames


def _can_be_quantized(layer: Layer) -> bool:
    if isinstance(layer.kind, Weighted) and any(is_activation(slot.source) for slot in layer.inputs[1:]):
        return False
    return has_quantized_version(layer.kind) and all(map(is_activation, layer.outputs))


def with_quantized_tensors(layer: Layer, dtype: DataType) -> Layer:
    """A copy of the layer, in a network of its own, whose float tensors have this type."""
    scratch = Network()
    probe = scratch.add(layer.kind)
    for slot, info in zip(probe.inputs, layer.input_infos, strict=True):
        quantized = info.with_type(dtype) if info.dtype is DataType.Float32 else info
        scratch.add_input("", quantized, 0).connect(slot)
    probe.output.info = layer.output.info.with_type(dtype)
    return probe


def _target_refuses_type(layer: Layer, scheme: Scheme, target: Target) -> bool:
    probe = with_quantized_tensors(layer, scheme.activations)
    return any(breaches(probe, target, TYPE_LIMITS))


def _output_head(network: Network, quantized_bindings: Collection[Layer]) -> set[Layer]:
    """The nonlinear functions after the last compute-heavy layers, and all that follows them to float outputs.

    They compute scores near 0 or 1, and boxes, which lose the most in 8 bits.
    """
    order = network.topological_order()
    heavy = list(filter(is_compute_heavy, order))
    after_last_heavy = with_descendants(heavy) - with_ancestors([*heavy, *quantized_bindings])
    return with_descendants(filter(_is_nonlinear, after_last_heavy))


def _after_unlike_concats(network: Network, calibration: Calibration) -> set[Layer]:
    """Each Concat after the last compute-heavy layers that joins scores and far larger values, and all after it.

    A detector may join its boxes and scores only to split them again.
    """
    order = network.topological_order()
    before_heavy = with_ancestors(filter(is_compute_heavy, order))
    concats = []
    for layer in order:
        if isinstance(layer.kind, layers.Concat) and layer not in before_heavy:
            ranges = [calibration.ranges[slot.source] for slot in layer.inputs if slot.source in calibration.ranges]
            peaks = [max(-low, high, 1) for low, high in ranges]
            if peaks and max(peaks) >= UNLIKE_RANGES * min(peaks):
                concats.append(layer)
    return with_descendants(concats)


def _is_nonlinear(layer: Layer) -> bool:
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.Sigmoid, layers.ActivationFunction.TanH)
    return isinstance(kind, layers.Softmax | layers.ElementwiseUnary)
