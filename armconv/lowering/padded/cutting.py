"""Finds where to cut a network so that no size in it depends on the data, and nothing suppresses boxes."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from armconv import layers
from armconv.graph import Layer, OutputSlot, names
from armconv.layers.ordering import Listing

# A cut with no more outputs than boxes and scores is not moved any earlier.
_FEW_OUTPUTS = 2


def advise_cut(ends: Sequence[OutputSlot]) -> str:
    """The sentence that gives the flags for a cut before these tensors' variable sizes, or "" if there is none."""
    tensors = dict.fromkeys(names.split_transposed(layer.name)[0] for layer in _narrow_cut(ends))
    flags = " ".join(f"--output-name {shlex.quote(tensor)}" for tensor in tensors)
    return f"To convert the part before, and do the rest in your application, pass: {flags}" if flags else ""


def latest_listing(ends: Sequence[OutputSlot]) -> Layer:
    """The last layer before these tensors that lists positions, and so decides their sizes."""
    pending = [slot.owner for slot in ends]
    seen = set(pending)
    while pending:
        layer = pending.pop()
        if not isinstance(layer.kind, Listing):
            pending += [producer for producer in layer.producers if producer not in seen]
            seen.update(layer.producers)
    return max(seen, key=lambda layer: (isinstance(layer.kind, Listing), layer.guid))


def _narrow_cut(ends: Sequence[OutputSlot]) -> list[Layer]:
    """The latest cut with few outputs, or else the one with the fewest. It leaves no matrix product behind."""
    order = ends[0].owner.network.topological_order()
    computed: set[Layer] = set()
    variable: set[Layer] = set()
    for layer in order:
        if isinstance(layer.kind, layers.Input) or not computed.isdisjoint(layer.producers):
            computed.add(layer)
        if isinstance(layer.kind, Listing | layers.DetectionPostProcess) or not variable.isdisjoint(layer.producers):
            variable.add(layer)

    def needed(candidates: Iterable[Layer]) -> set[Layer]:
        # The application has the inputs and the constants.
        return {layer for layer in candidates if layer in computed and not isinstance(layer.kind, layers.Input)}

    cut = needed(slot.owner for slot in ends)
    for layer in reversed(order):
        if layer in cut and (layer in variable or names.is_step(layer.name)):
            cut = cut - {layer} | needed(layer.producers)
    best = cut
    for layer in reversed(order):
        if len(best) <= _FEW_OUTPUTS:
            break
        if layer in cut and not _multiplies_matrices(layer):
            cut = cut - {layer} | needed(layer.producers)
            if 0 < len(cut) < len(best) and not any(names.is_step(each.name) for each in cut):
                best = cut
    return [layer for layer in order if layer in best]


def _multiplies_matrices(layer: Layer) -> bool:
    return layer.kind.multiply_accumulates(layer.input_infos, layer.outputs[0].info) > 0
