"""The way out that keeps the model whole by making constants of the inputs that steer it."""

from __future__ import annotations

import dataclasses
import math
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from armconv.api.sources.advice.trials import Trials
from armconv.base.wording import quoted
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import ParseOptions
from armconv.parsers.survey import Blocked

# A larger input is data, and not a setting.
_MAX_ELEMENTS = 8
_MAX_INPUTS = 3


def values_way(trials: Trials, options: ParseOptions, refusal: Blocked, flags: Sequence[str]) -> str:
    """The sentence that offers --input-value, or "" if no small input is all that stands in the way."""
    for values in _candidates(refusal):
        fixed = {name: np.array(numbers if len(numbers) > 1 else numbers[0]) for name, numbers in values.items()}
        if trials.converts(dataclasses.replace(options, input_values={**options.input_values, **fixed})):
            pairs = (f"{name}={','.join(map(str, numbers))}" for name, numbers in values.items())
            all_flags = " ".join([*flags, *(f"--input-value {shlex.quote(pair)}" for pair in pairs)])
            return f"If you can fix {quoted(list(values))} for every call, with values of your own, pass: {all_flags}"
    return ""


def _candidates(refusal: Blocked) -> Iterator[dict[str, list[int]]]:
    """Values to try for the small inputs that the blockers depend on: for each alone, and then for all."""
    survey = refusal.survey
    blocked = {(blocker.operator, blocker.node) for blocker in refusal.blockers}
    results = [name for node in survey.nodes if (node.operator, node.name) in blocked for name in node.outputs if name]
    read = {name for node in needed_nodes(producers_of(survey.nodes), results, survey.inputs) for name in node.inputs}
    sizes = {name: math.prod(survey.tensors[name].shape) for name in survey.inputs if name in survey.tensors}
    small = {name: size for name, size in sizes.items() if name in read and size <= _MAX_ELEMENTS}
    choices = [[name] for name in sorted(small, key=small.__getitem__)[:_MAX_INPUTS]]
    choices += [list(small)] if 1 < len(small) <= _MAX_INPUTS else []
    # A model without inputs is of no use.
    for names in [names for names in choices if len(names) < len(survey.inputs)]:
        yield {name: [1] * small[name] for name in names}
        if any(small[name] > 1 for name in names):
            # For a shape, which must hold all the elements.
            yield {name: [1] * (small[name] - 1) + [-1 if small[name] > 1 else 1] for name in names}
