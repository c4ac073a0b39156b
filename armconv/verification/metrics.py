"""How far one tensor is from another, over any number of samples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, TensorInfo

# Sums are taken in float64, this many elements at a time.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Metrics:
    """Errors are in real values. A NaN or an infinity that only one side has is an infinite error."""

    max_abs_error: float
    # The largest error, as a share of the largest expected magnitude.
    max_rel_error: float
    cosine: float
    # Infinite where there is no error.
    snr_db: float
    # The largest error in quantization steps; None unless the tensor is quantized.
    steps: float | None
    # The share of rows whose best class agrees; None unless the tensor looks like rows of class scores.
    top1: float | None


def absolute_error(expected: Array, actual: Array) -> Array:
    """For each element. The same infinity, or NaN, on both sides is no error; on one side it is an infinite one."""
    precision = np.float32 if expected.dtype == actual.dtype == np.float32 else np.float64
    with np.errstate(all="ignore"):
        error: Array = np.abs(np.subtract(expected, actual, dtype=precision))
    if not math.isfinite(error.max(initial=0)):
        error[np.isnan(error)] = np.inf
        error[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
    return error


def finite(values: Array) -> Array:
    """With zero for NaN and infinity."""
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, 0)


def class_count(info: TensorInfo) -> int:
    """Of a tensor such as [batch, classes] or [1, classes, 1, 1], and otherwise 0."""
    sizes = [size for size in info.shape[1:] or info.shape if size > 1]
    return sizes[0] if len(sizes) == 1 and (info.dtype.is_float or info.is_scaled) else 0


class Tally:
    """Gathers the metrics of one tensor, a sample at a time. `info` is that of the tensor under test."""

    def __init__(self, info: TensorInfo) -> None:
        self._info = info
        self._error = self._peak = 0.0
        self._signal = self._response = self._product = self._noise = 0.0
        self._rows = self._agreeing_rows = 0

    def add(self, expected: Array, actual: Array) -> None:
        """Both hold real values, as `runtime.decode` gives them."""
        expected, actual = expected.ravel(), actual.ravel()
        for start in range(0, expected.size, _CHUNK):
            self._add_chunk(*(side[start : start + _CHUNK].astype(np.float64) for side in (expected, actual)))
        if classes := class_count(self._info):
            expected, actual = expected.reshape(-1, classes), actual.reshape(-1, classes)
            # Any of several classes that share the best expected score is right.
            chosen = np.take_along_axis(expected, actual.argmax(1)[:, None], 1)[:, 0]
            self._rows += len(expected)
            self._agreeing_rows += int((absolute_error(expected.max(1), chosen) == 0).sum())

    def _add_chunk(self, expected: Array, actual: Array) -> None:
        error = absolute_error(expected, actual)
        expected, actual = finite(expected), finite(actual)
        self._error = max(self._error, float(error.max()))
        self._peak = max(self._peak, float(np.abs(expected).max()))
        self._signal += float(expected @ expected)
        self._response += float(actual @ actual)
        self._product += float(expected @ actual)
        self._noise += float(error @ error)

    def metrics(self) -> Metrics:
        norms = math.sqrt(self._signal) * math.sqrt(self._response)
        ratio = self._signal / self._noise if self._noise else math.inf
        return Metrics(
            max_abs_error=self._error,
            max_rel_error=self._error / self._peak if self._peak else math.inf if self._error else 0.0,
            cosine=max(-1.0, min(self._product / norms, 1.0)) if norms else float(not self._noise),
            snr_db=10 * math.log10(ratio) if ratio else -math.inf,
            steps=round(self._error / self._info.quantization.scale, 2) if self._info.is_scaled else None,
            top1=self._agreeing_rows / self._rows if self._rows else None,
        )


def measure(expected: Array, actual: Array, info: TensorInfo) -> Metrics:
    tally = Tally(info)
    tally.add(expected, actual)
    return tally.metrics()
