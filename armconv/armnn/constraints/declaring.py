"""The two ways to declare constraints, as a table and beside a workaround, and the entries that many tables use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum

from armconv.armnn.constraints.constraint import FILE_KINDS, Constraint, Predicate, Severity, Workaround, either
from armconv.base.targets import BACKENDS, RELEASES
from armconv.ir.graph import DataType, Kind

ACCELERATED = ("CpuAcc", "GpuAcc")

F32 = DataType.Float32
S32 = DataType.Signed32
S64 = DataType.Signed64
BOOLEAN = DataType.Boolean
SYMM8 = DataType.QSymmS8
SYMM16 = DataType.QSymmS16
FLOATS = (DataType.Float32, DataType.Float16)
ASYMM8 = (DataType.QAsymmU8, DataType.QAsymmS8)
FLOAT_OR_ASYMM8 = (*FLOATS, *ASYMM8)
FLOAT_OR_QUANTIZED = (*FLOAT_OR_ASYMM8, SYMM16)


# A kind takes the entry of the nearest class that is listed, itself or a base.
Table = Mapping[type[Kind], Sequence[Constraint]]


def nearest_entry(table: Table, kind: type[Kind]) -> type[Kind] | None:
    """The class under which a table lists this kind, if it does."""
    return next((base for base in kind.__mro__ if base in table), None)


def from_table(
    table: Table, backends: tuple[str, ...] = BACKENDS, severity: Severity = Severity.UNSUPPORTED
) -> list[Constraint]:
    """The table's constraints, each with the kinds and the backends that it concerns."""
    nearest = {kind: nearest_entry(table, kind) for kind in FILE_KINDS}
    constraints = []
    for listed, entry in table.items():
        kinds = tuple(kind for kind in FILE_KINDS if nearest[kind] is listed)
        constraints += [replace(each, kinds=kinds, backends=backends, severity=severity) for each in entry]
    return constraints


def bug(
    name: str,
    finding: str,
    *roots: type[Kind],
    when: Predicate = lambda view: True,
    backends: tuple[str, ...] = BACKENDS,
    since: str = RELEASES[0],
    fixed_in: str | None = None,
) -> Constraint:
    """A bug of layers of these kinds and their subclasses, with no workaround of its own."""
    kinds = tuple(kind for kind in FILE_KINDS if issubclass(kind, roots))
    return Constraint(name, finding, when, "", kinds, backends, since, fixed_in, Severity.WRONG)


def workaround_for(
    finding: str,
    *roots: type[Kind],
    when: Predicate = lambda view: True,
    backends: tuple[str, ...] = BACKENDS,
    since: str = RELEASES[0],
    fixed_in: str | None = None,
    late: bool = False,
    severity: Severity = Severity.WRONG,
) -> Callable[[Workaround], Constraint]:
    """Declare a bug as `bug` does. The decorated function is its workaround, and gives it its name."""

    def declare(workaround: Workaround) -> Constraint:
        found = bug(workaround.__name__, finding, *roots, when=when, backends=backends, since=since, fixed_in=fixed_in)
        return replace(found, workaround=workaround, late=late, severity=severity)

    return declare


ABSENT = Constraint("kind", "The backend has no such layer.", lambda view: True)
SAME_QUANTIZATION = Constraint(
    "same-quantization",
    "Its output is not quantized as its input is.",
    lambda view: not all(map(view.input.same_encoding, view.outputs)),
)
ALL_QUANTIZED_ALIKE = Constraint(
    "same-quantization",
    "Not all its inputs are quantized as its output is.",
    lambda view: not all(map(view.output.same_encoding, view.inputs)),
)
ONE_TYPE = Constraint(
    "weights-type", "Its inputs differ in type.", lambda view: len({info.dtype for info in view.inputs}) > 1
)


def takes(*types: DataType) -> Constraint:
    """A constraint on the first input's type: it must be one of these."""
    finding = f"Its input is not {either(types)}."
    return Constraint(
        "type", finding, lambda view: view.input.dtype not in types, rules_out_type=True, allowed_types=frozenset(types)
    )


def gives(*types: DataType) -> Constraint:
    """A constraint on the first output's type: it must be one of these."""
    finding = f"Its output is not {either(types)}."
    return Constraint(
        "output-type", finding, lambda view: view.output.dtype not in types, allowed_types=frozenset(types)
    )


def rank_up_to(limit: int) -> Constraint:
    """The first input may have this many axes."""
    return Constraint("rank", f"Its input has more than {limit} axes.", lambda view: view.input.rank > limit)


def one_of(field: str, *choices: Enum, rules_out_type: bool = False) -> Constraint:
    """A field of the descriptor must have one of these values."""
    return Constraint(
        field,
        f"Its {field} is not {either(choices)}.",
        lambda view: getattr(view.kind, field) not in choices,
        field,
        rules_out_type=rules_out_type,
    )


def none_of(field: str, *choices: Enum) -> Constraint:
    """A field of the descriptor may not have any of these values."""
    return Constraint(
        field, f"Its {field} is {either(choices)}.", lambda view: getattr(view.kind, field) in choices, field
    ).described_as_only_for(field, *choices)
