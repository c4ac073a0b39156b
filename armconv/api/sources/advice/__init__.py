"""Gives a refusal its ways out. Each is tried before it is offered, so its flags do convert the model."""

from __future__ import annotations

from collections.abc import Callable

from armconv.api.sources.advice.cuts import CutFinder
from armconv.api.sources.advice.fixed_inputs import values_way
from armconv.api.sources.advice.trials import Trials
from armconv.api.sources.advice.whole import (
    corrected_shapes,
    detections_way,
    length_way,
    other_targets,
    shape_flags,
    target_way,
)
from armconv.api.sources.opening import Source
from armconv.base.errors import Blocker, ConversionError, UsageError
from armconv.compiler.goal import Goal
from armconv.ir import layers
from armconv.ir.graph import Network
from armconv.parsers.survey import Blocked


def advise_on_parsing(refusal: Blocked, source: Source, goal: Goal | None) -> ConversionError:
    """The parser's refusal with its ways out. Without a goal, a way only has to parse."""
    trials = Trials(source, goal)
    options = source.options
    remaining: Network | ConversionError = refusal
    lines = []
    flags: list[str] = []
    if corrected := corrected_shapes(trials, refusal):
        options, remaining = corrected
        flags = shape_flags(options)
        lines.append("The model does not work with the --input-shape that was given.")
    if not isinstance(remaining, Blocked):
        assert isinstance(remaining, Network)
        lines += [target_way(trials, target, flags) for target in other_targets(trials, remaining, or_same=True)[:1]]
        return ConversionError(refusal.message, refusal.blockers, "\n".join(lines))
    survey = remaining.survey
    # Any way would be tried on sizes that the user has not chosen.
    if survey.lacks_sizes:
        return ConversionError(refusal.message, refusal.blockers, "\n".join([*lines, remaining.way_out]).strip())
    rows = detections_way(trials, options, flags) if remaining.needs_rows and survey.has_selections else ""
    may_need_length = (survey.has_lengths or remaining.needs_rows) and not (rows or options.max_length)
    length = length_way(trials, options, flags) if may_need_length else ""
    lines += [rows, length, "" if rows else values_way(trials, options, remaining, flags), remaining.way_out]
    finder = CutFinder(trials, options, survey, flags)
    # A cut before a length leaves most of such a model to the application.
    if not length:
        lines += finder.ways_out()
    blockers = dict.fromkeys([*refusal.blockers, *finder.further_blockers])
    message = refusal.message if len(blockers) == len(refusal.blockers) else "the model cannot be converted:"
    return ConversionError(message, blockers, "\n".join(filter(None, lines)))


def advise_on_target(
    refusal: ConversionError, source: Source, goal: Goal, rebuild: Callable[[], Network] | None
) -> tuple[tuple[Blocker, ...], str]:
    """All the blockers that trying shows beside those of the target's refusal, and the ways out."""
    trials = Trials(source, goal)
    network = rebuild() if rebuild else trials.with_bindings_changed(source.build())
    lines = [target_way(trials, target, []) for target in other_targets(trials, network)]
    blockers = list(refusal.blockers)
    if survey := trials.survey():
        finder = CutFinder(trials, source.options, survey, [])
        finder.avoid(blockers)
        lines += finder.ways_out()
        blockers += finder.further_blockers
    return tuple(blockers), "\n".join(lines)


def name_release_for_fp16(error: UsageError, source: Source, goal: Goal) -> None:
    """Raise a better error if the first release with a Cast layer is too old for something else in the model."""
    trials = Trials(source, goal)
    targets = other_targets(trials, source.build())
    if targets and targets[0].release != layers.Cast.since:
        problem = f"--fp16 needs the Cast layer, which Arm NN {goal.target.release} lacks."
        raise UsageError(f"{problem}\n{target_way(trials, targets[0], [])}") from error
