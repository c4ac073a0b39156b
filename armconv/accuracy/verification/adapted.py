"""A source's own framework as the reference for a network whose inputs and outputs are not the source's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from armconv.accuracy.limits import Precision
from armconv.accuracy.verification.checkpoints import Checkpoint
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.accuracy.verification.references import FrameworkReference, Reference
from armconv.accuracy.verification.tracing import ReferenceValues
from armconv.frontend.interface.frames import preprocess
from armconv.frontend.interface.renaming import set_names
from armconv.frontend.interface.values import fixed_values
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.runtime import Execution
from armconv.parsers.source import ParseOptions, SourceModel


class AdaptedReference(Reference):
    """Feeds the framework what the source takes: pictures, the fixed values, and the results of random operators.

    `parsed` is the source as parsed, and `network` is the same with the file's frames and names.
    """

    def __init__(
        self, network: Network, parsed: Network, model: SourceModel, options: ParseOptions, framework: Framework
    ) -> None:
        super().__init__(network)
        self._parsed = parsed
        self._fixed = {
            model.binding_name(name, True): np.array(values)
            for name, (values, _) in fixed_values(model, options).items()
        }
        # The framework starts after each random operator, as it would at a cut.
        self._cuts = {name: model.binding_name(draw.tensor, True) for name, draw in parsed.record.draws.items()}
        cut = parsed.copy()
        set_names(cut, self._cuts, {})
        starts = (*options.input_names, *(draw.tensor for draw in parsed.record.draws.values()))
        self._framework = FrameworkReference(cut, model, dataclasses.replace(options, input_names=starts), framework)
        self.title = self._framework.title
        self.known_differences = self._framework.known_differences

    def offers(self, layer: Layer) -> bool:
        return self._framework.offers(layer)

    def precision(self, layer: Layer) -> Precision:
        return self._framework.precision(layer)

    def run(self, feeds: Feeds, checkpoints: Sequence[Checkpoint]) -> ReferenceValues:
        origins = self.network.record.output_origins
        in_source = {
            point: dataclasses.replace(point, name=origins.get(point.name, point.name)) if point.is_output else point
            for point in checkpoints
        }
        parsed_feeds = self._parsed_feeds(feeds)
        fed = {name: values for name, values in parsed_feeds.items() if name not in self._cuts}
        fed |= self._fixed | self._random_results(parsed_feeds)
        values_at = self._framework.run(fed, list(in_source.values()))
        return lambda point: values_at(in_source[point])

    def _parsed_feeds(self, feeds: Feeds) -> dict[str, Array]:
        """The same sample for the source as parsed."""
        converted = {}
        for layer, own in zip(self.network.inputs, self._parsed.inputs, strict=True):
            frame = self.network.record.frames.get(layer.name)
            values = feeds[layer.name]
            converted[own.name] = preprocess(values, frame, layer.bound_info, own.bound_info) if frame else values
        return converted

    def _random_results(self, feeds: Feeds) -> dict[str, Array]:
        """What each random operator gives. Those that turn uniform numbers into choices run on our runtime."""
        draws = self._parsed.record.draws
        results = {self._cuts[name]: feeds[name] for name, draw in draws.items() if draw.tensor == name}
        pending = {draw.tensor: self._cuts[name] for name, draw in draws.items() if draw.tensor != name}
        if pending:
            execution = Execution(self._parsed, feeds)
            for layer in execution:
                if layer.name in pending and layer.outputs:
                    results[pending.pop(layer.name)] = execution.values[layer.output]
                if not pending:
                    break
        return results
