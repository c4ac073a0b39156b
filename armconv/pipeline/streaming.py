"""From a valid network to an unchecked file, whose weights go from the source to the disk a piece at a time."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from armconv.graph import Network
from armconv.pipeline.compiling import prepare
from armconv.progress import Progress, begin_stage
from armconv.quantizer import float16
from armconv.serializer.streaming import StreamedFile
from armconv.serializer.writer import Conventions, serialize_streamed, written_layers
from armconv.targets import Target


@dataclass(frozen=True)
class Streamed:
    """As `Compiled`, with a file that is given in pieces and so cannot be checked."""

    network: Network
    data: StreamedFile
    layer_count: int
    rewrites: Counter[str]
    check: None = None


@np.errstate(all="ignore")
def stream_network(network: Network, target: Target, *, optimize: bool, fp16: bool, progress: Progress) -> Streamed:
    """As `compile_network` without its check."""
    if fp16:
        float16.check_target(target)
    begin_stage(progress, "optimizing")
    fired = prepare(network, target, optimize, fp16)
    begin_stage(progress, "serializing")
    layer_count = len(written_layers(network, Conventions.choose(network, target.release)))
    return Streamed(network, serialize_streamed(network, target.release), layer_count, fired)
