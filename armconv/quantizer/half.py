"""Turns a network's layers to float16, but for those whose numbers it cannot hold."""

from __future__ import annotations

import numpy as np

from armconv import layers
from armconv.errors import UsageError
from armconv.graph import DataType, InputSlot, Layer, Network, OutputSlot, TensorInfo
from armconv.layers.recurrent import LstmFamily
from armconv.quantizer import fragile
from armconv.quantizer.calibration import activations
from armconv.quantizer.naming import listed
from armconv.quantizer.partition import choose_narrow, float_inputs, gains_most, is_activation
from armconv.runtime.cost import check_affordable
from armconv.samples import SampleOptions, load_samples
from armconv.targets import Target
from armconv.verification.metrics import finite

_LARGEST = float(np.finfo(np.float16).max)
# Real inputs may give larger values than the trial ones, and a partial sum may be larger than the whole.
_LARGEST_ACTIVATION = _LARGEST / 2
_LARGEST_LIKELY_RESULT = 4096
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
# CpuAcc adds up in float16, where a sum stops growing once it is 2,048 times its terms.
_LONGEST_SUM = 1024
_SQUARE_INSIDE = (layers.BatchNormalization, layers.InstanceNormalization, layers.L2Normalization, layers.Normalization)
# They convert types, turn a rounding error into a jump, or have no float16 form.
_NEVER_HALVED = (
    *(
        layers.Input,
        layers.Output,
        layers.Constant,
        layers.Cast,
        layers.Quantize,
        layers.Dequantize,
        layers.Reinterpret,
    ),
    *(layers.Floor, layers.Comparison, layers.ArgMinMax, layers.DetectionPostProcess, LstmFamily),
)


def check_target(target: Target) -> None:
    if not target.has(layers.Cast):
        raise UsageError(
            f"--fp16 needs the Cast layer, which Arm NN {target.release} lacks: pass --target "
            f"{layers.Cast.since} or later, or keep float32 and set ReduceFp32ToFp16 in the application"
        )


def halve(network: Network) -> None:
    """In place. Inputs and outputs keep their types, and notes name what stays float32."""
    check_affordable(network, "--fp16 has to run the model, to see what float16 can hold.")
    allowed = {layer for layer in network if _has_half_form(layer)}
    for reason, unfit in _unfit_layers(network).items():
        if kept := [layer for layer in network.topological_order() if layer in unfit and layer in allowed]:
            network.note(f"These layers stay float32, as {reason}: {listed(kept)}.")
            allowed.difference_update(kept)
    halved = choose_narrow(network, allowed, set(filter(gains_most, allowed)) or allowed)
    if not halved:
        network.note("No layer was turned to float16.")
    _retype(network, halved)


def _has_half_form(layer: Layer) -> bool:
    if isinstance(layer.kind, _NEVER_HALVED):
        return False
    return bool(float_inputs(layer)) and all(map(is_activation, layer.outputs))


def _unfit_layers(network: Network) -> dict[str, set[Layer]]:
    peaks = _trial_peaks(network)
    large = _around([tensor for tensor, seen in peaks.items() if max(seen) > _LARGEST_ACTIVATION])
    small = _around([tensor for tensor, seen in peaks.items() if any(0 < peak < _SMALLEST_NORMAL for peak in seen)])
    for layer in network:
        constants = list(map(fragile.peak, fragile.constants_of(layer)))
        if any(not peak <= _LARGEST for peak in constants):
            large.add(layer)
        # A bias that vanishes is lost in the sum anyway.
        if any(0 < peak < _SMALLEST_NORMAL for peak in (constants[:1] if gains_most(layer) else constants)):
            small.add(layer)
    variances = fragile.variances(network) | {layer for layer in network if isinstance(layer.kind, _SQUARE_INSIDE)}
    return {
        "they carry a mask or another constant that overflows float16": fragile.masks(network, _LARGEST_ACTIVATION),
        "a normalization's variance or epsilon can overflow or vanish in float16": variances,
        "their weights or activations overflow float16": large,
        "their weights or activations vanish in float16": small,
        "their sums are too long or too large for float16": {layer for layer in network if _sums_badly(layer, peaks)},
        "they compute whole numbers, which float16 holds only up to 2,048": fragile.whole_numbers(network),
    }


def _around(tensors: list[OutputSlot]) -> set[Layer]:
    return {layer for tensor in tensors for layer in (tensor.owner, *tensor.owner.consumers)}


def _sums_badly(layer: Layer, peaks: dict[OutputSlot, list[float]]) -> bool:
    kind = layer.kind
    if isinstance(kind, layers.Reduce) and kind.operation in (layers.ReduceOperation.Sum, layers.ReduceOperation.Mean):
        terms = layer.input_infos[0].size // layer.output.info.size
    elif isinstance(kind, layers.Pooling2d | layers.Pooling3d) and kind.algorithm is not layers.PoolingAlgorithm.Max:
        terms = int(np.prod(kind.size))
    else:
        return False
    return terms > _LONGEST_SUM or terms * max(peaks.get(layer.output, [0])) > _LARGEST


def _trial_peaks(network: Network) -> dict[OutputSlot, list[float]]:
    """The largest magnitude of each tensor on noise, in each range that models take pictures in."""
    trials = [_peaks_on_noise(network, bounds) for bounds in ((-1, 1), (0, 1), (0, 255))]
    last = next(filter(gains_most, reversed(network.topological_order())), None)
    # A file does not say which range is meant, but absurd results show that the widest is not.
    if last and trials[-1].get(last.output, 0) > _LARGEST_LIKELY_RESULT:
        trials.pop()
    return {tensor: [trial[tensor] for trial in trials] for tensor in trials[0]}


def _peaks_on_noise(network: Network, bounds: tuple[int, int]) -> dict[OutputSlot, float]:
    """What float32 cannot hold either does not count."""
    pictures = [layer.name for layer in network.inputs if _is_picture(layer.output.info)]
    noise = load_samples(network, SampleOptions(seed=sum(bounds), ranges=dict.fromkeys(pictures, bounds)))
    return {tensor: fragile.peak(finite(values)) for tensor, values in activations(network, noise)}


def _is_picture(info: TensorInfo) -> bool:
    return info.dtype.is_float and info.rank == 4 and bool({1, 3} & {info.shape[1], info.shape[3]})


def _retype(network: Network, halved: set[Layer]) -> None:
    readers = [slot for layer in network.topological_order() for slot in float_inputs(layer)]
    for tensor in (slot for layer in halved for slot in layer.outputs):
        tensor.info = tensor.info.with_type(DataType.Float16)
    converted: dict[OutputSlot, OutputSlot] = {}
    for slot in readers:
        if (slot.owner in halved) != (slot.source.owner in halved):
            _convert(network, slot, converted)
    network.remove_unread(tensor.owner for tensor in converted)


def _convert(network: Network, slot: InputSlot, converted: dict[OutputSlot, OutputSlot]) -> None:
    """Make the slot read the other float type. All readers of a tensor share one conversion."""
    tensor, layer = slot.source, slot.source.owner
    if tensor not in converted:
        info = tensor.info.with_type(DataType.Float32 if tensor.info.dtype is DataType.Float16 else DataType.Float16)
        if isinstance(layer.kind, layers.Constant):
            converted[tensor] = network.add_constant(layer.kind.value, info, layer.name)
        else:
            name = network.step_name(layer.name)
            converted[tensor] = network.add(layers.Cast(), tensor, name=name, info=info, source=layer.source).output
    tensor.disconnect(slot)
    converted[tensor].connect(slot)
