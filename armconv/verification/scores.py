"""Gathers the results of one output or one layer over the samples."""

from __future__ import annotations

import hashlib

import numpy as np

from armconv.graph import Array, TensorInfo
from armconv.verification.checkpoints import Checkpoint
from armconv.verification.limits import Limit, is_discrete
from armconv.verification.metrics import Tally, absolute_error
from armconv.verification.results import LayerResult, OutputResult
from armconv.verification.tracing import Step

_NEAR_END = 1e-4


class LayerScore:
    def __init__(self, point: Checkpoint) -> None:
        self._point = point
        self._own, self._accumulated = Tally(point.written.info), Tally(point.written.info)
        self._share = 0.0

    def add(self, step: Step, unaided: Array) -> None:
        """`unaided` is the tensor when the file runs by itself from its inputs."""
        self._share = max(self._share, step.unexplained)
        if step.expected.size == unaided.size:
            self._own.add(step.expected, step.actual)
            self._accumulated.add(step.expected, unaided)

    def result(self) -> LayerResult:
        own, accumulated = self._own.metrics(), self._accumulated.metrics()
        return LayerResult(self._point.name, self._point.operator, self._share <= 1, own, self._share, accumulated)


class OutputScore:
    def __init__(self, point: Checkpoint, limit: Limit) -> None:
        self._name, self._info, self._limit = point.name, point.written.info, limit
        self._tally = Tally(self._info)
        self._share = 0.0
        self._fault = self._excuse = ""

    def share(self, expected: Array, actual: Array) -> float:
        if expected.shape != actual.shape:
            return np.inf
        return self._limit.share(expected, absolute_error(expected, actual), self._info)

    def add(self, expected: Array, actual: Array) -> bool:
        """Whether this sample is within the limit. If not, `fail` or `excuse` must follow."""
        if expected.size == actual.size:
            self._tally.add(expected, actual)
        share = self.share(expected, actual)
        self._share = max(self._share, share)
        return share <= 1

    def fail(self, fault: str) -> None:
        self._fault = self._fault or fault

    def excuse(self, reason: str) -> None:
        self._excuse = reason

    def result(self) -> OutputResult:
        limit, remark = self._limit.describe(self._info), self._fault or self._excuse
        return OutputResult(self._name, not self._fault, self._tally.metrics(), limit, self._share, remark)


class Variety:
    """Whether the source's values of an output are varied enough for a match to prove something."""

    def __init__(self, info: TensorInfo) -> None:
        self._info = info
        self._samples = 0
        self._digests: set[bytes] = set()
        self._undefined = self._flat = self._saturated = True

    def add(self, expected: Array) -> None:
        self._samples += 1
        if len(self._digests) < 2:
            self._digests.add(hashlib.sha256(expected.tobytes()).digest())
        self._undefined &= not np.isfinite(expected).any()
        self._flat &= expected.size > 1 and bool((expected == expected.flat[0]).all())
        self._saturated &= not is_discrete(self._info) and self._is_saturated(expected)

    def _is_saturated(self, expected: Array) -> bool:
        if not self._info.dtype.is_quantized:
            return bool((np.minimum(np.abs(expected), np.abs(np.abs(expected) - 1)) < _NEAR_END).all()) and (
                np.abs(expected).max() > _NEAR_END
            )
        limits, quantization = np.iinfo(self._info.dtype.numpy), self._info.quantization
        stored = expected / quantization.scale + quantization.offset
        return bool(((stored < limits.min + 0.5) | (stored > limits.max - 0.5)).all())

    def weakness(self) -> str:
        if self._undefined:
            return "is all NaN or infinity"
        if self._flat:
            return "is constant"
        if self._saturated:
            return "is saturated"
        return "is the same for every sample" if self._samples > 1 and len(self._digests) == 1 else ""
