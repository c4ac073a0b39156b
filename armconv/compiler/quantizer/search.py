"""Finds the fewest layers to keep float for the outputs to reach a signal-to-noise ratio."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence

from armconv.accuracy.quality import measure_outputs, with_reference_outputs, worst_snr
from armconv.base.errors import MismatchError
from armconv.base.progress import Progress, track
from armconv.compiler.pipeline import prepare
from armconv.compiler.quantizer.losses import Loss
from armconv.compiler.quantizer.quantization import Exemption, Quantizer
from armconv.ir.graph import Layer


def exempt_for_ratio(quantizer: Quantizer, losses: Sequence[Loss], min_snr: float, progress: Progress) -> Exemption:
    """Bisect for how many of the `losses`, the worst first, must stay float for every output to reach `min_snr`.

    Each try is rewritten into what Arm NN will get, and then measured on the held-out samples and on the others.
    Raises MismatchError if only a network with nothing quantized would do.
    """
    sample_sets = [samples for samples in (quantizer.held_out_samples, quantizer.calibration_samples) if samples]
    best = -math.inf

    def worst(count: int) -> set[Layer]:
        return {layer for loss in losses[:count] for layer in loss.float_layers}

    def exempt(count: int, exact: int) -> Exemption:
        return Exemption(worst(count), "--min-snr needs them to", worst(exact))

    def suffices(count: int, exact: int) -> bool:
        nonlocal best
        network = quantizer.build_with_candidates(exempt(count, exact))
        prepare(network, quantizer.goal)
        for samples in sample_sets:
            feeds = track(progress, f"trying with the worst {count} in float", samples)
            cases = with_reference_outputs(quantizer.parsed, feeds, without=quantizer.candidates.detections)
            reached = worst_snr(measure_outputs(network, cases, quantizer.parts))
            if reached < min_snr:
                best = max(best, reached)
                return False
        return True

    def fewest(is_enough: Callable[[int], bool]) -> int:
        return bisect.bisect_left(range(total), True, lo=min(1, total), key=is_enough)

    total = len(losses)
    if suffices(0, exact=0):
        return Exemption()
    if suffices(total, exact=0):
        # Their weights can stay in 8 bits.
        count, exact = fewest(lambda n: suffices(n, exact=0)), 0
    else:
        count = exact = fewest(lambda n: suffices(n, exact=n))
    if exact == total:
        # No layer can compute in 8 bits, but some may still store their weights in them.
        exact = fewest(lambda n: suffices(total, exact=n))
    if exact == total or not quantizer.quantizes_any(exempt(count, exact)):
        raise MismatchError(
            f"no choice of quantized layers reaches {min_snr:g} dB; the best gives {best:.1f} dB. "
            "Lower --min-snr, or try armconv convert --fp16"
        )
    return exempt(count, exact)
