"""Operators that cut an image into blocks, or put it together from them."""

from __future__ import annotations

import math

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import Shape
from armconv.layers import DataLayout
from armconv.lowering import Tensor, convolution, pooling, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.onnx.ops.convolution import pad_pairs
from armconv.parsers.onnx.registry import Op, operator


def _reorder_channels(x: Tensor, mode: str, groups: int) -> Tensor:
    """Arm NN has only the order DCR. For CRD, view the channels as [groups, n] and swap the two."""
    require(mode in ("DCR", "CRD"), f"the mode {mode!r} is not supported")
    if mode == "DCR" or groups in (1, x.shape[1]):
        return x
    return x.reshape([x.shape[0], groups, -1, math.prod(x.shape[2:])]).transpose([0, 2, 1, 3]).reshape(x.shape)


@operator("DepthToSpace")
def depth_to_space(op: Op, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    kind = layers.DepthToSpace(blocksize, DataLayout.NCHW)
    return _reorder_channels(x, mode, kind.infer(x.info).shape[1]).apply(kind)


@operator("SpaceToDepth")
def space_to_depth(op: Op, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return _reorder_channels(x.apply(layers.SpaceToDepth(blocksize, DataLayout.NCHW)), mode, blocksize**2)


@operator("Col2Im")
def col2im(
    op: Op,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A transposed convolution in which each channel of a block has one tap."""
    image, block = image_shape.ints(), block_shape.ints()
    axes = pooling.windows(image, block, strides, pad_pairs(pads, len(image)), dilations)
    cells, counts = math.prod(block), [axis.count for axis in axes]
    fits = x.rank == 3 and x.shape[1] % cells == 0 and x.shape[2] == math.prod(counts)
    require(fits, f"{list(x.shape)} does not hold {counts} blocks of {block}")
    check_size([cells, cells])
    weights = x.constant_like(np.eye(cells, dtype=np.float32).reshape(1, cells, *block))
    crops = [(axis.before, axis.starts[-1] + (axis.taps - 1) * axis.dilation + 1 - axis.length) for axis in axes]
    planes = convolution.convolve_transposed(
        x.reshape([-1, cells, *counts]), weights, strides=strides, pads=crops, dilations=dilations, channels_first=True
    )
    return planes.reshape([x.shape[0], -1, *image])


@operator("Crop")
def crop(op: Op, x: Tensor, *, border: Shape, scale: Shape = ()) -> Tensor:
    require(x.rank == len(border) == 4 and len(scale) in (0, 2), "it needs an image, 4 borders and 0 or 2 sizes")
    (left, top, right, bottom), (height, width) = border, x.shape[2:]
    rows, columns = scale or (height - top - bottom, width - left - right)
    inside = min(*border, rows, columns) >= 0 and top + rows <= height and left + columns <= width
    require(inside, f"the border {list(border)} does not fit an image of {list(x.shape)}")
    return shaping.index(x, ..., slice(top, top + rows), slice(left, left + columns))
