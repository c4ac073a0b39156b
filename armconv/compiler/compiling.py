"""From a valid network to the bytes of a checked file: optimize, legalize, serialize, read back and compare."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from armconv.accuracy.verification.readback import ReadBackCheck, check_read_back
from armconv.base.errors import MismatchError
from armconv.base.progress import Progress, begin_stage, silent
from armconv.base.targets import Target
from armconv.compiler import legalize, packing, passes, tuning
from armconv.compiler.admission import check_admissible
from armconv.compiler.composites import expand_composites
from armconv.compiler.composites.differences import note_differences
from armconv.compiler.composites.ordering import refuse_without_suppression
from armconv.compiler.float16 import converting as float16
from armconv.compiler.integers.overflow import settle_integers
from armconv.compiler.legalize.substitutes.elementwise import spell_out_coarse_gelu
from armconv.compiler.passes.folding import fold_constants
from armconv.compiler.passes.frame_rows import dequantize_frames_by_rows
from armconv.ir import layers
from armconv.ir.graph import Network
from armconv.ir.lowering.value_ranges import assume_ranges
from armconv.ir.rewrite import blocker, rewrite
from armconv.serializer import serialize
from armconv.serializer.custom_kinds import is_custom, refuse_custom_kinds
from armconv.serializer.quirks import Quirks
from armconv.serializer.reader import read_stored
from armconv.serializer.streaming import StreamedFile
from armconv.serializer.writer import Conventions, serialize_streamed, written_layers

Data = TypeVar("Data", memoryview, StreamedFile)


@dataclass(frozen=True)
class Compiled(Generic[Data]):
    """A network as it was written, its bytes, how often each rewrite fired, and what the check compared."""

    network: Network
    data: Data
    layer_count: int
    rewrites: Counter[str]
    check: ReadBackCheck | None = None


def prepare(network: Network, target: Target, optimize: bool = True, fp16: bool = False) -> Counter[str]:
    """Rewrite the network in place into what the target runs correctly, or refuse. Returns what fired."""
    check_admissible(network)
    if any(is_custom(layer.kind) for layer in network):
        # One that reads only constants, or that nothing reads, never reaches the file.
        network.remove_unread()
        rewrite(network, [fold_constants])
        refuse_custom_kinds(network)
    refuse_without_suppression(network, target)
    settle_integers(network)
    may_pack = packing.has_quantized_constants(network)
    fired = passes.optimize(network) if optimize else passes.canonicalize(network)
    note_differences(network, target)
    expanded = tuning.unroll_recurrences(network, target) if optimize else Counter()
    expanded += expand_composites(network, target)
    fired += expanded
    if expanded and optimize:
        fired += passes.clean_up(network)
    if fp16:
        fired += rewrite(network, [spell_out_coarse_gelu], target)
    fired += legalize.narrow(network, target, passes.LEGALIZATION_CLEANUP if optimize else ())
    if fp16:
        float16.convert_to_fp16(network)
        fired += legalize.narrow(network, target)
    tuned = tuning.tune(network, target) if optimize else Counter()
    if tuned:
        fired += tuned + legalize.renew_workarounds(network, target)
    if optimize and not fp16 and target.has(layers.Reinterpret) and target.backend != "GpuAcc":
        fired += dequantize_frames_by_rows(network)
    if may_pack:
        fired += packing.pack_weights(network, target)
    fired += legalize.finish(network, target)
    network.validate()
    return fired


# A model may hold infinities and NaNs, and computing with them is no cause for a warning.
@np.errstate(all="ignore")
def compile_network(
    network: Network,
    target: Target,
    *,
    optimize: bool = True,
    check: bool = True,
    fp16: bool = False,
    progress: Progress = silent,
) -> Compiled[memoryview]:
    """Rewrite a network in place for the target, serialize it and, with `check`, compare the result with it."""
    original = network.copy() if check else None
    compiled = _compile(network, target, optimize, fp16, progress, serialize)
    if original is None:
        return compiled
    begin_stage(progress, "checking")
    assume_ranges(original, network.record.ranges)
    written, _, quirks = read_stored(compiled.data)
    written.validate()
    _refuse_quirks(quirks, target)
    return replace(compiled, check=check_read_back(original, written, float16=fp16))


@np.errstate(all="ignore")
def stream_network(
    network: Network, target: Target, *, optimize: bool, fp16: bool, progress: Progress
) -> Compiled[StreamedFile]:
    """As `compile_network`, but the file is given a piece at a time, and so cannot be checked."""
    return _compile(network, target, optimize, fp16, progress, serialize_streamed)


def _compile(
    network: Network,
    target: Target,
    optimize: bool,
    fp16: bool,
    progress: Progress,
    serializer: Callable[[Network, str], Data],
) -> Compiled[Data]:
    if fp16:
        float16.check_target(target)
    begin_stage(progress, "optimizing")
    fired = prepare(network, target, optimize, fp16)
    begin_stage(progress, "serializing")
    data = serializer(network, target.release)
    layer_count = len(written_layers(network, Conventions.choose(network, target.release)))
    return Compiled(network, data, layer_count, fired)


def _refuse_quirks(quirks: Quirks, target: Target) -> None:
    """Raise MismatchError if the target would misread the bytes, which legalization cannot see."""
    blockers = [blocker(layer, quirk.sentence) for layer, quirk in quirks if any(map(quirk.concerns, target.platforms))]
    if blockers:
        raise MismatchError(f"{target} would misread the file, which is a bug in armconv:", blockers)
