"""Runs a decoder as it was exported, for a file whose cache has a fixed size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from armconv.accuracy.limits import Precision
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.accuracy.verification.padded_outputs import with_padding_of
from armconv.frontend.interface.caches import FixedCacheModel, fixed
from armconv.frontend.interface.decoders import COUNT_INPUT, POSITION_INPUT, POSITION_OUTPUT
from armconv.ir.graph import Array, Layer
from armconv.parsers.source import SourceModel


class GrowingCache(Framework):
    """Gives the source's framework the filled part of each cache, with a mask and positions to match."""

    errors = (Exception,)

    def __init__(self, model: FixedCacheModel, framework: Framework) -> None:
        super().__init__(cast(SourceModel, model))
        self.title = framework.title
        self._model = model
        self._framework = framework

    def offers(self, name: str) -> bool:
        caches = self._model.decoder.caches
        return all(name != cache.output for cache in caches.values()) and self._framework.offers(name)

    def precision(self, layer: Layer) -> Precision:
        return self._framework.precision(layer)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        caches = self._model.decoder.caches
        pasts = {fixed(cache.output): name for name, cache in caches.items()}
        own = {name: caches[pasts[name]].output if name in pasts else name for name in names}
        own.pop(fixed(POSITION_OUTPUT), None)
        results = dict(zip(own, self._framework.run(self._source_feeds(feeds), list(own.values())), strict=True))
        for name in results.keys() & pasts.keys():
            results[name] = with_padding_of(results[name], np.zeros_like(feeds[fixed(pasts[name])]))
        results[fixed(POSITION_OUTPUT)] = feeds[fixed(POSITION_INPUT)] + feeds.get(fixed(COUNT_INPUT), 1)
        return [results[name] for name in names]

    def _source_feeds(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        decoder = self._model.decoder
        position = int(feeds[fixed(POSITION_INPUT)].item())
        end = position + decoder.step
        fed = {name: values for name, values in feeds.items() if name in self._model.source.inputs}
        for name, cache in decoder.caches.items():
            fed[name] = feeds[fixed(name)].take(range(position), cache.axis)
        for name in decoder.positions:
            fed[name] = np.broadcast_to(np.arange(position, end), self._model.shape_of_positions(name)).copy()
        if decoder.mask:
            fed[decoder.mask] = np.ones((1, end), np.int64)
        if decoder.switch:
            fed[decoder.switch] = np.array([True])
        return fed
