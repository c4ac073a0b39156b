"""Chooses the layers that the user would gain most by naming with --keep-float."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.compiler.precision.naming import label
from armconv.compiler.quantizer.losses import Loss
from armconv.compiler.quantizer.quantization import Quantizer

# Beside the largest loss, those with this share of the noise are named: removing it alone would gain 1 dB.
_LARGE_SHARE = 0.2


def names_to_keep_float(quantizer: Quantizer, given: Sequence[str], remaining: Sequence[Loss]) -> list[str]:
    """The names, beside the given ones, that remove the largest losses and leave something to quantize.

    The losses are as the trials gave them, on calibration samples.
    """
    if not remaining:
        return []
    noise = np.sum([loss.noise for loss in remaining], axis=0)
    worst = noise.argmax()
    largest, *others = sorted(remaining, key=lambda loss: -loss.noise[worst])
    names: list[str] = []
    for loss in [largest, *(each for each in others if each.noise[worst] >= _LARGE_SHARE * noise[worst])]:
        more = [*names, *(name for name in map(label, loss.float_layers) if name not in given)]
        if quantizer.keeping_float([*given, *more]).quantizes_any():
            names = more
    return list(dict.fromkeys(names))
