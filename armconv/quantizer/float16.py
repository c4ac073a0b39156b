"""Converts a network's layers to float16, except those whose values it cannot hold."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from armconv import layers
from armconv.backends.optimize_model import has_operation
from armconv.errors import UsageError
from armconv.graph import DataType, Layer, Network, OutputSlot, TensorInfo
from armconv.layers.recurrent import LstmFamily
from armconv.quantizer import range_sensitive
from armconv.quantizer.calibration import activations
from armconv.quantizer.float16_sums import imprecise_sums, summed_terms
from armconv.quantizer.frames import frame_conversions
from armconv.quantizer.naming import list_names
from armconv.quantizer.partition import choose_low_precision
from armconv.quantizer.predicates import float_inputs, is_activation, is_compute_heavy
from armconv.runtime.cost import check_affordable
from armconv.samples import SampleOptions, load_samples
from armconv.targets import Target
from armconv.verification.metrics import finite

_LARGEST = float(np.finfo(np.float16).max)
# Real inputs may give larger values than the trial ones, and a partial sum may be larger than the whole.
_LARGEST_ACTIVATION = _LARGEST / 2
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
# CpuAcc adds up in float16, where a sum stops growing once it is 2,048 times its terms.
_LONGEST_SUM = 1024
# A mask that float16 holds, and that no score makes up for.
_SOFT_MASK = -(2.0**14)
_LARGEST_SCORE_BIAS = 1000
# The ranges that models usually take pictures in, the widest last.
_PICTURE_RANGES = ((-1, 1), (0, 1), (0, 255))
# A larger result from the last weighted layer shows that the model is not meant for that range.
_LARGEST_LIKELY_RESULT = 4096
_NORMALIZATIONS = (
    layers.BatchNormalization,
    layers.InstanceNormalization,
    layers.L2Normalization,
    layers.Normalization,
)
_NEVER_FP16 = (
    # The edges of the network keep their types.
    layers.Input,
    layers.Output,
    layers.Constant,
    # These convert between types.
    layers.Cast,
    layers.Quantize,
    layers.Dequantize,
    layers.Reinterpret,
    # These turn a rounding error into a jump.
    layers.Floor,
    layers.Comparison,
    layers.ArgMinMax,
    # These have no float16 form.
    layers.DetectionPostProcess,
    LstmFamily,
)


def check_target(target: Target) -> None:
    """Raise UsageError if the target cannot convert to and from float16."""
    if not target.has(layers.Cast):
        raise UsageError(
            f"--fp16 needs the Cast layer, which Arm NN {target.release} lacks: pass --target "
            f"{layers.Cast.since} or later, or keep float32 and set ReduceFp32ToFp16 in the application"
        )


def convert_to_fp16(network: Network, target: Target) -> None:
    """Convert the network in place. Inputs and outputs keep their types, and notes name what stays float32."""
    check_affordable(network, "--fp16 has to run the model, to see what float16 can hold.")
    _soften_constant_masks(network)
    order = network.topological_order()
    allowed = {layer for layer in network if _has_fp16_form(layer)}
    for reason, unsafe in _unsafe_layers(network).items():
        kept = [layer for layer in order if layer in unsafe and layer in allowed]
        if kept:
            network.note(f"These layers stay float32 because {reason}: {list_names(kept)}.")
            allowed.difference_update(kept)
    required = set(filter(is_compute_heavy, allowed)) or allowed

    def choose(kept: Collection[Layer]) -> set[Layer]:
        return choose_low_precision(network, allowed.difference(kept), required.difference(kept))

    # CpuRef adds up in float32.
    sums = [] if target.backend == "CpuRef" else imprecise_sums(network, choose)
    if sums is None:
        network.note(
            "On random inputs, float16 changes the outputs by more than 1%: run armconv verify with real ones."
        )
    elif sums:
        reason = "the device adds up in float16, which would change the outputs by more than 1%"
        kept = [layer for layer in order if layer in sums]
        network.note(f"These layers stay float32 because {reason}: {list_names(kept)}.")
    chosen = choose(sums or ())
    if not chosen:
        network.note("No layer was converted to float16.")
    # A frame is dequantized straight to float16, which saves a Cast.
    frames = {layer for layer in frame_conversions(network) if chosen.issuperset(layer.consumers)}
    _retype(network, chosen | frames)


def _soften_constant_masks(network: Network) -> None:
    """Bring a constant mask in front of a Softmax into float16's range, which saves two Casts.

    The Softmax gives the same, as long as the mask leaves some place of every row open.
    """
    for softmax in network:
        kind = softmax.kind
        if not isinstance(kind, layers.Softmax) or kind.beta < 1:
            continue
        add = softmax.producers[0]
        if not has_operation(add, layers.BinaryOperation.Add) or add.output.connection_count > 1:
            continue
        for slot in float_inputs(add):
            mask = slot.source.constant
            if mask is None or mask.ndim != add.output.info.rank or not mask.min() < _SOFT_MASK:
                continue
            if (np.abs(mask.max(axis=kind.axis)) < _LARGEST_SCORE_BIAS).all():
                original = slot.source
                slot.reconnect(network.add_constant(np.maximum(mask, _SOFT_MASK), original.info))
                network.remove_unread([original.owner])
                # It no longer holds the source's tensor of that name.
                add.name = network.step_name(add.name)


def _has_fp16_form(layer: Layer) -> bool:
    if isinstance(layer.kind, _NEVER_FP16) or layer.keep_float:
        return False
    return bool(float_inputs(layer)) and all(map(is_activation, layer.outputs))


def _unsafe_layers(network: Network) -> dict[str, set[Layer]]:
    """The layers that must stay float32, by the reason that the user is given."""
    peaks = _trial_peaks(network)
    overflowing = _neighbours([tensor for tensor, seen in peaks.items() if max(seen) > _LARGEST_ACTIVATION])
    underflowing = _neighbours([tensor for tensor, seen in peaks.items() if any(map(_underflows, seen))])
    for layer in network:
        constant_peaks = [range_sensitive.peak(values) for values in range_sensitive.constants_of(layer)]
        if not all(peak <= _LARGEST for peak in constant_peaks):
            overflowing.add(layer)
        if is_compute_heavy(layer):
            # Only the weights count: a bias that underflows is lost in the sum anyway.
            constant_peaks = constant_peaks[:1]
        if any(map(_underflows, constant_peaks)):
            underflowing.add(layer)
    masks = range_sensitive.mask_layers(network, _LARGEST_ACTIVATION)
    normalizations = {layer for layer in network if isinstance(layer.kind, _NORMALIZATIONS)}
    variances = range_sensitive.variance_layers(network) | normalizations
    sums = {layer for layer in network if _has_unsafe_sum(layer, peaks)}
    integers = range_sensitive.integer_layers(network)
    return {
        f"they use a mask or another constant of {_LARGEST_ACTIVATION:,.0f} or more, which risks overflow": masks,
        "a normalization's variance or epsilon can overflow or underflow in float16": variances,
        f"their weights or activations overflow float16, or come near its limit of {_LARGEST:,.0f}": overflowing,
        f"their weights or activations underflow float16, being all below {_SMALLEST_NORMAL:.1e}": underflowing,
        f"their sums have more than {_LONGEST_SUM:,} terms, or overflow float16": sums,
        "they compute whole numbers, which float16 holds only up to 2,048": integers,
    }


def _underflows(peak: float) -> bool:
    return 0 < peak < _SMALLEST_NORMAL


def _neighbours(tensors: list[OutputSlot]) -> set[Layer]:
    """The layers that compute these tensors, and the readers of those layers."""
    return {layer for tensor in tensors for layer in (tensor.owner, *tensor.owner.consumers)}


def _has_unsafe_sum(layer: Layer, peaks: dict[OutputSlot, list[float]]) -> bool:
    if not isinstance(layer.kind, layers.Reduce | layers.Pooling2d | layers.Pooling3d):
        return False
    terms = summed_terms(layer)
    return terms > _LONGEST_SUM or terms * max(peaks.get(layer.output, [0])) > _LARGEST


def _trial_peaks(network: Network) -> dict[OutputSlot, list[float]]:
    """The largest magnitude of each tensor on noise, in each range that models take pictures in."""
    trials = [_peaks_on_noise(network, bounds) for bounds in _PICTURE_RANGES]
    last = next(filter(is_compute_heavy, reversed(network.topological_order())), None)
    if last and trials[-1].get(last.output, 0) > _LARGEST_LIKELY_RESULT:
        trials.pop()
    return {tensor: [trial[tensor] for trial in trials] for tensor in trials[0]}


def _peaks_on_noise(network: Network, bounds: tuple[int, int]) -> dict[OutputSlot, float]:
    """The largest finite magnitude of each tensor, on one random sample with pictures in these bounds."""
    pictures = [layer.name for layer in network.inputs if _is_picture(layer.output.info)]
    noise = load_samples(network, SampleOptions(seed=sum(bounds), ranges=dict.fromkeys(pictures, bounds)))
    return {tensor: range_sensitive.peak(finite(values)) for tensor, values in activations(network, noise)}


def _is_picture(info: TensorInfo) -> bool:
    """Whether it has one or three channels, in NCHW or in NHWC."""
    if not info.dtype.is_float or info.rank != 4:
        return False
    return info.shape[1] in (1, 3) or info.shape[3] in (1, 3)


def _retype(network: Network, chosen: set[Layer]) -> None:
    """Give the chosen layers Float16 outputs, and convert each tensor that crosses to or from them."""
    readers = [slot for layer in network.topological_order() for slot in float_inputs(layer)]
    for layer in chosen:
        for tensor in layer.outputs:
            tensor.info = tensor.info.with_type(DataType.Float16)
    # All readers of a tensor share one conversion.
    converted: dict[OutputSlot, OutputSlot] = {}
    for slot in readers:
        tensor = slot.source
        if (slot.owner in chosen) != (tensor.owner in chosen):
            if tensor not in converted:
                converted[tensor] = _in_other_float_type(network, tensor)
            slot.reconnect(converted[tensor])
    network.remove_unread(tensor.owner for tensor in converted)


def _in_other_float_type(network: Network, tensor: OutputSlot) -> OutputSlot:
    """A Float16 tensor as Float32, or the other way round."""
    layer = tensor.owner
    dtype = DataType.Float32 if tensor.info.dtype is DataType.Float16 else DataType.Float16
    info = tensor.info.with_type(dtype)
    if tensor.constant is not None:
        return network.add_constant(tensor.constant, info, layer.name)
    return network.add(layers.Cast(), tensor, name=network.step_name(layer.name), info=info, source=layer.source).output
