"""The manual's tables, in Markdown, made from the constraints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from armconv import layers
from armconv.backends.constraints.constraint import FILE_KINDS, Constraint, Severity
from armconv.backends.constraints.declaring import ABSENT
from armconv.backends.constraints.registry import CONSTRAINTS
from armconv.graph import Kind
from armconv.targets import BACKENDS, DEFAULT_RELEASE, Platform

# In a file, Reinterpret is no layer.
KINDS: Sequence[type[Kind]] = [kind for kind in FILE_KINDS if kind is not layers.Reinterpret]


def support_tables() -> str:
    """What makes Arm NN turn a layer down: on every backend, and then on each."""
    limits = [constraint for constraint in CONSTRAINTS if constraint.severity is Severity.UNSUPPORTED]
    everywhere = [constraint for constraint in limits if constraint.backends == BACKENDS]
    sections = ["## Every backend", _table_by_kind(everywhere)]
    for backend in BACKENDS:
        own = [
            constraint for constraint in limits if backend in constraint.backends and constraint.backends != BACKENDS
        ]
        sections += [f"## {backend}", _table_by_kind(own)]
    return "\n\n".join(sections) + "\n"


def bug_table() -> str:
    """What Arm NN accepts and gets wrong."""
    rows = [
        [f"`{bug.name}`", _kind_names(bug), ", ".join(bug.backends), bug.releases or "all", bug.finding]
        for bug in CONSTRAINTS
        if bug.severity is Severity.WRONG
    ]
    return _table(["Name", "Layers", "Backends", "Releases", "What goes wrong"], rows) + "\n"


def layer_table() -> str:
    """Each kind's fields, its first release, and the backends that have it in the default release."""
    rows = [
        [
            kind.__name__,
            ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind) if field.init),
            str(kind.since),
            *("yes" if _has_kind(backend, kind) else "no" for backend in BACKENDS),
        ]
        for kind in KINDS
    ]
    return _table(["Layer", "Fields", "Since", *(f"{backend} {DEFAULT_RELEASE}" for backend in BACKENDS)], rows) + "\n"


def _has_kind(backend: str, kind: type[Kind]) -> bool:
    constraints = CONSTRAINTS.concerning(kind, Platform.exactly(backend, DEFAULT_RELEASE))
    return not any(constraint.name in (ABSENT.name, "release") for constraint in constraints)


def _kind_names(constraint: Constraint) -> str:
    """Without the older spellings of a kind that is named itself."""
    kinds = constraint.kinds
    return ", ".join(kind.__name__ for kind in kinds if not any(base in kinds for base in kind.__mro__[1:]))


def _table_by_kind(constraints: Sequence[Constraint]) -> str:
    general = [constraint for constraint in constraints if len(constraint.kinds) == len(FILE_KINDS)]
    groups = {"Every layer": general}
    for kind in KINDS:
        groups[kind.__name__] = [each for each in constraints if kind in each.kinds and each not in general]
    rows = [
        [name, "<br>".join(f"`{constraint.name}`: {constraint.sentence}" for constraint in group)]
        for name, group in groups.items()
        if group
    ]
    return _table(["Layer", "Turned down if"], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
