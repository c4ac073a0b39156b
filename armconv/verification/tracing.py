"""Runs a file's network against a reference, one stretch of layers at a time.

At each checkpoint the file's tensor is compared with the reference's and then replaced by it. So no error reaches
beyond the stretch that made it, and the first stretch that disagrees holds the fault.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.graph import Array, Layer, Network, TensorInfo
from armconv.runtime import Execution, decode, encode
from armconv.runtime.encoding import saturate
from armconv.verification.checkpoints import Checkpoint, Place
from armconv.verification.detections import differ_only_by_ties
from armconv.verification.limits import EXACT, ONE_STRETCH, Limit, Precision, is_discrete
from armconv.verification.metrics import absolute_error
from armconv.verification.rounding import Stretch

# The real values of a checkpoint, in the source's layout. Asked once for each tensor, in order, and freely for outputs.
Reference = Callable[[Checkpoint], Array]


@dataclass(frozen=True)
class Step:
    checkpoint: Checkpoint
    # Real values in the file's layout. Where the reference has another number of them, it keeps its own shape.
    expected: Array
    actual: Array
    # The error as a share of the limit: as it is, and without what rounding explains.
    share: float
    unexplained: float

    @property
    def agrees(self) -> bool:
        return self.unexplained <= 1

    def describe(self) -> str:
        """The worst element, at its index in the source's layout."""
        place = self.checkpoint.written
        fits = self.expected.size == self.actual.size
        return describe_difference(
            place.to_source(self.expected) if fits else self.expected, place.to_source(self.actual)
        )


def describe_difference(expected: Array, actual: Array) -> str:
    if expected.shape != actual.shape:
        return f"its shape is {list(actual.shape)}, but should be {list(expected.shape)}"
    index = np.unravel_index(absolute_error(expected, actual).argmax(), expected.shape)
    found, wanted = (f"{side[index]:.6g}" if side.dtype.kind == "f" else side[index] for side in (actual, expected))
    return f"element {list(map(int, index))} is {found}, but should be {wanted}"


def recode(stored: Array, source: TensorInfo, target: TensorInfo) -> Array:
    """The same real values, stored and shaped as `target` says."""
    if not source.same_encoding(target):
        stored = encode(np.atleast_1d(decode(stored, source)), target)
    return stored.reshape(target.shape)


