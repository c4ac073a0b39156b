"""Convolutions. Strides, dilations and pads are in the order of the spatial axes: (depth,) height, width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from armconv.errors import ValidationError
from armconv.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels import Pads
from armconv.kernels.convolution import convolve, convolve_depthwise, convolve_transposed
from armconv.layers.rules import DataLayout, expect_numbers, expect_rank, expect_real, expect_shape


@dataclass(frozen=True)
class Weighted(Kind):
    """A linear map with an optional bias for each output channel."""

    bias_enabled: bool = False

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "weights", "bias")[: 2 + self.bias_enabled]

    @property
    def weights_output_axis(self) -> int:
        """The axis of the weights that runs over the output channels."""
        return 0

    @property
    def output_channel_axis(self) -> int:
        raise NotImplementedError

    def check_parameters(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> None:
        expect_numbers(x)
        if not (weights.dtype.is_quantized if x.dtype.is_quantized else weights.dtype is x.dtype):
            raise ValidationError(f"{weights.dtype.name} weights do not go with a {x.dtype.name} input")
        if weights.quantization.axis not in (None, self.weights_output_axis):
            raise ValidationError(f"its weights must be quantized along axis {self.weights_output_axis}: {weights}")
        if bias is not None:
            expected = DataType.Signed32 if x.dtype.is_quantized else x.dtype
            expect(bias.dtype is expected, f"its bias must be {expected.name}, not {bias.dtype.name}")
            channels = weights.shape[self.weights_output_axis]
            if bias.size != channels:
                expect_shape(bias, [channels], "bias")

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return output.size * inputs[1].size // inputs[1].shape[self.weights_output_axis]


@dataclass(frozen=True)
class Convolution(Weighted):
    strides: Shape = (1, 1)
    pads: Pads = ((0, 0), (0, 0))
    dilations: Shape = (1, 1)
    layout: DataLayout = DataLayout.NHWC
    rank: ClassVar[int] = 4

    @property
    def output_channel_axis(self) -> int:
        return self.layout.channel_axis

    def kernel_shape(self, weights: TensorInfo, channels: int) -> Shape:
        """The spatial sizes of the weights, which must suit an input with that many channels."""
        _, kernel, inputs = self.layout.split(weights)
        expect(inputs == channels, f"its weights take {inputs} channels, but its input has {channels}")
        return kernel

    def pads_past_kernel(self, pads: Pads, x: TensorInfo, weights: TensorInfo) -> bool:
        """Whether one of these pads is as wide as the dilated kernel, so that a window can hold only padding."""
        kernel = self.kernel_shape(weights, x.shape[self.layout.channel_axis])
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, self.dilations, strict=True)]
        return any(max(pair) >= span for pair, span in zip(pads, spans, strict=True))

    def output_size(self, size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
        return (size + padding - (kernel - 1) * dilation - 1) // stride + 1

    def convolve(self, x: Array, weights: Array) -> Array:
        """The kernel, with channels last and without the bias."""
        return convolve(x, self.layout.to_channels_last(weights), self.strides, self.dilations, self.pads)

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        expect_real(x)
        expect(self.layout.rank == self.rank, f"{self.layout.name} is no layout for it")
        batch, spatial, channels = self.layout.split(x)
        expect_rank(weights, self.rank, role="weights")
        kernel = self.kernel_shape(weights, channels)
        self.check_parameters(x, weights, bias)
        counts = {len(self.strides), len(self.dilations), len(self.pads)}
        expect(counts == {len(spatial)}, "it needs a stride, a dilation and a pair of pads for each spatial axis")
        expect(min(*self.strides, *self.dilations, *kernel) > 0, "strides, dilations and sizes must be positive")
        expect(min(map(min, self.pads)) >= 0, "pads cannot be negative")
        sizes = list(map(self.output_size, spatial, kernel, self.strides, self.dilations, map(sum, self.pads)))
        expect(min(sizes) > 0, f"a kernel of {list(kernel)} leaves nothing of an input of {list(spatial)}")
        return x.with_shape(self.layout.join(batch, sizes, weights.shape[self.weights_output_axis]))

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        result = self.convolve(self.layout.to_channels_last(x), weights)
        if bias is not None:
            result += bias.ravel()
        return self.layout.from_channels_last(result)


@dataclass(frozen=True)
class Convolution2d(Convolution):
    """Weights are [O, H, W, I] for NHWC and [O, I, H, W] for NCHW."""

    since = "20.08"


@dataclass(frozen=True)
class DepthwiseConvolution2d(Convolution):
    """Weights are [1, H, W, I * M] in both layouts; output channel i * M + m reads input channel i."""

    since = "20.08"

    @property
    def weights_output_axis(self) -> int:
        return 3

    def kernel_shape(self, weights: TensorInfo, channels: int) -> Shape:
        fits = weights.shape[0] == 1 and channels and weights.shape[3] % channels == 0
        expect(fits, f"its weights must be [1, H, W, a multiple of {channels}], but are {list(weights.shape)}")
        return weights.shape[1:3]

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve_depthwise(x, weights[0], self.strides, self.dilations, self.pads)


@dataclass(frozen=True)
class TransposeConvolution2d(Convolution):
    """Weights as for Convolution2d, and not flipped. The pads are cut off the output."""

    since = "20.08"

    def output_size(self, size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
        expect(dilation == 1, "it has no dilation")
        return (size - 1) * stride + kernel - padding

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve_transposed(x, self.layout.to_channels_last(weights), self.strides, self.pads)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return inputs[0].size * inputs[1].size // inputs[0].shape[self.layout.channel_axis]


@dataclass(frozen=True)
class Convolution3d(Convolution):
    """Weights are [D, H, W, I, O] in both layouts."""

    strides: Shape = (1, 1, 1)
    pads: Pads = ((0, 0), (0, 0), (0, 0))
    dilations: Shape = (1, 1, 1)
    layout: DataLayout = DataLayout.NDHWC
    rank = 5
    since = "21.11"

    @property
    def weights_output_axis(self) -> int:
        return 4

    def kernel_shape(self, weights: TensorInfo, channels: int) -> Shape:
        expect(weights.shape[3] == channels, f"its weights take {weights.shape[3]} channels, not {channels}")
        return weights.shape[:3]

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve(x, weights.transpose(4, 0, 1, 2, 3), self.strides, self.dilations, self.pads)
