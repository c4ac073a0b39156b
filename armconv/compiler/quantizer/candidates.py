"""Exposes a detector's candidates, its boxes and scores before suppression, so that their loss can be measured.

The final boxes will not do: with one box more or less, every later box differs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from armconv.accuracy.quality import OutputQuality
from armconv.compiler.precision.predicates import is_activation
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.graph.walks import with_ancestors, with_descendants
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.ordering import Listing, NonMaxSuppression
from armconv.ir.rewrite.axes import data_slots


class Candidates(NamedTuple):
    """The names of the outputs that were added, and of the detections that they are judged in place of."""

    added: frozenset[str] = frozenset()
    detections: frozenset[str] = frozenset()

    def judged(self, quality: Iterable[OutputQuality]) -> list[OutputQuality]:
        """The outputs whose signal-to-noise ratio means something."""
        return [output for output in quality if output.name not in self.detections]


def expose_candidates(network: Network) -> Candidates:
    """Add an output for each tensor from which the detections are chosen, unless weights follow a choice."""
    order = network.topological_order()
    suppressions = [x for x in order if isinstance(x.kind, NonMaxSuppression | layers.DetectionPostProcess)]
    if not suppressions:
        return Candidates()
    suppressed = with_descendants(suppressions)
    detections = [layer for layer in network.outputs if layer in suppressed]
    products = [layer for layer in order if isinstance(layer.kind, Weighted)]
    predicted = with_descendants(products)
    chosen = with_descendants([*suppressions, *filter(_decides, predicted)]) & with_ancestors(detections)
    if not chosen.isdisjoint(products):
        return Candidates()
    read = [slot.source for layer in order if layer in chosen for slot in layer.inputs]
    tensors = [_whole(x) for x in read if x.owner in predicted and x.owner not in chosen and is_activation(x)]
    added = set()
    for tensor in dict.fromkeys(tensors):
        name = f"{tensor.owner.name} (before suppression)"
        if name not in added:
            network.add_output(name, tensor, max(layer.binding_id for layer in network.outputs) + 1)
            added.add(name)
    return Candidates(frozenset(added), frozenset(layer.name for layer in detections if added))


def _decides(layer: Layer) -> bool:
    is_discrete = any(not (info.dtype.is_float or info.dtype.is_quantized) for info in layer.output_infos)
    return is_discrete or isinstance(layer.kind, Listing)


def _whole(tensor: OutputSlot) -> OutputSlot:
    """The tensor that this one is taken from, such as all scores for those of one class."""
    while tensor.owner.kind.selects_values and len(data_slots(tensor.owner)) == 1:
        tensor = tensor.owner.inputs[0].source
    return tensor


def remove_candidates(network: Network, candidates: Candidates) -> None:
    """Remove the outputs that `expose_candidates` added."""
    for layer in network.outputs:
        if layer.name in candidates.added:
            network.remove(layer)
    network.remove_unread()
