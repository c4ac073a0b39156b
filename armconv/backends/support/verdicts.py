"""Applies the rules to a layer or a network."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from armconv.backends.support import (
    compute_library,
    compute_library_windows,
    cpu_acc,
    cpu_ref,
    format_rules,
    gpu_acc,
    wrong_results,
)
from armconv.backends.support.rule import ABSENT, Facts, Rule, Rules
from armconv.graph import Kind, Layer, Network, TensorInfo
from armconv.targets import RELEASES

_TABLES = {
    "CpuRef": (cpu_ref.RULES,),
    "CpuAcc": (compute_library.RULES, compute_library_windows.RULES, cpu_acc.RULES),
    "GpuAcc": (compute_library.RULES, compute_library_windows.RULES, gpu_acc.RULES),
}
_WRONG_RESULTS = {
    "CpuRef": (wrong_results.EVERYWHERE, wrong_results.CPU_REF),
    "CpuAcc": (wrong_results.EVERYWHERE, wrong_results.COMPUTE_LIBRARY, wrong_results.CPU_ACC),
    "GpuAcc": (wrong_results.EVERYWHERE, wrong_results.COMPUTE_LIBRARY),
}
_TENSORS_SHOWN = 4


@dataclass(frozen=True)
class Refusal:
    """A rule that a layer breaks. If `silent`, Arm NN may run the layer all the same, and give wrong results."""

    rule: str
    sentence: str
    actual: str
    silent: bool = False

    def __str__(self) -> str:
        return f"{self.sentence} Here: {self.actual}."


def refusals(layer: Layer, backend: str, release: str) -> list[Refusal]:
    """The rules that a valid layer breaks. Of several with one name, only the first is given."""
    facts = Facts(layer)
    kind: type = type(layer.kind)
    broken: dict[str, Refusal] = {}
    for rule in _rules_in_force(kind, backend, release):
        if rule.name not in broken and not rule.holds(facts):
            broken[rule.name] = Refusal(rule.name, rule.sentence, _actual(facts, rule), rule.silent)
    return list(broken.values())


def oldest_release(network: Network) -> str:
    """The first release whose format has every kind, operation and field of a valid network."""
    needed = [RELEASES[0]]
    for layer in network:
        facts = Facts(layer)
        rules = (*format_rules.EVERY_LAYER, *rules_of_format(type(layer.kind)))
        needed += [rule.lifted_in for rule in rules if rule.lifted_in and not rule.holds(facts)]
    return max(needed)


def rules_of_format(kind: type[Kind]) -> Sequence[Rule]:
    rules = _inherited(format_rules.RULES, kind)
    if first := format_rules.FIRST_RELEASE.get(kind):
        return (Rule("release", f"Arm NN reads it from {first} on.", ABSENT.holds, lifted_in=first), *rules)
    return rules


def rules_of_backend(kind: type[Kind], backend: str) -> Sequence[Rule]:
    """The narrowest come first, and those against wrong results last."""
    rules = [rule for table in reversed(_TABLES[backend]) for rule in _inherited(table, kind)]
    return rules + [rule.or_wrong() for table in _WRONG_RESULTS[backend] for rule in _inherited(table, kind)]


def _inherited(table: Rules, kind: type[Kind]) -> Sequence[Rule]:
    return next((table[base] for base in kind.__mro__ if base in table), ())


@functools.cache
def _rules_in_force(kind: type[Kind], backend: str, release: str) -> Sequence[Rule]:
    rules = (*rules_of_backend(kind, backend), *rules_of_format(kind), *format_rules.EVERY_LAYER)
    return [rule for rule in rules if rule.applies_to(release)]


def _actual(facts: Facts, rule: Rule) -> str:
    values = {name: getattr(facts.kind, name) for name in rule.fields.split()}
    fields = [f"{name} {value.name if isinstance(value, Enum) else value}" for name, value in values.items()]
    return "; ".join([*fields, describe_tensors(facts.layer)])


def describe_tensors(layer: Layer) -> str:
    return " -> ".join(_listed(side) for side in (layer.input_infos, layer.output_infos) if side)


def _listed(infos: Sequence[TensorInfo]) -> str:
    more = len(infos) - _TENSORS_SHOWN
    return ", ".join(map(str, infos[:_TENSORS_SHOWN])) + (f" and {more} more" if more > 0 else "")
