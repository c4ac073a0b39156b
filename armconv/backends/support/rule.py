"""What a support rule is, and the forms of rule that every backend uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from armconv import layers as kinds
from armconv.graph import DataType, Kind, Layer, OutputSlot
from armconv.targets import RELEASES

FLOATS = (DataType.Float32, DataType.Float16)
BYTES = (DataType.QAsymmU8, DataType.QAsymmS8)
F32, S32, S64, BOOLEAN = DataType.Float32, DataType.Signed32, DataType.Signed64, DataType.Boolean
SYMM8, SYMM16 = DataType.QSymmS8, DataType.QSymmS16
USUAL = (*FLOATS, *BYTES)
REAL = (*USUAL, SYMM16)

# For a limit of 20.08 that 23.08 lacks, where nothing says which release between them lifted it.
AT_THE_LATEST = "23.08"


class Facts:
    """A layer as rules see it. `x` is its first input and `y` its first output; each stands in for a missing other."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.kind: Any = layer.kind
        self.inputs, self.outputs = layer.input_infos, layer.output_infos
        self.x, self.y = (self.inputs or self.outputs)[0], (self.outputs or self.inputs)[0]

    def is_constant(self, first: int) -> bool:
        """Whether the inputs from this slot on are all constants."""
        return all(isinstance(stored_by(slot.source).kind, kinds.Constant) for slot in self.layer.inputs[first:])


def stored_by(source: OutputSlot) -> Layer:
    """The layer whose bytes these are, behind any overridden slots."""
    while isinstance(source.owner.kind, kinds.Reinterpret):
        source = source.owner.inputs[0].source
    return source.owner


Predicate = Callable[[Facts], object]


@dataclass(frozen=True)
class Rule:
    """What must hold of a layer. `fields` names the parts of its descriptor that a refusal shows."""

    name: str
    sentence: str
    holds: Predicate
    fields: str = ""
    # The first release that is free of the rule.
    lifted_in: str | None = None
    silent: bool = False

    def applies_to(self, release: str) -> bool:
        return self.lifted_in is None or release < self.lifted_in

    def before(self, release: str) -> Rule:
        assert release in RELEASES
        return replace(self, sentence=f"{self.sentence[:-1]} (before {release}).", lifted_in=release)

    def or_wrong(self) -> Rule:
        return replace(self, sentence=f"{self.sentence[:-1]}, or its results are wrong.", silent=True)

    def when(self, case: str, applies: Predicate, fields: str = "") -> Rule:
        """The rule for some layers only. `case` describes them, and opens the sentence."""
        return replace(
            self,
            sentence=f"{case}, {self.sentence[0].lower()}{self.sentence[1:]}",
            holds=lambda it: not applies(it) or self.holds(it),
            fields=f"{fields} {self.fields}",
        )

    def where(self, field: str, *choices: Enum) -> Rule:
        return self.when(f"For {either(choices)}", lambda it: getattr(it.kind, field) in choices, field)

    def for_types(self, *types: DataType) -> Rule:
        return self.when(f"With {either(types)} input", lambda it: it.x.dtype in types)


# A kind takes the rules of the nearest class that is listed, itself or a base.
Rules = Mapping[type[Kind], Sequence[Rule]]
ABSENT = Rule("kind", "The backend has no such layer.", lambda it: False)
SAME_QUANTIZATION = Rule(
    "same-quantization",
    "Its output is quantized as its input is.",
    lambda it: all(map(it.x.same_encoding, it.outputs)),
)
ALL_QUANTIZED_ALIKE = Rule(
    "same-quantization",
    "All its inputs are quantized as its output is.",
    lambda it: all(map(it.y.same_encoding, it.inputs)),
)
ONE_TYPE = Rule("weights-type", "All its inputs have one type.", lambda it: len({x.dtype for x in it.inputs}) == 1)


def either(choices: Iterable[object]) -> str:
    *others, last = [choice.name if isinstance(choice, Enum) else str(choice) for choice in choices]
    return f"{', '.join(others)} or {last}" if others else last


def takes(*types: DataType) -> Rule:
    return Rule("type", f"It takes {either(types)}.", lambda it: it.x.dtype in types)


def gives(*types: DataType) -> Rule:
    return Rule("output-type", f"It gives {either(types)}.", lambda it: it.y.dtype in types)


def rank_up_to(limit: int) -> Rule:
    return Rule("rank", f"Its input has at most {limit} axes.", lambda it: it.x.rank <= limit)


def one_of(field: str, *choices: Enum) -> Rule:
    sentence = f"Its {field} is {either(choices)}."
    return Rule(field, sentence, lambda it: getattr(it.kind, field) in choices, field)


def none_of(field: str, *choices: Enum) -> Rule:
    sentence = f"Its {field} is not {either(choices)}."
    return Rule(field, sentence, lambda it: getattr(it.kind, field) not in choices, field)
