"""Convolution, pooling, resizing, and the operators that move pixels to channels or batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Shape
from armconv.ir.kernels import Pads
from armconv.ir.layers import PoolingAlgorithm, ResizeMethod
from armconv.ir.lowering import Tensor, arithmetic, convolution, pooling, shaping
from armconv.parsers.tensorflow.op import TensorflowOp, check_choice, is_channels_first, operator


@dataclass(frozen=True)
class _Window:
    """How a convolution or a pool slides, with values for the spatial axes only."""

    channels_first: bool
    strides: Shape
    dilations: Shape
    # None means SAME, which depends on the sizes.
    fixed_pads: Pads | None

    def spatial_sizes(self, shape: Shape) -> Shape:
        return shape[2:] if self.channels_first else shape[1:-1]

    def pads(self, input_shape: Shape, kernel: Shape) -> Pads:
        if self.fixed_pads is not None:
            return self.fixed_pads
        return convolution.same_pads(self.spatial_sizes(input_shape), kernel, self.strides, self.dilations)

    def in_layout(self, weights: Tensor) -> Tensor:
        """Reorder weights of [*kernel, I, O] to what `convolution.convolve` takes."""
        weights = weights.move_axis(-1, 0)
        return weights.move_axis(-1, 1) if self.channels_first else weights


def _window(data_format: str, strides: Sequence[int], padding: str, explicit: Shape, dilations: Shape = ()) -> _Window:
    channels_first = is_channels_first(data_format)
    spatial_strides = _spatial("strides", strides, channels_first)
    spatial_dilations = _spatial("dilations", dilations or [1] * len(strides), channels_first)
    check_choice("padding", padding, "VALID", "SAME", "EXPLICIT")
    pads: Pads | None = None
    if padding == "VALID":
        pads = ((0, 0),) * len(spatial_strides)
    elif padding == "EXPLICIT":
        before = _spatial("explicit_paddings", explicit[0::2], channels_first, neutral=0)
        after = _spatial("explicit_paddings", explicit[1::2], channels_first, neutral=0)
        pads = tuple(zip(before, after, strict=True))
    return _Window(channels_first, spatial_strides, spatial_dilations, pads)


def _spatial(name: str, values: Sequence[int], channels_first: bool, neutral: int = 1) -> Shape:
    """Of an attribute with a value for every axis, the values for the spatial axes."""
    batch, *rest = values
    channels = rest.pop(0 if channels_first else -1)
    found = f"its {name} {list(values)}"
    require(batch == channels == neutral, f"{found} must be {neutral} for the batch and the channels")
    require(min(rest) >= neutral, f"{found} must be at least {neutral}")
    return tuple(rest)


@operator("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolve(
    op: TensorflowOp,
    x: Tensor,
    weights: Tensor,
    *,
    padding: str,
    strides: Shape,
    data_format: str = "NHWC",
    dilations: Shape = (),
    explicit_paddings: Shape = (),
) -> Tensor:
    """Convolve x with weights of [*kernel, I, O], or if depthwise of [*kernel, C, multiplier]."""
    window = _window(data_format, strides, padding, explicit_paddings, dilations)
    if op.type == "DepthwiseConv2dNative":
        fits = weights.rank == 4 and weights.shape[2] == x.shape[1 if window.channels_first else -1]
        require(fits, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
        weights = weights.reshape([*weights.shape[:2], 1, -1])
    return convolution.convolve(
        x,
        window.in_layout(weights),
        strides=window.strides,
        pads=window.pads(x.shape, weights.shape[:-2]),
        dilations=window.dilations,
        channels_first=window.channels_first,
    )


@operator("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convolve_transposed(
    op: TensorflowOp,
    sizes: Tensor,
    weights: Tensor,
    x: Tensor,
    *,
    padding: str,
    strides: Shape,
    data_format: str = "NHWC",
    dilations: Shape = (),
    explicit_paddings: Shape = (),
) -> Tensor:
    """A transposed convolution. The attributes are those of the convolution that would turn the result into x."""
    window = _window(data_format, strides, padding, explicit_paddings, dilations)
    kernel = weights.shape[:-2]
    layout = convolution.layout_of(x.rank, window.channels_first)
    shape = layout.join(x.shape[0], sizes.ints(), weights.shape[-2]) if sizes.size == 2 else tuple(sizes.ints())
    input_sizes = window.spatial_sizes(x.shape)
    output_sizes = window.spatial_sizes(shape)
    pads = []
    for axis, (before, after) in enumerate(window.pads(shape, kernel)):
        stride = window.strides[axis]
        full_size = convolution.transposed_size(input_sizes[axis], kernel[axis], stride, window.dilations[axis])
        excess = full_size - before - output_sizes[axis]
        require(0 <= after - excess < stride, f"an output of {list(shape)} does not fit {list(x.shape)}")
        pads.append((before, excess))
    fits = weights.shape[-1] == x.shape[layout.channel_axis]
    require(fits, f"its weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    result = convolution.convolve_transposed(
        x,
        window.in_layout(weights.move_axis(-1, -2)),
        strides=window.strides,
        pads=pads,
        dilations=window.dilations,
        channels_first=window.channels_first,
    )
    require(result.shape == shape, f"its weights give {list(result.shape)}, not {list(shape)}; it may have no groups")
    return result


@operator("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(
    op: TensorflowOp,
    x: Tensor,
    *,
    ksize: Shape,
    padding: str,
    strides: Shape,
    data_format: str = "NHWC",
    explicit_paddings: Shape = (),
) -> Tensor:
    """The maximum or the average of each window. An average leaves out the padding."""
    window = _window(data_format, strides, padding, explicit_paddings)
    kernel = _spatial("ksize", ksize, window.channels_first)
    algorithm = PoolingAlgorithm.Max if op.type.startswith("Max") else PoolingAlgorithm.Average
    pads = window.pads(x.shape, kernel)
    return pooling.pool(x, algorithm, kernel, strides=window.strides, pads=pads, channels_first=window.channels_first)


@operator("MaxPoolV2")
def pool_by_inputs(
    op: TensorflowOp, x: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str = "NHWC"
) -> Tensor:
    """The maximum of each window, with the window and the strides as constant inputs."""
    return pool(
        op, x, ksize=tuple(ksize.ints()), strides=tuple(strides.ints()), padding=padding, data_format=data_format
    )


@operator("ResizeBilinear", "ResizeNearestNeighbor", takes_8_bit=True)
def resize(
    op: TensorflowOp, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Resize an image. Bilinear resizing gives floats from any type."""
    method = ResizeMethod[op.type.removeprefix("Resize")]
    kind = layers.Resize(tuple(size.ints()), method, align_corners, half_pixel_centers)
    resized = arithmetic.to_float(x).apply(kind)
    return resized if method is ResizeMethod.Bilinear else arithmetic.cast(resized, x.dtype)


