"""How far one tensor is from another, over any number of samples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armconv.ir.graph import Array, TensorInfo

# Sums are taken in float64, this many elements at a time.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Metrics:
    """How far a tensor is from its expected values.

    Errors are in real values. A NaN or an infinity that only one side has is an infinite error.
    """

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
    """The error of each element. The same infinity, or NaN, on both sides is none; on one side it is infinite."""
    precision = np.float32 if expected.dtype == actual.dtype == np.float32 else np.float64
    with np.errstate(all="ignore"):
        error: Array = np.abs(np.subtract(expected, actual, dtype=precision))
    if not math.isfinite(error.max(initial=0)):
        error[np.isnan(error)] = np.inf
        error[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
    return error


def describe_difference(expected: Array, actual: Array) -> str:
    """Say how two tensors differ: in their shapes, or else at the element with the largest error."""
    if expected.shape != actual.shape:
        return f"its shape is {list(actual.shape)}, but should be {list(expected.shape)}"
    index = np.unravel_index(absolute_error(expected, actual).argmax(), expected.shape)
    found, wanted = (f"{side[index]:.6g}" if side.dtype.kind == "f" else side[index] for side in (actual, expected))
    return f"element {list(map(int, index))} is {found}, but should be {wanted}"


def finite(values: Array) -> Array:
    """The values, with zero in place of NaN and infinity."""
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, 0)


def class_count(info: TensorInfo) -> int:
    """The number of classes in a tensor such as [batch, classes] or [1, classes, 1, 1], and otherwise 0."""
    sizes = [size for size in info.shape[1:] or info.shape if size > 1]
    return sizes[0] if len(sizes) == 1 and (info.dtype.is_float or info.is_scaled) else 0


class Tally:
    """Gathers the metrics of one tensor, a sample at a time. `info` is that of the tensor under test."""

    def __init__(self, info: TensorInfo) -> None:
        self._info = info
        self._max_error = 0.0
        self._peak = 0.0
        # An energy is a sum of squares.
        self._expected_energy = 0.0
        self._actual_energy = 0.0
        self._error_energy = 0.0
        self._dot_product = 0.0
        self._rows = 0
        self._agreeing_rows = 0

    def add(self, expected: Array, actual: Array) -> None:
        """Count one sample. Both arrays hold real values, as `runtime.decode` gives them."""
        expected = expected.ravel()
        actual = actual.ravel()
        for start in range(0, expected.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self._add_chunk(expected[chunk].astype(np.float64), actual[chunk].astype(np.float64))
        if classes := class_count(self._info):
            self._add_rows(expected.reshape(-1, classes), actual.reshape(-1, classes))

    def _add_chunk(self, expected: Array, actual: Array) -> None:
        error = absolute_error(expected, actual)
        expected = finite(expected)
        actual = finite(actual)
        self._max_error = max(self._max_error, float(error.max()))
        self._peak = max(self._peak, float(np.abs(expected).max()))
        self._expected_energy += float(expected @ expected)
        self._actual_energy += float(actual @ actual)
        self._dot_product += float(expected @ actual)
        self._error_energy += float(error @ error)

    def _add_rows(self, expected: Array, actual: Array) -> None:
        # Any of several classes that share the best expected score is right.
        chosen = np.take_along_axis(expected, actual.argmax(1)[:, None], 1)[:, 0]
        self._rows += len(expected)
        self._agreeing_rows += int((absolute_error(expected.max(1), chosen) == 0).sum())

    def metrics(self) -> Metrics:
        """The metrics over all the samples so far."""
        return Metrics(
            max_abs_error=self._max_error,
            max_rel_error=self._relative_error(),
            cosine=self._cosine(),
            snr_db=self._snr_db(),
            steps=round(self._max_error / self._info.quantization.scale, 2) if self._info.is_scaled else None,
            top1=self._agreeing_rows / self._rows if self._rows else None,
        )

    def _relative_error(self) -> float:
        if self._peak:
            return self._max_error / self._peak
        return math.inf if self._max_error else 0.0

    def _cosine(self) -> float:
        norms = math.sqrt(self._expected_energy) * math.sqrt(self._actual_energy)
        if not norms:
            return 0.0 if self._error_energy else 1.0
        return max(-1.0, min(self._dot_product / norms, 1.0))

    def _snr_db(self) -> float:
        if not self._error_energy:
            return math.inf
        ratio = self._expected_energy / self._error_energy
        return 10 * math.log10(ratio) if ratio else -math.inf
