"""Normalization layers and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from armconv.base.errors import ValidationError, require
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.kernels.pooling import reduce_windows
from armconv.ir.layers.layout import DataLayout
from armconv.ir.layers.rules import expect_rank, expect_real, expect_shape, normalize_axis, permuted_axis


class NormalizationChannel(IntEnum):
    """Where the window of `Normalization` lies: across neighbouring channels, or in a square within one."""

    Across = 0
    Within = 1


class NormalizationMethod(IntEnum):
    """The formula of `Normalization`. Arm NN implements only LocalBrightness."""

    LocalBrightness = 0
    LocalContrast = 1


@frozen
class BatchNormalization(Kind):
    """Computes (input - mean) / sqrt(variance + eps) * gamma + beta for each channel.

    The input has four axes, in `layout`. The mean, variance, beta and gamma are constants of the shape [channels].
    """

    eps: float = 1e-4
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "mean", "variance", "beta", "gamma")

    def infer(self, x: TensorInfo, *statistics: TensorInfo) -> TensorInfo:
        expect_real(x, *statistics)
        expect_rank(x, 4)
        _, _, channels = self.layout.split(x)
        for role, info in zip(self.input_names[1:], statistics, strict=True):
            expect_shape(info, [channels], role)
        return x

    def scale_and_shift(self, mean: Array, variance: Array, beta: Array, gamma: Array) -> tuple[Array, Array]:
        """What each channel is multiplied by, and what is then added to it."""
        scale = gamma / np.sqrt(variance + self.eps)
        return scale, beta - scale * mean

    def compute(self, x: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
        result = self.layout.to_channels_last(x) - mean
        result *= gamma / np.sqrt(variance + self.eps)
        result += beta
        return self.layout.from_channels_last(result)


@frozen
class InstanceNormalization(Kind):
    """Computes (x - mean) / sqrt(variance + eps) * gamma + beta, with the statistics of each channel of each image.

    The input has four axes, in `layout`. All channels share the one `gamma` and `beta`.
    """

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


@frozen
class L2Normalization(Kind):
    """Computes x / sqrt(max(sum of squares over the channels, eps)).

    The input is in `layout`. If it has fewer than four axes, it counts as having axes of size 1 in front.
    """

    eps: float = 1e-12
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        ranks = (3, 4) if self.layout.channels_first else (1, 2, 3, 4)
        expect_rank(x, *ranks)
        return x

    def compute(self, x: Array) -> Array:
        channel_axis = -3 if self.layout.channels_first else -1
        squares = np.sum(x * x, channel_axis, keepdims=True)
        return np.asarray(x / np.sqrt(np.maximum(squares, self.eps)))


@frozen
class Normalization(Kind):
    """Local response normalization: x / (k + alpha * sum of squares in the window) ** beta.

    The input has four axes, in `layout`. The window has an odd `size` and is centred on x. Unlike in Caffe and
    ONNX, `alpha` is not divided by the size.
    """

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
        if self.size <= 0 or self.size % 2 == 0:
            raise ValidationError(f"its window has the size {self.size}, but needs a positive odd size")
        return x

    def compute(self, x: Array) -> Array:
        require(self.method is NormalizationMethod.LocalBrightness, "Arm NN does not define LocalContrast")
        x = self.layout.to_channels_last(x)
        sums = x * x
        axes = (3,) if self.channel is NormalizationChannel.Across else (1, 2)
        for axis in axes:
            radius = min(self.size // 2, x.shape[axis])
            sums = reduce_windows(
                sums, axis, 2 * radius + 1, stride=1, before=radius, count=x.shape[axis], maximum=False
            )
        return self.layout.from_channels_last(x * (self.k + self.alpha * sums) ** -self.beta)


@frozen
class SoftmaxFamily(Kind):
    """The base of Softmax and LogSoftmax."""

    axis: int = -1
    beta: float = 1.0

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        normalize_axis(self.axis, x.rank)
        return x

    def logits(self, x: Array) -> Array:
        """beta * (x - max(x)) along the axis. Subtracting the maximum keeps exp from overflowing."""
        shifted: Array = x - x.max(self.axis, keepdims=True)
        return shifted if self.beta == 1 else shifted * self.beta

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=permuted_axis(self.axis, order))


@frozen
class Softmax(SoftmaxFamily):
    """Computes exp(beta * x) / sum(exp(beta * x)) along `axis`."""

    since = "20.08"

    def compute(self, x: Array) -> Array:
        powers: Array = np.exp(self.logits(x))
        powers /= powers.sum(self.axis, keepdims=True)
        return powers


@frozen
class LogSoftmax(SoftmaxFamily):
    """The logarithm of Softmax: beta * x - log(sum(exp(beta * x))) along `axis`."""

    since = "20.08"

    def compute(self, x: Array) -> Array:
        logits = self.logits(x)
        return np.asarray(logits - np.log(np.exp(logits).sum(self.axis, keepdims=True)))
