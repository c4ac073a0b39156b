"""From a valid network to the bytes of a checked file: run the pipeline, serialize, read back and compare."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from armconv.base.errors import MismatchError
from armconv.base.frozen import frozen
from armconv.base.options.groups import TaskOptions
from armconv.base.progress import Progress, begin_stage, silent
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.integers.overflow import settle_integers
from armconv.compiler.pipeline import prepare
from armconv.ir.graph import Network
from armconv.ir.rewrite import blocker
from armconv.serializer import serialize
from armconv.serializer.streaming import StreamedFile
from armconv.serializer.writer import Conventions, serialize_streamed, written_layers

if TYPE_CHECKING:
    from armconv.accuracy.verification.readback import ReadBackCheck
    from armconv.serializer.quirks import Quirks

Data = TypeVar("Data", memoryview, StreamedFile)


@frozen
class Compiled(Generic[Data]):
    """A network as it was written, its bytes, how often each rewrite fired, and what the check compared."""

    network: Network
    data: Data
    layer_count: int
    rewrites: Counter[str]
    check: ReadBackCheck | None = None


# A model may hold infinities and NaNs, and computing with them is no cause for a warning.
@np.errstate(all="ignore")
def compile_network(
    network: Network, goal: Goal, *, check: bool = True, progress: Progress = silent
) -> Compiled[memoryview]:
    """Rewrite a network in place for the goal, serialize it and, with `check`, compare the result with it."""
    original = network.copy() if check else None
    compiled = _compile(network, goal, progress, serialize)
    if original is None:
        return compiled
    # Imported only here, to keep the start of a conversion without the check quick.
    from armconv.accuracy.verification.readback import check_read_back
    from armconv.serializer.reader import read_stored

    begin_stage(progress, "checking")
    # The runtime would wrap an int64 sum round at 32 bits. This also gives the inputs the file's ranges.
    settle_integers(original, goal)
    written, _, quirks = read_stored(compiled.data)
    written.validate()
    _refuse_quirks(quirks, goal.target)
    return replace(compiled, check=check_read_back(original, written, goal.samples, float16=goal.fp16))


@np.errstate(all="ignore")
def stream_network(network: Network, goal: Goal, progress: Progress) -> Compiled[StreamedFile]:
    """As `compile_network`, but the file is given a piece at a time, and so cannot be checked."""
    return _compile(network, goal, progress, serialize_streamed)


def _compile(
    network: Network, goal: Goal, progress: Progress, serializer: Callable[[Network, str], Data]
) -> Compiled[Data]:
    begin_stage(progress, "optimizing")
    fired = prepare(network, goal)
    begin_stage(progress, "serializing")
    _record_goal(network, goal)
    data = serializer(network, goal.target.release)
    layer_count = len(written_layers(network, Conventions.choose(network, goal.target.release)))
    return Compiled(network, data, layer_count, fired)


def _record_goal(network: Network, goal: Goal) -> None:
    """Add the target, the precision and the task to what the network's record says of its making."""
    made = network.record.provenance
    if made is None:
        return
    target = goal.target
    precision = "float16" if goal.fp16 and not made.is_quantized else made.precision
    made = replace(made, target=target.release, backend=target.backend, cpu=target.cpu, precision=precision)
    made = replace(made, optimize_for=goal.optimize_for, **goal.aims.given(TaskOptions))
    network.record = replace(network.record, provenance=made)


def _refuse_quirks(quirks: Quirks, target: Target) -> None:
    """Raise MismatchError if the target would misread the bytes, which legalization cannot see."""
    blockers = [blocker(layer, quirk.sentence) for layer, quirk in quirks if any(map(quirk.concerns, target.platforms))]
    if blockers:
        raise MismatchError(f"{target} would misread the file, which is a bug in armconv:", blockers)
