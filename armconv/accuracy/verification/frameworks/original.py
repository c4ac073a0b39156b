"""Runs an exported model on the framework that it was exported from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from armconv.accuracy.limits import Precision
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.frontend.exporting.calling import quietly
from armconv.frontend.exporting.origin import Original
from armconv.ir.graph import Array, Layer
from armconv.parsers.source import SourceModel


class OriginalFramework(Framework):
    """The model before its export, which has the same inputs and outputs, and no inner tensor in common."""

    errors = (Exception,)

    def __init__(self, model: SourceModel, original: Original) -> None:
        super().__init__(model)
        self.title = original.title
        self._model = model
        self._original = original

    def offers(self, name: str) -> bool:
        return False

    def precision(self, layer: Layer) -> Precision:
        return max(super().precision(layer), Precision.FLOAT16 if self._original.is_half else Precision.FLOAT32)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        bound = {self._model.binding_name(name, True): values for name, values in feeds.items()}
        with quietly():
            results = self._original.run(bound)
        return [results[self._model.binding_name(name, False)] for name in names]
