"""Converts a network's layers to float16, except those whose values it cannot hold."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from armconv.base.errors import MismatchError
from armconv.base.options.groups import TaskOptions
from armconv.compiler.float16 import ranges as float16_ranges
from armconv.compiler.float16.choosing import layers_to_keep
from armconv.compiler.float16.ranges import LARGEST, MARGIN, SMALLEST_NORMAL
from armconv.compiler.float16.simulation import summed_terms
from armconv.compiler.float16.trials import Trials, run_trials
from armconv.compiler.goal import Goal
from armconv.compiler.precision import range_sensitive
from armconv.compiler.precision.frames import frame_conversions
from armconv.compiler.precision.naming import NameResolver, list_names
from armconv.compiler.precision.partition import choose_low_precision
from armconv.compiler.precision.predicates import float_inputs, is_activation, is_compute_heavy
from armconv.frontend.samples import Samples, load_samples
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Mark, Network, OutputSlot
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.lowering.matching import has_operation
from armconv.ir.runtime.cost import check_affordable

_LARGEST_ACTIVATION = LARGEST / MARGIN
# CpuAcc adds up in float16, where a sum stops growing once it is 2,048 times its terms.
_LONGEST_SUM = 1024
# A mask that float16 holds, and that no score makes up for.
_SOFT_MASK = -(2.0**14)
_LARGEST_SCORE_BIAS = 1000
# As many as verify takes. A larger network gets one.
_RANDOM_SAMPLES = 3
_SMALL_MULTIPLY_ACCUMULATES = 2 * 10**9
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
    # These have no float16 version.
    layers.DetectionPostProcess,
    LstmFamily,
)


def convert_to_fp16(network: Network, goal: Goal) -> None:
    """Convert the network in place. Inputs and outputs keep their types, and notes name what stays float32."""
    assert goal.source is not None
    cost = check_affordable(network, "--fp16 has to run the model, to see what float16 can hold.")
    names = NameResolver(goal.source, network)
    named = {layer for name in goal.aims.keep_float for layer in names.layers(name, "--keep-float")}
    is_small = cost.multiply_accumulates <= _SMALL_MULTIPLY_ACCUMULATES
    samples = load_samples(network, goal.samples, _RANDOM_SAMPLES if is_small else 1)
    _soften_constant_masks(network)
    order = network.topological_order()
    allowed = {layer for layer in network if _may_be_fp16(layer)}
    trials = run_trials(network, samples if goal.samples.inputs else None)
    unbounded, assumed = float16_ranges.follow_unbounded_inputs(network)
    reasons = {"--keep-float names them": named, **_unsafe_layers(network, trials)}
    reasons["they compute with an input whose range is not known (state it with --input-range)"] = unbounded
    for reason, unsafe in reasons.items():
        kept = [layer for layer in order if layer in unsafe and layer in allowed]
        if kept:
            network.note(f"These layers stay float32 because {reason}: {list_names(kept)}.")
            allowed.difference_update(kept)
    required = set(filter(is_compute_heavy, allowed)) or allowed

    def choose(kept: Collection[Layer]) -> set[Layer]:
        return choose_low_precision(network, allowed.difference(kept), required.difference(kept))

    # What a file was made for earlier stays on its record, where verify will read it.
    aims = TaskOptions.of(network.record.provenance, goal.aims)
    imprecise = layers_to_keep(network, goal.source, aims, samples, choose)
    if imprecise:
        _note_imprecise(network, imprecise, aims.min_snr, samples)
    chosen = choose(imprecise)
    if imprecise and not chosen and goal.aims.min_snr is not None:
        raise MismatchError(
            f"no choice of float16 layers reaches {goal.aims.min_snr:g} dB",
            way_out="Lower --min-snr, or convert without --fp16.",
        )
    if not chosen:
        network.note("No layer was converted to float16.")
    else:
        _note_assumed_ranges(network, assumed, trials)
    # A frame is dequantized straight to float16, which saves a Cast.
    frames = {layer for layer in frame_conversions(network) if chosen.issuperset(layer.consumers)}
    _retype(network, chosen | frames)


def _note_imprecise(network: Network, kept: Sequence[Layer], min_snr: float | None, samples: Samples) -> None:
    limit = "verify's limit" if min_snr is None else f"{min_snr:g} dB"
    advice = " To choose by real inputs, pass --input." if samples.random_inputs else ""
    network.note(
        f"These layers stay float32 because the device rounds and adds up in float16, which would take the outputs "
        f"too near {limit} on {samples.description}: {list_names(kept)}.{advice}"
    )


def _note_assumed_ranges(network: Network, assumed: Collection[Layer], trials: Trials) -> None:
    names = [layer.name for layer in network.inputs if layer in assumed and layer.name in trials.ranges]
    if names:
        ranges = [f"{name!r} from {trials.ranges[name][0]:g} to {trials.ranges[name][1]:g}" for name in names]
        network.note(
            f"The float16 layers assume {' and '.join(ranges)}, and may overflow far outside that: "
            "state the real range with --input-range."
        )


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
                add.become_intermediate()


def _may_be_fp16(layer: Layer) -> bool:
    if isinstance(layer.kind, _NEVER_FP16) or Mark.NEEDS_FLOAT32 in layer.marks:
        return False
    return bool(float_inputs(layer)) and all(map(is_activation, layer.outputs))


def _unsafe_layers(network: Network, trials: Trials) -> dict[str, set[Layer]]:
    """The layers that must stay float32, by the reason that the user is given."""
    peaks = trials.peaks
    large = [tensor for tensor, peak in peaks.items() if peak > _LARGEST_ACTIVATION]
    overflowing = _neighbours([*large, *float16_ranges.large_tensors(network, peaks)])
    underflowing = _neighbours([tensor for run in trials.on_noise for tensor in run if _underflows(run[tensor])])
    for layer in network:
        constant_peaks = [range_sensitive.peak(values) for values in range_sensitive.constants_of(layer)]
        if not all(peak <= LARGEST for peak in constant_peaks):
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
        f"their weights or activations overflow float16, or come near its limit of {LARGEST:,.0f}": overflowing,
        f"their weights or activations underflow float16, being all below {SMALLEST_NORMAL:.1e}": underflowing,
        f"their sums have more than {_LONGEST_SUM:,} terms, or overflow float16": sums,
        "they compute whole numbers, which float16 holds only up to 2,048": integers,
        "small values would vanish before a logarithm or a division": float16_ranges.vanishing_layers(network),
        "a discontinuity, a pole or a difference would show float16's rounding": float16_ranges.exact_layers(network),
    }


def _underflows(peak: float) -> bool:
    return 0 < peak < SMALLEST_NORMAL


def _neighbours(tensors: list[OutputSlot]) -> set[Layer]:
    """The layers that compute these tensors, and the readers of those layers."""
    return {layer for tensor in tensors for layer in (tensor.owner, *tensor.owner.consumers)}


def _has_unsafe_sum(layer: Layer, peaks: dict[OutputSlot, float]) -> bool:
    if not isinstance(layer.kind, layers.Reduce | layers.Pooling2d | layers.Pooling3d):
        return False
    terms = summed_terms(layer)
    return terms > _LONGEST_SUM or terms * peaks.get(layer.output, 0) > LARGEST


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
    return network.add_near(layer, layers.Cast(), tensor, info=info).output
