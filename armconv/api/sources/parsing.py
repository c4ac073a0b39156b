"""Builds the network of an opened model, and gives a parser's refusal its ways out."""

from __future__ import annotations

import functools

from armconv.api.sources.opening import Source
from armconv.base.options.declaring import Options
from armconv.base.options.groups import BindingOptions, CompileOptions, TargetOptions
from armconv.compiler.goal import Goal
from armconv.frontend.interface.options import change_bindings
from armconv.ir.graph import Network
from armconv.parsers.survey import Blocked


def goal_for(options: Options, made_for: TargetOptions | None = None) -> Goal:
    """The goal that the options state. What they leave open is as in `made_for`, a file's record, if given."""
    compiling = CompileOptions.of(made_for, options)
    changes = functools.partial(change_bindings, options if isinstance(options, BindingOptions) else BindingOptions())
    return Goal(compiling.as_target(), compiling.optimize, compiling.fp16, changes)


def parse(source: Source, goal: Goal | None = None) -> Network:
    """`Source.build`, with ways out in a refusal. They are tried for the goal, or else only have to parse."""
    try:
        return source.build()
    except Blocked as refusal:
        # Imported only here, as it needs the whole compiler, which reading a model does not.
        from armconv.api.sources.advice import advise_on_parsing

        # The traceback would keep the weights of the refused network in memory.
        raise advise_on_parsing(refusal.with_traceback(None), source, goal) from None
