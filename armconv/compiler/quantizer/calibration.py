"""Runs the samples through the float network, one at a time, and collects statistics of its tensors."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

import numpy as np

from armconv.compiler.precision.observing import activations
from armconv.compiler.precision.predicates import is_activation, is_clamp
from armconv.compiler.quantizer.histogram import METHODS, Histogram
from armconv.compiler.quantizer.rounding import Correlations
from armconv.compiler.quantizer.schemes import Scheme
from armconv.frontend.samples import Feeds, Range
from armconv.ir.graph import Array, Layer, Network, OutputSlot
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import matching


@dataclass(frozen=True)
class Calibration:
    """What the samples show about the float network."""

    ranges: dict[OutputSlot, Range] = field(default_factory=dict)
    # The mean over the samples of each tensor that is multiplied by weights.
    means: dict[OutputSlot, Array] = field(default_factory=dict)
    correlations: dict[Layer, Correlations] = field(default_factory=dict)
    # The tensors that held an infinity or a NaN. They have no range.
    not_finite: set[OutputSlot] = field(default_factory=set)


def calibrate(
    network: Network, samples: Iterable[Feeds], scheme: Scheme, method: str, unranged: Set[Layer]
) -> Calibration:
    """Run the samples, and choose each tensor's range by `method`, a key of `METHODS`.

    The `unranged` layers are never quantized with fixed ranges, and so get no statistics that only they would need.
    """
    histograms: dict[OutputSlot, Histogram] = defaultdict(Histogram)
    weighted = [layer for layer in network if isinstance(layer.kind, Weighted)]
    weighted_inputs = [layer.inputs[0].source for layer in weighted]
    means = {tensor: np.zeros(tensor.info.shape, np.float32) for tensor in weighted_inputs}
    counts = dict.fromkeys(means, 0)
    correlations = {
        layer: Correlations(layer) for layer in weighted if Correlations.supports(layer) and layer not in unranged
    }
    clamped = {layer.output: layer.consumers[0].output for layer in network if _is_only_clamped(layer)}
    needless = {x for layer in unranged if set(layer.consumers) <= unranged for x in layer.outputs}
    needless -= {*means, *clamped.values()}
    not_finite = set()
    for tensor, values in activations(network, samples):
        if tensor in clamped or tensor in needless:
            if not np.isfinite(values).all():
                not_finite.add(tensor)
        elif (source := _same_values_as(tensor)) and source not in needless:
            histograms[tensor] = histograms[source]
        else:
            histograms[tensor].add(values)
        if tensor in means and histograms[tensor].is_finite:
            counts[tensor] += 1
            means[tensor] += (values - means[tensor]) / counts[tensor]
            for slot in tensor.connections:
                if slot.index == 0 and slot.owner in correlations:
                    correlations[slot.owner].add(values)
    choose_range = METHODS[method]
    not_finite.update(tensor for tensor, histogram in histograms.items() if not histogram.is_finite)
    # Tensors may share a histogram, and searching one for its range is slow.
    range_of = functools.cache(lambda histogram: choose_range(histogram, scheme))
    ranges = {tensor: range_of(histogram) for tensor, histogram in histograms.items() if histogram.is_finite}
    # What the clamp cuts off need not fit.
    ranges |= {tensor: ranges[result] for tensor, result in clamped.items() if tensor not in not_finite}
    return Calibration(ranges, means, correlations, not_finite)


def _is_only_clamped(layer: Layer) -> bool:
    """Whether the layer is a float product that nothing but a clamp reads."""
    readers = layer.consumers
    return (
        isinstance(layer.kind, Weighted) and is_activation(layer.output) and len(readers) == 1 and is_clamp(readers[0])
    )


def _same_values_as(tensor: OutputSlot) -> OutputSlot | None:
    """The activation of which this one is only a rearrangement, if there is one. Both have the same histogram."""
    if not matching.permutes_values(tensor.owner.kind):
        return None
    source = tensor.owner.inputs[0].source
    return source if is_activation(source) else None
