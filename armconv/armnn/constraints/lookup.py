"""Finds the constraints that a layer breaks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum

from armconv.armnn.constraints.constraint import FILE_KINDS, Constraint, LayerView, Severity
from armconv.base.frozen import frozen
from armconv.base.targets import Platform
from armconv.ir.graph import Kind, Layer, TensorInfo

_TENSORS_SHOWN = 4
_NOT_A_FILE_KIND = Constraint("kind", "No release of Arm NN has such a layer.", lambda view: True)


@frozen
class Violation:
    """A constraint, and a layer that breaks it."""

    constraint: Constraint
    layer: Layer

    @property
    def is_unsupported(self) -> bool:
        return self.constraint.severity is Severity.UNSUPPORTED

    @property
    def actual(self) -> str:
        """The layer's values that matter: fields of its descriptor, and its tensors."""
        parts = []
        for name in dict.fromkeys(self.constraint.fields.split()):
            value = getattr(self.layer.kind, name)
            parts.append(f"{name} {value.name if isinstance(value, Enum) else value}")
        return "; ".join([*parts, describe_tensors(self.layer)])

    def __str__(self) -> str:
        # The releases that have the constraint are left out, as the first without it may have another.
        return f"{self.constraint.finding} Here: {self.actual}."


def describe_tensors(layer: Layer) -> str:
    """The layer's inputs and outputs, on one line."""
    return " -> ".join(_listed(side) for side in (layer.input_infos, layer.output_infos) if side)


def _listed(infos: Sequence[TensorInfo]) -> str:
    more = len(infos) - _TENSORS_SHOWN
    return ", ".join(map(str, infos[:_TENSORS_SHOWN])) + (f" and {more} more" if more > 0 else "")


class ConstraintSet:
    """Constraints, the narrowest first, indexed by kind and platform."""

    def __init__(self, constraints: Iterable[Constraint]) -> None:
        self._constraints = tuple(constraints)
        self._index: dict[tuple[type[Kind], Platform], Sequence[Constraint]] = {}

    def __iter__(self) -> Iterator[Constraint]:
        return iter(self._constraints)

    def concerning(self, kind: type[Kind], platform: Platform) -> Sequence[Constraint]:
        """The constraints that a layer of this kind must meet on the platform."""
        if (kind, platform) not in self._index:
            found = [each for each in self._constraints if kind in each.kinds and each.concerns(platform)]
            self._index[kind, platform] = found if kind in FILE_KINDS else [_NOT_A_FILE_KIND]
        return self._index[kind, platform]

    def violations(self, layer: Layer, platform: Platform) -> list[Violation]:
        """What a valid layer breaks on the platform. Of several constraints with one name, only the first is given."""
        constraints = self.concerning(type(layer.kind), platform)
        view = LayerView(layer, platform)
        broken: dict[str, Violation] = {}
        for constraint in constraints:
            if constraint.name not in broken and constraint.is_broken(view):
                broken[constraint.name] = Violation(constraint, layer)
        return list(broken.values())
