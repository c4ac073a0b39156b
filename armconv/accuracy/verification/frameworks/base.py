"""What verify needs of a source's own framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from armconv.accuracy.limits import Precision, precision_in_framework
from armconv.ir.graph import Array, Layer
from armconv.parsers.cutting import producers_of
from armconv.parsers.source import SourceModel


class Framework(ABC):
    """Runs a source model on its own framework. Tensors go by the names that the model's parser gives them."""

    # Its name and version.
    title: str
    # What the framework raises for a model that it cannot run.
    errors: ClassVar[tuple[type[Exception], ...]]
    # Whether it gives tensors with their true rank, rather than padded or stripped of axes of size 1.
    keeps_rank: ClassVar[bool] = True
    # By operator, where it is known to depart from the format's definition.
    known_differences: ClassVar[Mapping[str, str]] = {}

    def __init__(self, model: SourceModel) -> None:
        self.producers = producers_of(model.nodes)

    @abstractmethod
    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        """Compute the stored values of these tensors, from a fresh state. Only the operators needed for them run."""

    def cut_draws_to_size(self) -> None:  # noqa: B027
        """From now on, take only the start of what is fed for a random operator whose size depends on the data."""

    def offers(self, name: str) -> bool:
        """Whether it can give this inner tensor, with the meaning that it has in the parsed graph."""
        return name in self.producers

    def precision(self, layer: Layer) -> Precision:
        """How finely it computes what this layer of the parsed graph does."""
        return precision_in_framework(layer)
