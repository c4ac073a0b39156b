"""The manual's tables, in Markdown, made from the rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from armconv import layers
from armconv.backends.support.format_rules import EVERY_LAYER, FIRST_RELEASE
from armconv.backends.support.gpu_acc import NEVER_RUN
from armconv.backends.support.rule import ABSENT, Rule
from armconv.backends.support.verdicts import rules_of_backend, rules_of_format
from armconv.graph import Kind
from armconv.targets import BACKENDS, DEFAULT_RELEASE, RELEASES

# In a file, Reinterpret is no layer.
KINDS: Sequence[type[Kind]] = [
    value
    for value in (getattr(layers, name) for name in layers.__all__)
    if issubclass(value, Kind) and value is not layers.Reinterpret
]


def support_tables() -> str:
    """What must hold of each kind: on every backend, and then on each."""
    everywhere = [("Every layer", EVERY_LAYER), *((kind.__name__, rules_of_format(kind)) for kind in KINDS)]
    sections = ["## Every backend", _rule_table(everywhere)]
    for backend in BACKENDS:
        sections += [f"## {backend}", *([NEVER_RUN] if backend == "GpuAcc" else [])]
        sections.append(_rule_table((kind.__name__, rules_of_backend(kind, backend)) for kind in KINDS))
    return "\n\n".join(sections) + "\n"


def layer_table() -> str:
    """Each kind's fields, its first release, and the backends that have it in the default release."""
    rows = [
        [
            kind.__name__,
            ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind) if field.init),
            FIRST_RELEASE.get(kind, RELEASES[0]),
            *("yes" if _has_kind(backend, kind) else "no" for backend in BACKENDS),
        ]
        for kind in KINDS
    ]
    return _table(["Layer", "Fields", "Since", *(f"{backend} {DEFAULT_RELEASE}" for backend in BACKENDS)], rows) + "\n"


def _has_kind(backend: str, kind: type[Kind]) -> bool:
    rules = (*rules_of_format(kind), *rules_of_backend(kind, backend))
    return not any(rule.holds is ABSENT.holds and rule.applies_to(DEFAULT_RELEASE) for rule in rules)


def _rule_table(rules_by_name: Iterable[tuple[str, Sequence[Rule]]]) -> str:
    rows = [
        [name, "<br>".join(f"`{rule.name}`: {rule.sentence}" for rule in rules)]
        for name, rules in rules_by_name
        if rules
    ]
    return _table(["Layer", "Rules"], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
