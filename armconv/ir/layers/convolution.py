"""Convolutions. Strides, dilations and pads are in the order of the spatial axes: (depth,) height, width."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.ir.kernels import Pads
from armconv.ir.kernels.convolution import convolve, convolve_depthwise, convolve_transposed
from armconv.ir.layers.layout import DataLayout, expect_layout_rank
from armconv.ir.layers.rules import (
    expect_numbers,
    expect_one_per_spatial_axis,
    expect_positive,
    expect_rank,
    expect_real,
    expect_valid_pads,
)


@frozen
class Weighted(Kind):
    """The base of the kinds that apply weights, and add a bias to each output channel if `bias_enabled`."""

    bias_enabled: bool = False

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "weights", "bias") if self.bias_enabled else ("input", "weights")

    @property
    def weights_output_axis(self) -> int:
        """The axis of the weights that runs over the output channels."""
        return 0

    @property
    def output_channel_axis(self) -> int:
        """The axis of the output that runs over its channels."""
        raise NotImplementedError

    def check_parameters(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> None:
        """Raise ValidationError unless the types of the weights and the bias suit the input, and the bias fits."""
        expect_numbers(x)
        types_match = weights.dtype.is_quantized if x.dtype.is_quantized else weights.dtype is x.dtype
        if not types_match:
            raise ValidationError(f"its weights are {weights.dtype.name}, but its input is {x.dtype.name}")
        axis = self.weights_output_axis
        if weights.quantization.axis not in (None, axis):
            raise ValidationError(f"its weights are {weights}, but per-axis scales must be on axis {axis}")
        if bias is None:
            return
        bias_type = DataType.Signed32 if x.dtype.is_quantized else x.dtype
        if bias.dtype is not bias_type:
            raise ValidationError(f"its bias is {bias.dtype.name}, but a {x.dtype.name} input needs {bias_type.name}")
        if bias.size != weights.shape[axis]:
            raise ValidationError(f"its bias is {bias}, but it has {weights.shape[axis]} output channels")

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        weights = inputs[1]
        return output.size * weights.size // weights.shape[self.weights_output_axis]


def _expect_channels(weight_channels: int, input_channels: int) -> None:
    if weight_channels != input_channels:
        raise ValidationError(f"its weights take {weight_channels} channels, but its input has {input_channels}")


@frozen
class Convolution(Weighted):
    """The base of the convolutions. `pads` has a (before, after) pair of zero padding for each spatial axis."""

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
        _, kernel, weight_channels = self.layout.split(weights)
        _expect_channels(weight_channels, channels)
        return kernel

    def pads_past_kernel(self, pads: Pads, x: TensorInfo, weights: TensorInfo) -> bool:
        """Whether one of these pads is as wide as the dilated kernel, so that a window can hold only padding."""
        kernel = self.kernel_shape(weights, x.shape[self.layout.channel_axis])
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, self.dilations, strict=True)]
        return any(max(pair) >= span for pair, span in zip(pads, spans, strict=True))

    def output_size(self, size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
        """The length of one spatial axis of the output. `padding` is the sum of both pads."""
        return (size + padding - (kernel - 1) * dilation - 1) // stride + 1

    def convolve(self, x: Array, weights: Array) -> Array:
        """The convolution of an input with channels last, without the bias."""
        return convolve(x, self.layout.to_channels_last(weights), self.strides, self.dilations, self.pads)

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        expect_real(x)
        expect_layout_rank(self.layout, self.rank)
        batch, spatial, channels = self.layout.split(x)
        expect_rank(weights, self.rank, role="weight tensor")
        kernel = self.kernel_shape(weights, channels)
        self.check_parameters(x, weights, bias)
        expect_one_per_spatial_axis(spatial, strides=self.strides, dilations=self.dilations, pads=self.pads)
        expect_positive(strides=self.strides, dilations=self.dilations, kernel=kernel)
        expect_valid_pads(self.pads)
        paddings = map(sum, self.pads)
        sizes = list(map(self.output_size, spatial, kernel, self.strides, self.dilations, paddings))
        if min(sizes) <= 0:
            raise ValidationError(
                f"its output is empty: the input is {list(spatial)}, the kernel {list(kernel)}, "
                f"the dilations {list(self.dilations)} and the pads {list(self.pads)}"
            )
        return x.with_shape(self.layout.join(batch, sizes, weights.shape[self.weights_output_axis]))

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        result = self.convolve(self.layout.to_channels_last(x), weights)
        if bias is not None:
            result += bias.ravel()
        return self.layout.from_channels_last(result)


@frozen
class Convolution2d(Convolution):
    """A 2-D convolution of an input in `layout`, NHWC or NCHW.

    The weights are [O, H, W, I] for NHWC and [O, I, H, W] for NCHW, for I input and O output channels. The bias,
    if `bias_enabled`, is [O]. `strides` and `dilations` are (height, width); `pads` is ((top, bottom), (left, right)).
    """

    since = "20.08"


@frozen
class DepthwiseConvolution2d(Convolution):
    """A 2-D convolution that filters each of the I input channels by itself, with M filters each.

    The weights are [1, H, W, I * M] in both layouts, and the bias is [I * M]. Output channel i * M + m reads input
    channel i. The fields are as in Convolution2d.
    """

    since = "20.08"

    @property
    def weights_output_axis(self) -> int:
        return 3

    def kernel_shape(self, weights: TensorInfo, channels: int) -> Shape:
        if weights.shape[0] != 1 or channels == 0 or weights.shape[3] % channels != 0:
            raise ValidationError(f"its weights are {weights}, but must be [1, H, W, a multiple of {channels}]")
        return weights.shape[1:3]

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve_depthwise(x, weights[0], self.strides, self.dilations, self.pads)


@frozen
class TransposeConvolution2d(Convolution):
    """A transposed 2-D convolution, or deconvolution: each input pixel adds a scaled kernel to the output.

    The weights and the bias are as in Convolution2d, and the kernel is not flipped. `pads` are cropped from the
    output, and `dilations` must be 1.
    """

    since = "20.08"

    def output_size(self, size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
        if dilation != 1:
            raise ValidationError(f"its dilations are {list(self.dilations)}, but must all be 1")
        return (size - 1) * stride + kernel - padding

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve_transposed(x, self.layout.to_channels_last(weights), self.strides, self.pads)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        x, weights = inputs[:2]
        return x.size * weights.size // x.shape[self.layout.channel_axis]


@frozen
class Convolution3d(Convolution):
    """A 3-D convolution of an input in `layout`, NDHWC or NCDHW.

    The weights are [D, H, W, I, O] in both layouts, and the bias is [O]. `strides`, `pads` and `dilations` are in the
    order depth, height, width.
    """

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
        _expect_channels(weights.shape[3], channels)
        return weights.shape[:3]

    def convolve(self, x: Array, weights: Array) -> Array:
        return convolve(x, weights.transpose(4, 0, 1, 2, 3), self.strides, self.dilations, self.pads)
