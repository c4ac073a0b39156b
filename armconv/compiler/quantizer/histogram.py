"""A histogram of a tensor's values over any number of samples, and the methods that choose a range from it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from armconv.compiler.quantizer.schemes import Scheme
from armconv.frontend.samples import Range
from armconv.ir.graph import Array

_BINS = 4096
_PERCENTILE = 99.99
# How far a range may go beyond the samples, in standard deviations of their extremes.
_HEADROOM = 1.5
# The fractions of the extreme value that the search for the least squared error tries as an end of the range.
_CANDIDATE_FRACTIONS = np.linspace(1, 0.02, 99)
_SMALLEST_LIMIT = 2.0**-100
# Keeps the largest value inside the last bin, despite rounding in float32.
_LIMIT_MARGIN = 1.001


class _Extreme:
    """Statistics of how far each sample goes from zero, in one direction."""

    def __init__(self) -> None:
        self.furthest = 0.0
        self._samples = 0
        self._samples_at_furthest = 0
        self._sum = 0.0
        self._sum_of_squares = 0.0

    def add(self, distance: float) -> None:
        distance = max(distance, 0)
        if distance > self.furthest:
            self.furthest = distance
            self._samples_at_furthest = 1
        elif distance == self.furthest:
            self._samples_at_furthest += 1
        self._samples += 1
        self._sum += distance
        self._sum_of_squares += distance**2

    def clipping_errors(self, values: Array, counts: Array) -> tuple[Array, Array]:
        """Candidates for this end of the range, and the squared error that clipping there causes."""
        if self._samples_at_furthest > 1 or not self.furthest:
            # Where samples stop at the same value, as pixels do at 255, that is a bound.
            return np.array([self.furthest]), np.zeros(1)
        # Later inputs will go further than the samples did, the more so the more those differ.
        mean = self._sum / self._samples
        variance = max(self._sum_of_squares / self._samples - mean**2, 0)
        headroom = 1 + _HEADROOM * math.sqrt(variance) / self.furthest
        ends = self.furthest * headroom * _CANDIDATE_FRACTIONS
        on_samples = _clipping_errors(values, counts, ends)
        on_larger_inputs = _clipping_errors(values * headroom, counts, ends)
        return ends, (on_samples + on_larger_inputs) / 2


def _clipping_errors(values: Array, counts: Array, ends: Array) -> Array:
    """For each end, the sum of the squares of what clipping there cuts off."""
    order = np.argsort(-values, kind="stable")
    values = values[order]
    counts = counts[order]
    clipped = np.searchsorted(-values, -ends)
    # The sum of counts * (values - end)**2, multiplied out, so that running sums serve all ends.
    total, linear, squares = (np.append(0, np.cumsum(counts * values**n))[clipped] for n in range(3))
    return np.asarray(squares - 2 * ends * linear + ends**2 * total)


class Histogram:
    """Counts values in equal bins from -limit to limit. The limit is a power of two, so widening merges whole bins."""

    def __init__(self) -> None:
        self._negative = _Extreme()
        self._positive = _Extreme()
        self.is_finite = True
        self._limit = _SMALLEST_LIMIT
        # Zeros are left out: every encoding holds them exactly.
        self._counts = np.zeros(_BINS)

    def add(self, values: Array) -> None:
        """Count one sample's values. After an infinity or a NaN, `is_finite` is False and nothing more is counted."""
        low = float(values.min())
        high = float(values.max())
        if not math.isfinite(low) or not math.isfinite(high):
            self.is_finite = False
        if not self.is_finite:
            return
        self._negative.add(-low)
        self._positive.add(high)
        self._widen(max(-low, high))
        positions = values.ravel() * np.float32(_BINS / 2 / self._limit)
        positions += np.float32(_BINS / 2)
        self._counts += np.bincount(positions.astype(np.intp), minlength=_BINS)[:_BINS]
        self._counts[_BINS // 2] -= np.count_nonzero(values == 0)

    def _widen(self, peak: float) -> None:
        _, exponent = math.frexp(peak * _LIMIT_MARGIN)
        limit = 2.0**exponent
        if peak and limit > self._limit:
            from_centre = np.arange(_BINS) - _BINS // 2
            new_bins = np.floor(from_centre * (self._limit / limit)).astype(np.intp) + _BINS // 2
            self._counts = np.bincount(new_bins, self._counts, _BINS).astype(float)
            self._limit = limit

    def _filled_bins(self) -> tuple[Array, Array]:
        """The centres and the counts of the bins that are not empty."""
        filled = np.flatnonzero(self._counts)
        centres = (filled + 0.5 - _BINS / 2) * (2 * self._limit / _BINS)
        return centres.clip(-self._negative.furthest, self._positive.furthest), self._counts[filled]

    def extremes(self, _: Scheme) -> Range:
        """The range from the lowest value to the highest, extended to zero."""
        return -self._negative.furthest, self._positive.furthest

    def percentiles(self, scheme: Scheme) -> Range:
        """The range that leaves out 0.01% of the values at each end."""
        centres, counts = self._filled_bins()
        if not counts.size:
            return self.extremes(scheme)
        shares = np.array([100 - _PERCENTILE, _PERCENTILE]) / 100
        low, high = centres[np.searchsorted(np.cumsum(counts), shares * counts.sum())]
        return float(low), float(high)

    def least_squares(self, scheme: Scheme) -> Range:
        """The range with the least squared error from clipping and rounding together."""
        centres, counts = self._filled_bins()
        lows, below = self._negative.clipping_errors(-centres, counts)
        highs, above = self._positive.clipping_errors(centres, counts)
        spans = 2 * np.maximum.outer(lows, highs) if scheme.is_symmetric else np.add.outer(lows, highs)
        # A rounding error is uniform over one step, so its mean square is step**2 / 12.
        rounding_errors = counts.sum() * np.square(spans / scheme.steps) / 12
        errors = np.add.outer(below, above) + rounding_errors
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return -float(lows[low]), float(highs[high])


# The choices of --method.
METHODS: dict[str, Callable[[Histogram, Scheme], Range]] = {
    "mse": Histogram.least_squares,
    "minmax": Histogram.extremes,
    "percentile": Histogram.percentiles,
}
