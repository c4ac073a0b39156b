"""Normalizations, softmax among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from armconv.errors import require
from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.pooling import reduce_windows
from armconv.layers.rules import DataLayout, expect_rank, expect_real, expect_shape, normalize_axis


class NormalizationChannel(IntEnum):
    Across = 0
    Within = 1


class NormalizationMethod(IntEnum):
    LocalBrightness = 0
    LocalContrast = 1


@dataclass(frozen=True)
class BatchNormalization(Kind):
    eps: float = 1e-4
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "mean", "variance", "beta", "gamma")

    def infer(self, x: TensorInfo, *statistics: TensorInfo) -> TensorInfo:
        expect_real(x, *statistics)
        expect_rank(x, 4)
        for role, info in zip(self.input_names[1:], statistics, strict=True):
            expect_shape(info, [self.layout.split(x)[2]], role)
        return x

    def compute(self, x: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
        scale = gamma / np.sqrt(variance + self.eps)
        return self.layout.from_channels_last(self.layout.to_channels_last(x) * scale + (beta - scale * mean))


@dataclass(frozen=True)
class InstanceNormalization(Kind):
    gamma: float = 1.0
    beta: float = 0.0
    eps: float = 1e-12
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        expect_rank(x, 4)
        return x

    def compute(self, x: Array) -> Array:
        axes = (2, 3) if self.layout.channels_first else (1, 2)
        centred = x - x.mean(axes, keepdims=True)
        return np.asarray(centred * self.gamma / np.sqrt(x.var(axes, keepdims=True) + self.eps) + self.beta)


@dataclass(frozen=True)
class L2Normalization(Kind):
    """Over the channels. A tensor of fewer than four axes counts as having ones in front."""

    eps: float = 1e-12
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        expect_rank(x, *((3, 4) if self.layout.channels_first else (1, 2, 3, 4)))
        return x

    def compute(self, x: Array) -> Array:
        squares = np.sum(x * x, -3 if self.layout.channels_first else -1, keepdims=True)
        return np.asarray(x / np.sqrt(np.maximum(squares, self.eps)))


@dataclass(frozen=True)
class Normalization(Kind):
    """Local response normalization: x / (k + alpha * sum of squares in the window) ** beta."""

    size: int
    alpha: float = 1.0
    beta: float = 0.5
    k: float = 1.0
    channel: NormalizationChannel = NormalizationChannel.Across
    method: NormalizationMethod = NormalizationMethod.LocalBrightness
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        expect_rank(x, 4)
        expect(self.size > 0 and self.size % 2, f"its window must have an odd size, not {self.size}")
        return x

    def compute(self, x: Array) -> Array:
        require(self.method is NormalizationMethod.LocalBrightness, "Arm NN does not define LocalContrast")
        x = self.layout.to_channels_last(x)
        sums = x * x
        for axis in (3,) if self.channel is NormalizationChannel.Across else (1, 2):
            radius = min(self.size // 2, x.shape[axis])
            sums = reduce_windows(sums, axis, 2 * radius + 1, 1, radius, x.shape[axis], maximum=False)
        return self.layout.from_channels_last(x * (self.k + self.alpha * sums) ** -self.beta)


@dataclass(frozen=True)
class Exponential(Kind):
    """What Softmax and LogSoftmax share."""

    axis: int = -1
    beta: float = 1.0

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        normalize_axis(self.axis, x.rank)
        return x

    def logits(self, x: Array) -> Array:
        shifted: Array = x - x.max(self.axis, keepdims=True)
        return shifted if self.beta == 1 else shifted * self.beta

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True)
class Softmax(Exponential):
    since = "20.08"

    def compute(self, x: Array) -> Array:
        powers: Array = np.exp(self.logits(x))
        powers /= powers.sum(self.axis, keepdims=True)
        return powers


@dataclass(frozen=True)
class LogSoftmax(Exponential):
    since = "20.08"

    def compute(self, x: Array) -> Array:
        logits = self.logits(x)
        return np.asarray(logits - np.log(np.exp(logits).sum(self.axis, keepdims=True)))
