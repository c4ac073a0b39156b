"""Convolution, pooling, resizing, and the operators that move pixels to channels or batches."""

from __future__ import annotations

from collections.abc import Sequence

from armconv import layers
from armconv.errors import require
from armconv.graph import Shape
from armconv.kernels import Pads
from armconv.layers import PoolingAlgorithm, ResizeMethod
from armconv.lowering import Tensor, arithmetic, convolution, pooling, shaping
from armconv.parsers.tensorflow.op import Op, converts, converts_any_type


def _spatial(op: Op, name: str, values: Sequence[int], neutral: int = 1) -> Shape:
    """From a value for every axis to those for the spatial ones."""
    batch, *rest = values
    channels = rest.pop(0 if op.channels_first() else -1)
    require(batch == channels == neutral, f"its {name} must be {neutral} for the batch and the channels")
    require(min(rest) >= neutral, f"its {name} must be at least {neutral}")
    return tuple(rest)


def _dilations(op: Op, x: Tensor) -> Shape:
    return _spatial(op, "dilations", op.get("dilations", [1] * x.rank))


def _pads(op: Op, shape: Sequence[int], kernel: Shape, strides: Shape, dilations: Shape | None = None) -> Pads:
    padding, explicit = op.get("padding"), op.get("explicit_paddings", [])
    require(padding in ("VALID", "SAME", "EXPLICIT"), f"its padding is {padding}, which is unknown")
    if padding == "EXPLICIT":
        sides = (_spatial(op, "explicit_paddings", explicit[side::2], 0) for side in (0, 1))
        return tuple(zip(*sides, strict=True))
    sizes = shape[2:] if op.channels_first() else shape[1:-1]
    return convolution.same_pads(sizes, kernel, strides, dilations) if padding == "SAME" else ((0, 0),) * len(kernel)


def _in_layout(op: Op, weights: Tensor) -> Tensor:
    """From [*kernel, I, O]."""
    weights = weights.move_axis(-1, 0)
    return weights.move_axis(-1, 1) if op.channels_first() else weights


@converts("Conv2D", "Conv3D")
def convolve(op: Op, x: Tensor, weights: Tensor) -> Tensor:
    strides, dilations = _spatial(op, "strides", op.get("strides")), _dilations(op, x)
    pads = _pads(op, x.shape, weights.shape[:-2], strides, dilations)
    return convolution.convolve(
        x, _in_layout(op, weights), strides=strides, pads=pads, dilations=dilations, channels_first=op.channels_first()
    )


@converts("DepthwiseConv2dNative")
def convolve_depthwise(op: Op, x: Tensor, weights: Tensor) -> Tensor:
    fits = weights.rank == 4 and weights.shape[2] == x.shape[1 if op.channels_first() else -1]
    require(fits, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    return convolve(op, x, weights.reshape([*weights.shape[:2], 1, -1]))


@converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convolve_transposed(op: Op, sizes: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """The attributes are those of the convolution that would turn the result into x."""
    first, kernel = op.channels_first(), weights.shape[:-2]
    layout = convolution.layout_of(x.rank, first)
    shape = layout.join(x.shape[0], sizes.ints(), weights.shape[-2]) if sizes.size == 2 else tuple(sizes.ints())
    strides, dilations = _spatial(op, "strides", op.get("strides")), _dilations(op, x)
    old, new = convolution.spatial_shape(x, first), shape[2:] if first else shape[1:-1]
    pads = []
    for axis, (before, after) in enumerate(_pads(op, shape, kernel, strides, dilations)):
        excess = (old[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 - before - new[axis]
        require(0 <= after - excess < strides[axis], f"an output of {list(shape)} does not fit {list(x.shape)}")
        pads.append((before, excess))
    require(weights.shape[-1] == x.shape[layout.channel_axis], f"its weights do not fit an input of {list(x.shape)}")
    filters = _in_layout(op, weights.move_axis(-1, -2))
    result = convolution.convolve_transposed(
        x, filters, strides=strides, pads=pads, dilations=dilations, channels_first=first
    )
    require(result.shape == shape, f"its weights give {list(result.shape)}, not {list(shape)}; it may have no groups")
    return result


@converts("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(op: Op, x: Tensor, window: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    kernel = _spatial(op, "ksize", window.ints() if window else op.get("ksize"))
    strides = _spatial(op, "strides", steps.ints() if steps else op.get("strides"))
    algorithm = PoolingAlgorithm.Max if op.type.startswith("Max") else PoolingAlgorithm.Average
    pads = _pads(op, x.shape, kernel, strides)
    return pooling.pool(x, algorithm, kernel, strides=strides, pads=pads, channels_first=op.channels_first())


@converts_any_type("ResizeBilinear", "ResizeNearestNeighbor")
def resize(op: Op, x: Tensor, size: Tensor) -> Tensor:
    """Bilinear gives floats from any type."""
    method = ResizeMethod[op.type.removeprefix("Resize")]
    kind = layers.Resize(
        tuple(size.ints()), method, op.get("align_corners", False), op.get("half_pixel_centers", False)
    )
    resized = arithmetic.to_float(x).apply(kind)
    return resized if method is ResizeMethod.Bilinear else arithmetic.cast(resized, x.dtype)


@converts_any_type("DepthToSpace", "SpaceToDepth")
def trade_depth(op: Op, x: Tensor) -> Tensor:
    kind = layers.DepthToSpace if op.type == "DepthToSpace" else layers.SpaceToDepth
    return x.apply(kind(op.get("block_size"), convolution.layout_of(4, op.channels_first())))


def _blocks(x: Tensor, block: Tensor, margins: Tensor) -> tuple[Shape, Pads]:
    """A block size and margins for every axis but the first."""
    rest = x.rank - 1 - block.size
    require(rest >= 0 and margins.shape == (block.size, 2), f"its blocks and margins do not fit {list(x.shape)}")
    require(min(block.ints()) > 0 and min(margins.ints()) >= 0, "its blocks must be positive, and margins not negative")
    return (*block.ints(), *[1] * rest), (*((a, b) for a, b in margins.value.tolist()), *[(0, 0)] * rest)


def _has_layer(sizes: Shape, margins: Pads) -> bool:
    """Arm NN's own layers take two spatial axes before untouched channels."""
    return len(sizes) == 3 and sizes[-1] == 1 and margins[-1] == (0, 0)


@converts_any_type("SpaceToBatchND")
def space_to_batch(_: Op, x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    sizes, pads = _blocks(x, block, paddings)
    if _has_layer(sizes, pads):
        return x.apply(layers.SpaceToBatchNd(sizes[:2], pads[:2]))
    x = shaping.pad(x, [(0, 0), *pads])
    for axis, size in reversed(list(enumerate(sizes, 1))):
        cells = x.reshape([*x.shape[:axis], -1, size, *x.shape[axis + 1 :]]).move_axis(axis + 1, 0)
        x = cells.reshape([-1, *cells.shape[2:]])
    return x


@converts_any_type("BatchToSpaceND")
def batch_to_space(_: Op, x: Tensor, block: Tensor, margins: Tensor) -> Tensor:
    sizes, crops = _blocks(x, block, margins)
    if _has_layer(sizes, crops):
        return x.apply(layers.BatchToSpaceNd(sizes[:2], crops[:2]))
    for axis, size in enumerate(sizes, 1):
        cells = x.reshape([size, -1, *x.shape[1:]]).move_axis(0, axis + 1)
        x = cells.reshape([*cells.shape[:axis], -1, *cells.shape[axis + 2 :]])
    return shaping.pad(x, [(0, 0), *((-before, -after) for before, after in crops)])
