"""The ways out that keep the model whole: another input shape, a bound for a size, a backend or a release."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from armconv.api.sources.advice.trials import Trials
from armconv.base.errors import ArmconvError, ConversionError
from armconv.base.targets import RELEASES, Target
from armconv.ir.graph import Network
from armconv.parsers.padded_lengths import NEEDED_OUTPUT
from armconv.parsers.padded_outputs import COUNT_OUTPUT
from armconv.parsers.shapes import channels_first, channels_last, shape_flag
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.parsers.survey import Blocked, Survey

# The --max-detections and the --max-length that are tried.
_TRIED_DETECTIONS = 100
_TRIED_LENGTH = 16


def corrected_shapes(trials: Trials, refusal: Blocked) -> tuple[ParseOptions, Network | Blocked] | None:
    """Options whose input shapes remove blockers that the user's cause, and what parsing with them gives."""
    options, model = trials.source.options, trials.source.model
    assert model is not None
    if refusal.needs_rows or not refusal.survey.inputs:
        return None
    tried = [{name: tuple(shape) for name, shape in options.input_shapes.items()}]
    for shapes in _other_shapes(model, tried[0], refusal.survey.inputs):
        if shapes in tried:
            continue
        tried.append(shapes)
        corrected = dataclasses.replace(options, input_shapes=shapes)
        result = trials.parse(corrected)
        if isinstance(result, Network):
            return corrected, result
        if isinstance(result, Blocked) and (result.needs_rows or _gets_further(result, refusal)):
            return corrected, result
    return None


def _other_shapes(
    model: SourceModel, given: Mapping[str, tuple[int, ...]], inputs: Sequence[str]
) -> Iterator[dict[str, tuple[int, ...]]]:
    """The shapes with the channels moved to the front, then to the back, then with the sizes that the model fixes."""
    declared = {name: _declared_sizes(model, model.resolve(name) if name else inputs[0], given[name]) for name in given}
    # A shape that contradicts the model is the one to blame, if there is one.
    suspects = [name for name in given if declared[name] != given[name]] or list(given)
    pictures = {name: given[name] for name in suspects if len(given[name]) > 2}
    for reorder in (channels_first, channels_last):
        yield {**given, **{name: reorder(shape) for name, shape in pictures.items()}}
    yield declared


def _declared_sizes(model: SourceModel, tensor: str, given: tuple[int, ...]) -> tuple[int, ...]:
    """The given shape, with each size that the model declares in its place."""
    try:
        declared = model.declared(tensor)
    except ConversionError:
        return given
    if declared is None or declared.shape is None or len(declared.shape) != len(given):
        return given
    pairs = zip(declared.shape, given, strict=True)
    return tuple(size if isinstance(size, int) and size > 0 else own for size, own in pairs)


def _gets_further(result: Blocked, refusal: Blocked) -> bool:
    """Whether a blocker is gone, and everything that was built without a guess still is."""

    def built(survey: Survey) -> set[str]:
        return {name for name, facts in survey.tensors.items() if not facts.is_guessed and name not in survey.restarts}

    left = {(blocker.operator, blocker.node) for blocker in result.blockers}
    is_one_gone = any((blocker.operator, blocker.node) not in left for blocker in refusal.blockers)
    return is_one_gone and built(result.survey) > built(refusal.survey)


def shape_flags(options: ParseOptions) -> list[str]:
    """The flags for all the input shapes."""
    return [shape_flag(name, shape) for name, shape in options.input_shapes.items()]


def detections_way(trials: Trials, options: ParseOptions, flags: Sequence[str]) -> str:
    """The sentence that offers --max-detections, with whatever else that needs, or "" if nothing makes it convert."""
    bounded = dataclasses.replace(options, max_detections=_TRIED_DETECTIONS)
    effect = f"The outputs then hold the first K entries and then zeros, and {COUNT_OUTPUT!r} their number."
    return _way_with(trials, bounded, [*flags, "--max-detections K"], effect)


def length_way(trials: Trials, options: ParseOptions, flags: Sequence[str]) -> str:
    """The same for --max-length."""
    bounded = dataclasses.replace(options, max_length=_TRIED_LENGTH)
    effect = f"The whole model then converts, with room for a length of N, and {NEEDED_OUTPUT!r} says if that sufficed."
    return _way_with(trials, bounded, [*flags, "--max-length N"], effect)


def _way_with(trials: Trials, options: ParseOptions, flags: Sequence[str], effect: str) -> str:
    network = trials.parse(options)
    if not isinstance(network, Network):
        return ""
    try:
        targets = other_targets(trials, trials.with_bindings_changed(network), or_same=True)
    except ArmconvError:
        return ""
    return f"{target_way(trials, targets[0], flags)} {effect}" if targets else ""


def other_targets(trials: Trials, network: Network, or_same: bool = False) -> list[Target]:
    """The nearest targets that take the network: a later release, another choice of backend, or else both.

    With `or_same`, that is the goal's own target if it does.
    """
    own = trials.goal.target if trials.goal else Target()

    @functools.cache
    def converts(target: Target) -> bool:
        return trials.refusal(network, target) is None

    def oldest_later(backend: str | None) -> list[Target]:
        later = [Target(release, backend, own.cpu) for release in RELEASES if release > own.release]
        if not later or not converts(later[-1]):
            return []
        # A file for one release suits all later ones, so those that take a model are the last ones.
        return [later[bisect.bisect_left(later, True, key=converts)]]

    if or_same and converts(own):
        return [own]
    found = oldest_later(own.backend)
    fallbacks = _fallback_backends(own.backend)
    for backend in fallbacks:
        same_release = Target(own.release, backend, own.cpu)
        if converts(same_release):
            return [*found, same_release]
    if found:
        return found
    for backend in fallbacks:
        if later := oldest_later(backend):
            return later
    return []


def _fallback_backends(backend: str | None) -> list[str | None]:
    """The other choices of --backend to try, where None is leaving it out. CpuRef alone is slow, so it comes last."""
    if backend == "CpuRef":
        return []
    if backend is None:
        return ["CpuRef"]
    return [None, "CpuRef"]


def target_way(trials: Trials, target: Target, flags: Sequence[str]) -> str:
    """The sentence that offers these flags, and those for this target."""
    own = trials.goal.target if trials.goal else Target()
    flags = list(flags)
    remarks = []
    if target.release != own.release:
        flags.append(f"--target {target.release}")
        remarks.append(f"The file then needs Arm NN {target.release} or later.")
    if target.backend not in (own.backend, None):
        flags.append(f"--backend {target.backend}")
        remarks.append("Other backends may then lack some of its layers.")
    # A flag may not be given twice, so these take the place of the user's own.
    replaced = ("--input-shape", "--target", "--backend") if own.backend else ("--input-shape", "--target")
    instead = " instead" if any(flag.startswith(replaced) for flag in flags) else ""
    sentences = [f"Pass {' '.join(flags)}{instead}."] if flags else []
    if target.backend is None and own.backend is not None:
        leave = "Also leave" if flags else "Leave"
        sentences.append(f"{leave} out --backend, and list CpuRef last among the backends.")
    return " ".join([*sentences, *remarks])
