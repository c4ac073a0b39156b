"""Builds the network of an opened model, and gives a refusal its ways out.

`advice` is imported only once there is a refusal, as it needs the whole compiler.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from armconv.api.sources.opening import Source
from armconv.api.sources.provenance import record_source
from armconv.armnn.costs.shipped import usual_table
from armconv.armnn.costs.table import CostTable, read_table
from armconv.base.errors import ConversionError, MismatchError, UsageError
from armconv.base.options.declaring import Options
from armconv.base.options.groups import (
    AccuracyOptions,
    BindingOptions,
    CompileOptions,
    GoalOptions,
    SampleOptions,
    TargetOptions,
)
from armconv.compiler.goal import Goal
from armconv.frontend.interface.options import change_bindings
from armconv.ir import layers
from armconv.ir.graph import Network
from armconv.parsers.survey import Blocked


def goal_for(options: Options, made_for: TargetOptions | None = None) -> Goal:
    """The goal that the options state. What they leave open is as in `made_for`, a file's record, if given."""
    compiling = CompileOptions.of(made_for, options)
    changes = functools.partial(change_bindings, options if isinstance(options, BindingOptions) else BindingOptions())
    # The stated ranges reach the samples through the network's record.
    samples = SampleOptions.of(options, input_ranges=None) if isinstance(options, SampleOptions) else SampleOptions()
    aims = AccuracyOptions.of(options) if isinstance(options, GoalOptions) else AccuracyOptions()
    target = compiling.as_target()
    table = _board_table(compiling.costs, target.backend) if compiling.costs else None
    return Goal(target, compiling.optimize, compiling.fp16, changes, samples, aims, compiling.optimize_for, table)


def _board_table(path: Path, backend: str | None) -> CostTable:
    """The table in this file, with the usual rates for what it lacks. Raises UsageError if it is for other backends."""
    table = read_table(path)
    if backend and backend not in table.backends:
        raise UsageError(
            f"{path} has the costs of {' and '.join(table.backends)}, but the file is for {backend}. "
            f"Measure them with `armconv device calibrate --backends {backend}`"
        )
    return table.completed_from(usual_table())


def parse(source: Source, goal: Goal | None = None) -> Network:
    """`Source.build`, with ways out in a refusal. They are tried for the goal, or else only have to parse."""
    try:
        return source.build()
    except Blocked as refusal:
        from armconv.api.sources.advice import advise_on_parsing

        # The traceback would keep the weights of the refused network in memory.
        raise advise_on_parsing(refusal.with_traceback(None), source, goal) from None


def parse_for_file(source: Source, goal: Goal) -> Network:
    """The network that the compiler starts from: parsed, with the goal's bindings, and with its source on record."""
    network = goal.change_bindings(parse(source, goal))
    record_source(network, source)
    return network


@contextlib.contextmanager
def advising(source: Source, goal: Goal, rebuild: Callable[[], Network] | None = None) -> Iterator[None]:
    """Add the ways out to a refusal by the target within this block.

    `rebuild` makes the network that was refused again, if that is not the one that the source and the goal give.
    """
    try:
        yield
    except UsageError as error:
        if goal.fp16 and not goal.target.has(layers.Cast):
            from armconv.api.sources.advice import name_release_for_fp16

            name_release_for_fp16(error, source, goal)
        raise
    except ConversionError as refusal:
        if refusal.blockers and not refusal.way_out and not isinstance(refusal, MismatchError):
            from armconv.api.sources.advice import advise_on_target

            refusal.blockers, refusal.way_out = advise_on_target(refusal, source, goal, rebuild)
        raise
