"""The manual's tables, in Markdown, made from the constraints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from armconv.armnn.constraints.constraint import FILE_KINDS, Constraint, Severity
from armconv.armnn.constraints.declaring import ABSENT
from armconv.armnn.constraints.registry import CONSTRAINTS
from armconv.base.targets import BACKENDS, DEFAULT_RELEASE, Platform
from armconv.ir import layers
from armconv.ir.graph import Kind

# In a file, Reinterpret is no layer.
KINDS: Sequence[type[Kind]] = [kind for kind in FILE_KINDS if kind is not layers.Reinterpret]


def support_table() -> str:
    """What makes Arm NN turn a layer down: a row for each kind and each constraint that such a layer can break."""
    limits = [constraint for constraint in CONSTRAINTS if constraint.severity is Severity.UNSUPPORTED]
    general = [constraint for constraint in limits if len(constraint.kinds) == len(FILE_KINDS)]
    rows = [_support_row("Every layer", constraint, constraint.backends) for constraint in general]
    for kind in KINDS:
        possible = [each for each in limits if each not in general and _can_break(kind, each)]
        for constraint in possible:
            backends = [backend for backend in constraint.backends if not _is_implied(constraint, backend, possible)]
            if backends:
                rows.append(_support_row(kind.__name__, constraint, backends))
    return markdown_table(["Layer", "Backends", "Releases", "Name", "Turned down if"], rows) + "\n"


def _support_row(layer: str, constraint: Constraint, backends: Sequence[str]) -> list[str]:
    where = "all" if tuple(backends) == BACKENDS else ", ".join(backends)
    return [layer, where, constraint.releases or "all", f"`{constraint.name}`", constraint.finding]


def _can_break(kind: type[Kind], constraint: Constraint) -> bool:
    """Not if the constraint ended before the kind came, or is for other operations than the kind's only one."""
    if kind not in constraint.kinds:
        return False
    if constraint.name != "release" and constraint.fixed_in and constraint.fixed_in <= str(kind.since):
        return False
    fixed = {field.name: field.default for field in dataclasses.fields(kind) if not field.init}
    return all(fixed[field] in values for field, values in constraint.only_for if field in fixed)


def _is_implied(constraint: Constraint, backend: str, others: Sequence[Constraint]) -> bool:
    """Whether the backend has another constraint that turns down all that this one does, in all its releases."""
    for other in others:
        lasts_as_long = other.fixed_in is None or (constraint.fixed_in and constraint.fixed_in <= other.fixed_in)
        if other is constraint or backend not in other.backends or other.since > constraint.since or not lasts_as_long:
            continue
        if other.name == ABSENT.name and constraint.name != "release":
            return True
        ours, theirs = constraint.allowed_types, other.allowed_types
        if other.name == constraint.name and ours and theirs and theirs < ours:
            return True
    return False


def bug_table() -> str:
    """What Arm NN accepts and gets wrong."""
    rows = [
        [f"`{bug.name}`", _kind_names(bug), ", ".join(bug.backends), bug.releases or "all", bug.finding]
        for bug in CONSTRAINTS
        if bug.severity is Severity.WRONG
    ]
    return markdown_table(["Name", "Layers", "Backends", "Releases", "What goes wrong, or when"], rows) + "\n"


def layer_table() -> str:
    """Each kind's fields, its first release, and the backends that have it in the default release."""
    rows = [
        [
            kind.__name__,
            ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind) if field.init and not field.kw_only),
            str(kind.since),
            *("yes" if _has_kind(backend, kind) else "no" for backend in BACKENDS),
        ]
        for kind in KINDS
    ]
    return (
        markdown_table(["Layer", "Fields", "Since", *(f"{backend} {DEFAULT_RELEASE}" for backend in BACKENDS)], rows)
        + "\n"
    )


def _has_kind(backend: str, kind: type[Kind]) -> bool:
    constraints = CONSTRAINTS.concerning(kind, Platform.exactly(backend, DEFAULT_RELEASE))
    return not any(constraint.name in (ABSENT.name, "release") for constraint in constraints)


def _kind_names(constraint: Constraint) -> str:
    """Without the older spellings of a kind that is named itself."""
    kinds = constraint.kinds
    return ", ".join(kind.__name__ for kind in kinds if not any(base in kinds for base in kind.__mro__[1:]))


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The rows under their headings, without a line break at the end."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
