"""The distribution of a tensor's values over any number of samples, in fixed memory, and the ranges drawn from it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from armconv.graph import Array
from armconv.quantizer.schemes import Scheme
from armconv.samples import Range

_BINS = 4096
_PERCENTILE = 99.99
# In standard deviations of the samples' extremes.
_HEADROOM = 1.5
# The shares of the extreme values that the search for the least squared error tries as ends.
_SHARES = np.linspace(1, 0.02, 99)


class _End:
    """How far each sample goes from zero, in one direction."""

    def __init__(self) -> None:
        self.furthest = 0.0
        self._samples = self._samples_at_furthest = 0
        self._sum = self._sum_of_squares = 0.0

    def add(self, distance: float) -> None:
        distance = max(distance, 0)
        if distance > self.furthest:
            self.furthest, self._samples_at_furthest = distance, 0
        self._samples_at_furthest += distance == self.furthest
        self._samples += 1
        self._sum += distance
        self._sum_of_squares += distance**2

    def clipping_errors(self, values: Array, counts: Array) -> tuple[Array, Array]:
        """Places for this end of the range, and the squared error that clipping there causes."""
        if self._samples_at_furthest > 1 or not self.furthest:
            # Where samples stop at the same value, as pixels do at 255, that is a bound.
            return np.array([self.furthest]), np.zeros(1)
        # Later inputs will go further than the samples did, the more so the more those differ.
        variance = max(self._sum_of_squares / self._samples - (self._sum / self._samples) ** 2, 0)
        stretch = 1 + _HEADROOM * math.sqrt(variance) / self.furthest
        ends = self.furthest * stretch * _SHARES
        seen, expected = (np.square(np.maximum(values * by - ends[:, None], 0)) @ counts for by in (1, stretch))
        return ends, (seen + expected) / 2


class Histogram:
    """Equal bins from -reach to reach. The reach is a power of two, so widening it merges whole bins."""

    def __init__(self) -> None:
        self._bottom, self._top = _End(), _End()
        self.is_finite = True
        self._reach = 2.0**-100
        # Zeros are left out: every encoding holds them exactly.
        self._counts = np.zeros(_BINS)

    def add(self, values: Array) -> None:
        low, high = float(values.min()), float(values.max())
        self.is_finite &= math.isfinite(low) and math.isfinite(high)
        if not self.is_finite:
            return
        self._bottom.add(-low)
        self._top.add(high)
        self._widen(max(-low, high))
        positions = values.ravel() * np.float32(_BINS / 2 / self._reach) + np.float32(_BINS / 2)
        self._counts += np.bincount(positions.astype(np.intp), minlength=_BINS)[:_BINS]
        self._counts[_BINS // 2] -= values.size - np.count_nonzero(values)

    def _widen(self, peak: float) -> None:
        reach = 2.0 ** math.frexp(peak * 1.001)[1]
        if peak and reach > self._reach:
            bins = np.floor((np.arange(_BINS) - _BINS // 2) * (self._reach / reach)).astype(np.intp) + _BINS // 2
            self._counts, self._reach = np.bincount(bins, self._counts, _BINS).astype(float), reach

    def _filled_bins(self) -> tuple[Array, Array]:
        """Their centres and their counts."""
        filled = np.flatnonzero(self._counts)
        centres = (filled + 0.5 - _BINS / 2) * (2 * self._reach / _BINS)
        return centres.clip(-self._bottom.furthest, self._top.furthest), self._counts[filled]

    def extremes(self, _: Scheme) -> Range:
        return -self._bottom.furthest, self._top.furthest

    def percentiles(self, scheme: Scheme) -> Range:
        centres, counts = self._filled_bins()
        if not counts.size:
            return self.extremes(scheme)
        shares = np.array([100 - _PERCENTILE, _PERCENTILE]) / 100
        low, high = centres[np.searchsorted(np.cumsum(counts), shares * counts.sum())]
        return float(low), float(high)

    def least_squares(self, scheme: Scheme) -> Range:
        """The ends at which the errors of clipping and of rounding add up to the least."""
        centres, counts = self._filled_bins()
        lows, below = self._bottom.clipping_errors(-centres, counts)
        highs, above = self._top.clipping_errors(centres, counts)
        spans = 2 * np.maximum.outer(lows, highs) if scheme.is_symmetric else np.add.outer(lows, highs)
        errors = np.add.outer(below, above) + counts.sum() * np.square(spans / scheme.steps) / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return -float(lows[low]), float(highs[high])


METHODS: dict[str, Callable[[Histogram, Scheme], Range]] = {
    "mse": Histogram.least_squares,
    "minmax": Histogram.extremes,
    "percentile": Histogram.percentiles,
}