@operator("DepthToSpace", "SpaceToDepth", takes_8_bit=True)
def rearrange_blocks(op: TensorflowOp, x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Move channels into square blocks of pixels, or such blocks into channels."""
    kind = layers.DepthToSpace if op.type == "DepthToSpace" else layers.SpaceToDepth
    return x.apply(kind(block_size, convolution.layout_of(4, is_channels_first(data_format))))


def _blocks(x: Tensor, block: Tensor, margins: Tensor) -> tuple[Shape, Pads]:
    """A block size and margins for every axis but the first."""
    rest = x.rank - 1 - block.size
    found = f"its blocks {block.ints()} and margins {margins.ints()}"
    require(rest >= 0 and margins.shape == (block.size, 2), f"{found} do not fit {list(x.shape)}")
    require(min(block.ints()) > 0 and min(margins.ints()) >= 0, f"{found} must be positive, or for a margin 0")
    sizes = block.ints() + [1] * rest
    pairs = [(before, after) for before, after in margins.value.tolist()] + [(0, 0)] * rest
    return tuple(sizes), tuple(pairs)


def _has_layer(sizes: Shape, margins: Pads) -> bool:
    """Whether Arm NN's own layer can do it, which takes two spatial axes before untouched channels."""
    return len(sizes) == 3 and sizes[-1] == 1 and margins[-1] == (0, 0)


@operator("SpaceToBatchND", takes_8_bit=True)
def space_to_batch(op: TensorflowOp, x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    """Pad x, and move each position within a block to a batch of its own."""
    sizes, pads = _blocks(x, block, paddings)
    if _has_layer(sizes, pads):
        return x.apply(layers.SpaceToBatchNd(sizes[:2], pads[:2]))
    x = shaping.pad(x, [(0, 0), *pads])
    for axis, size in reversed(list(enumerate(sizes, 1))):
        cells = x.reshape([*x.shape[:axis], -1, size, *x.shape[axis + 1 :]]).move_axis(axis + 1, 0)
        x = cells.reshape([-1, *cells.shape[2:]])
    return x


@operator("BatchToSpaceND", takes_8_bit=True)
def batch_to_space(op: TensorflowOp, x: Tensor, block: Tensor, margins: Tensor) -> Tensor:
    """Move batches back into blocks of pixels, and crop the result."""
    sizes, crops = _blocks(x, block, margins)
    if _has_layer(sizes, crops):
        return x.apply(layers.BatchToSpaceNd(sizes[:2], crops[:2]))
    for axis, size in enumerate(sizes, 1):
        cells = x.reshape([size, -1, *x.shape[1:]]).move_axis(0, axis + 1)
        x = cells.reshape([*cells.shape[:axis], -1, *cells.shape[axis + 2 :]])
    return shaping.pad(x, [(0, 0), *((-before, -after) for before, after in crops)])
