"""The one record for anything that Arm NN cannot do, and the view of a layer that it is tested on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from armconv.base.targets import BACKENDS, RELEASES, Platform
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.rewrite import MatchContext, Replacement

# The kinds that a file can hold.
FILE_KINDS: Sequence[type[Kind]] = [
    value for value in (getattr(layers, name) for name in layers.__all__) if issubclass(value, Kind) and value.since
]


class Severity(Enum):
    """What happens to a layer that breaks a constraint. The values are those of `armconv check`."""

    # Arm NN turns the layer down, so the next backend in the list gets a chance.
    UNSUPPORTED = "unsupported"
    # Arm NN may accept the layer, and then compute something else or crash. No other backend helps.
    WRONG = "fault"


class LayerView:
    """A layer on a platform. `input` and `output` are the first of each; either stands in for a missing other."""

    def __init__(self, layer: Layer, platform: Platform) -> None:
        self.layer = layer
        self.platform = platform
        self.kind: Any = layer.kind
        self.inputs = layer.input_infos
        self.outputs = layer.output_infos
        self.input = (self.inputs or self.outputs)[0]
        self.output = (self.outputs or self.inputs)[0]

    def producer(self, slot: int = 0) -> Layer:
        """The layer that this input reads."""
        return self.layer.inputs[slot].source.owner

    def are_constant_from(self, first: int) -> bool:
        """Whether the inputs from this slot on are all constants."""
        return all(producing_slot(slot).owner.is_constant for slot in self.layer.inputs[first:])

    def has_unconnected_output(self) -> bool:
        return not all(slot.connection_count for slot in self.layer.outputs)


Predicate = Callable[[LayerView], object]
Workaround = Callable[[MatchContext[Any]], Replacement]


@dataclass(frozen=True)
class Constraint:
    """One limit or bug of Arm NN. `finding` says in a sentence what is wrong with a layer for which `is_broken`."""

    name: str
    finding: str
    is_broken: Predicate
    # The fields of the descriptor that a report shows, with spaces between them.
    fields: str = ""
    kinds: tuple[type[Kind], ...] = ()
    backends: tuple[str, ...] = BACKENDS
    since: str = RELEASES[0]
    # The first release that is known to be free of it.
    fixed_in: str | None = None
    severity: Severity = Severity.UNSUPPORTED
    # Without one, legalization tries its general substitutes, such as computing in float.
    workaround: Workaround | None = None
    # The workaround adds layers that change nothing, so it must come after the last clean-up.
    late: bool = False
    # The layer does not exist in this type, whatever its scales. The quantizer keeps such a layer float.
    rules_out_type: bool = False
    # For the manual: only a layer that has one of these values in each of these fields can break it.
    only_for: tuple[tuple[str, tuple[Enum, ...]], ...] = ()
    # For the manual: the types that pass, if the type is all that it tests.
    allowed_types: frozenset[DataType] | None = None

    def concerns(self, platform: Platform) -> bool:
        """Whether any of the platform's releases has it."""
        return platform.backend in self.backends and platform.overlaps(self.since, self.fixed_in)

    @property
    def releases(self) -> str:
        """The releases that have it, in words, or nothing if those are all."""
        limits = []
        if self.since != RELEASES[0]:
            limits.append(f"from {self.since}")
        if self.fixed_in:
            limits.append(f"before {self.fixed_in}")
        return ", ".join(limits)

    @property
    def sentence(self) -> str:
        """The finding, with the releases that have it."""
        return f"{self.finding[:-1]} ({self.releases})." if self.releases else self.finding

    def before(self, release: str) -> Constraint:
        """The constraint for the releases before this one only."""
        assert release in RELEASES
        return replace(self, fixed_in=release)

    def when(self, case: str, applies: Predicate, fields: str = "") -> Constraint:
        """The constraint for some layers only. `case` describes them, and opens the sentence."""
        return replace(
            self,
            finding=f"{case}, {self.finding[0].lower()}{self.finding[1:]}",
            is_broken=lambda view: applies(view) and self.is_broken(view),
            fields=f"{fields} {self.fields}",
            allowed_types=None,
        )

    def where(self, field: str, *choices: Enum) -> Constraint:
        """The constraint for layers with one of these values in a field of their descriptor."""
        narrowed = self.when(f"For {either(choices)}", lambda view: getattr(view.kind, field) in choices, field)
        return narrowed.described_as_only_for(field, *choices)

    def described_as_only_for(self, field: str, *choices: Enum) -> Constraint:
        """Tell the manual that the predicate holds only with one of these values in a field. It tests the same."""
        return replace(self, only_for=(*self.only_for, (field, choices)))

    def for_types(self, *types: DataType) -> Constraint:
        """The constraint for layers whose first input has one of these types."""
        return self.when(f"With {either(types)} input", lambda view: view.input.dtype in types)


def either(choices: Sequence[Enum]) -> str:
    """The names, as in "A, B or C"."""
    *others, last = [choice.name for choice in choices]
    return f"{', '.join(others)} or {last}" if others else last