class Tracer:
    def __init__(
        self,
        network: Network,
        precisions: Mapping[Checkpoint, Precision],
        limits: Mapping[Precision, Limit] = ONE_STRETCH,
    ) -> None:
        self._network = network
        self._precisions = precisions
        self._limits = limits
        self._written = {point.written.layer: point for point in precisions}
        self._original = {point.original.layer: point for point in precisions}
        self._released_after = self._plan_releases()
        # The reference's values that a stretch yet to come starts from.
        self._held: dict[str, Array] = {}
        self._inputs: dict[str, Array] = {}

    def limit(self, point: Checkpoint) -> Limit:
        return EXACT if is_discrete(point.written.info) else self._limits[self._precisions[point]]

    def _plan_releases(self) -> dict[Layer, list[str]]:
        order = self._network.topological_order()
        stretch_end = {layer: position for position, layer in enumerate(order)}
        last_use: dict[str, int] = {}
        for layer in reversed(order):
            needed_until = max([stretch_end[layer], *(stretch_end[reader] for reader in layer.consumers)])
            if (point := self._written.get(layer)) is None:
                stretch_end[layer] = needed_until
            elif not point.is_output:
                last_use[point.name] = max(needed_until, last_use.get(point.name, 0))
        released_after = defaultdict(list)
        for name, position in last_use.items():
            released_after[order[position]].append(name)
        return released_after

    def run(self, feeds: Mapping[str, Array], reference: Reference) -> Iterator[Step]:
        execution = Execution(self._network, feeds)
        self._inputs = {layer.name: decode(feeds[layer.name], layer.bound_info) for layer in self._network.inputs}
        for layer in execution:
            if isinstance(layer.kind, layers.DetectionPostProcess):
                self._settle_ties(layer, layer.kind, execution, reference)
            if point := self._written.get(layer):
                yield self._visit(point, execution, reference(point))
            for name in self._released_after.get(layer, ()):
                self._held.pop(name, None)

    def _visit(self, point: Checkpoint, execution: Execution, values: Array) -> Step:
        place = point.written
        actual = np.atleast_1d(decode(execution.values[place.slot], place.info))
        if values.size != actual.size:
            return Step(point, values, actual, math.inf, math.inf)
        expected = saturate(np.atleast_1d(place.from_source(values)), place.info)
        step = self._compare(point, expected, actual)
        if not point.is_output:
            self._held[point.name] = values
            if step.share:
                with np.errstate(all="ignore"):
                    execution.values[place.slot] = encode(expected, place.info).reshape(place.info.shape)
        return step

    def _compare(self, point: Checkpoint, expected: Array, actual: Array) -> Step:
        limit, info = self.limit(point), point.written.info
        error = absolute_error(expected, actual)
        share = unexplained = limit.share(expected, error, info)
        if share > 1:
            # Engines differ in how they pass on what is already undefined.
            undefined = np.isnan(expected) | ~(np.isfinite(expected) | np.isfinite(actual))
            leeway = self._leeway(point)
            with np.errstate(invalid="ignore"):
                unexplained = limit.share(expected, np.where(undefined | (error <= leeway), 0, error - leeway), info)
        return Step(point, expected, actual, share, unexplained)

    def _leeway(self, point: Checkpoint) -> Array:
        """In the file's layout. Either side may be the one that rounds more."""
        coarse = self._precisions[point] is Precision.APPROXIMATE
        ours = self._leeway_at(point.written, self._written, lambda start: start.written, coarse)
        theirs = self._leeway_at(point.original, self._original, lambda start: start.original, coarse)
        return np.asarray(np.maximum(ours, point.written.from_source(point.original.to_source(theirs))))

    def _leeway_at(
        self, end: Place, points: Mapping[Layer, Checkpoint], side: Callable[[Checkpoint], Place], coarse: bool
    ) -> Array:
        def known(layer: Layer) -> Array | None:
            if layer not in points:
                values = self._inputs.get(layer.name)
                return None if values is None else values.reshape(layer.bound_info.shape)
            if (values := self._held.get(points[layer].name)) is None:
                return None
            with np.errstate(all="ignore"):
                stored = encode(np.atleast_1d(side(points[layer]).from_source(values)), layer.output.info)
            return decode(stored, layer.output.info).reshape(layer.output.info.shape)

        return np.broadcast_to(Stretch(end, points, known, coarse).leeway(), end.info.shape or (1,))

    def _settle_ties(
        self, layer: Layer, kind: layers.DetectionPostProcess, execution: Execution, reference: Reference
    ) -> None:
        """Take the reference's detections if they are as good as the file's."""
        bound = {point.written.slot: point for point in map(self._written.get, layer.consumers) if point}
        bound = {slot: point for slot, point in bound.items() if slot.owner is layer}
        ours = [execution.values[slot] for slot in layer.outputs]
        theirs = [reference(bound[slot]) if slot in bound else execution.values[slot] for slot in layer.outputs]
        if not bound or [values.size for values in ours] != [values.size for values in theirs]:
            return
        limit = self.limit(next(iter(bound.values())))
        inputs = [decode(execution.values[slot.source], slot.source.info) for slot in layer.inputs]
        if differ_only_by_ties(kind, inputs, ours, theirs, limit.of_peak or limit.of_rms):
            for slot, values in zip(layer.outputs, theirs, strict=True):
                execution.values[slot] = values.reshape(slot.info.shape)


class NetworkReference:
    """The original network as a reference. It runs only as far as it is asked, and lets go of what it has given."""

    def __init__(self, network: Network, feeds: Mapping[str, Array], checkpoints: list[Checkpoint]) -> None:
        self._execution = Execution(network, feeds)
        self._steps = iter(self._execution)
        self._asks = Counter(point.original.layer for point in checkpoints)
        self._ready: dict[Layer, Array] = {}

    def __call__(self, point: Checkpoint) -> Array:
        place = point.original
        while place.layer not in self._ready:
            if (layer := next(self._steps)) in self._asks:
                self._ready[layer] = self._execution.values[Place(layer).slot]
        stored = self._ready[place.layer]
        self._asks[place.layer] -= 1
        if not self._asks[place.layer] and not point.is_output:
            del self._ready[place.layer]
        return place.to_source(decode(stored, place.info))
