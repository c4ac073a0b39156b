"""Finds the fewest layers to keep float for the outputs to reach a signal-to-noise ratio."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

from armconv.accuracy.quality import measure_outputs, with_reference_outputs, worst_snr
from armconv.base.errors import MismatchError
from armconv.base.progress import Progress, track
from armconv.compiler.pipeline import prepare
from armconv.compiler.quantizer.losses import Loss
from armconv.compiler.quantizer.quantization import Exemption, Quantizer


def exempt_for_ratio(quantizer: Quantizer, losses: Sequence[Loss], min_snr: float, progress: Progress) -> Exemption:
    """Bisect for how many of the `losses`, the worst first, must stay float for every output to reach `min_snr`.

    Each try is rewritten into what Arm NN will get, and then measured on the held-out samples and on the others.
    Raises MismatchError if only a network with nothing quantized would do.
    """
    sample_sets = [samples for samples in (quantizer.held_out_samples, quantizer.calibration_samples) if samples]
    best = -math.inf

    def exempt(count: int, exact: bool) -> Exemption:
        return Exemption(
            {layer for loss in losses[:count] for layer in loss.float_layers}, "--min-snr needs them to", exact
        )

    def suffices(count: int, exact: bool) -> bool:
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

    if suffices(0, exact=False):
        return Exemption()
    # Their weights can stay in 8 bits if those alone are good enough.
    exact = not suffices(len(losses), exact=False)
    count = bisect.bisect_left(range(len(losses)), True, lo=min(1, len(losses)), key=lambda n: suffices(n, exact))
    if (exact and count == len(losses)) or not quantizer.quantizes_any(exempt(count, exact)):
        raise MismatchError(
            f"no choice of quantized layers reaches {min_snr:g} dB; the best gives {best:.1f} dB. "
            "Lower --min-snr, or try armconv convert --fp16"
        )
    return exempt(count, exact)
