"""Finds the fewest layers to keep float for the outputs to reach a signal-to-noise ratio."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

from armconv.errors import MismatchError
from armconv.graph import Layer, Network
from armconv.progress import Progress, track
from armconv.quantizer.losses import Loss, measure_outputs, with_reference_outputs, worst_snr
from armconv.quantizer.quantization import Quantizer
from armconv.samples import Samples
from armconv.targets import Target


def layers_of(losses: Sequence[Loss]) -> list[Layer]:
    """All the layers that these losses were measured for."""
    return [layer for loss in losses for layer in loss.layers]


def count_losses_to_keep_float(
    quantizer: Quantizer,
    losses: Sequence[Loss],
    samples: Samples,
    min_snr: float,
    prepare: Callable[[Network, Target], object],
    progress: Progress,
) -> int:
    """Bisect for how many of the `losses`, the worst first, must stay float for every output to reach `min_snr`.

    Each try is rewritten by `prepare` into what Arm NN will get, and then measured on all the samples.
    Raises MismatchError if only a network with nothing quantized would do.
    """
    reached: dict[int, float] = {}

    def suffices(count: int) -> bool:
        network = quantizer.build(layers_of(losses[:count]))
        prepare(network, quantizer.target)
        feeds = track(progress, f"trying with the worst {count} in float", samples)
        reached[count] = worst_snr(measure_outputs(network, with_reference_outputs(quantizer.parsed, feeds)))
        return reached[count] >= min_snr

    if suffices(0):
        return 0
    count = bisect.bisect_left(range(len(losses)), True, lo=min(1, len(losses)), key=suffices)
    if count == len(losses) or not quantizer.quantizes_any(layers_of(losses[:count])):
        best = max(snr for snr in reached.values() if snr < min_snr)
        raise MismatchError(
            f"no choice of quantized layers reaches {min_snr:g} dB; the best gives {best:.1f} dB. "
            "Lower --min-snr, or try armconv convert --fp16"
        )
    return count
