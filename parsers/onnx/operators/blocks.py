"""Operators that cut an image into blocks, or put it together from them."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Shape
from armconv.ir.layers import DataLayout
from armconv.ir.lowering import Tensor, convolution, pooling, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.operators.convolution import pad_pairs


def _reorder_channels(x: Tensor, mode: str, groups: int) -> Tensor:
    """Reorder the channels for the mode. Arm NN has only DCR, so for CRD swap the axes of [groups, n]."""
    require(mode in ("DCR", "CRD"), f"the mode {mode!r} is not supported")
    if mode == "DCR" or groups in (1, x.shape[1]):
        return x
    return x.reshape([x.shape[0], groups, -1, math.prod(x.shape[2:])]).transpose([0, 2, 1, 3]).reshape(x.shape)


@operator("DepthToSpace")
def depth_to_space(op: OnnxOp, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Move channels into square blocks of pixels."""
    kind = layers.DepthToSpace(blocksize, DataLayout.NCHW)
    return _reorder_channels(x, mode, kind.infer(x.info).shape[1]).apply(kind)


@operator("SpaceToDepth")
def space_to_depth(op: OnnxOp, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Move square blocks of pixels into channels."""
    return _reorder_channels(x.apply(layers.SpaceToDepth(blocksize, DataLayout.NCHW)), mode, blocksize**2)


@operator("Col2Im")
def col2im(
    op: OnnxOp,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """Add up sliding blocks into an image, by a transposed convolution in which each channel has one tap."""
    image = image_shape.ints()
    block = block_shape.ints()
    axes = pooling.windows(image, block, strides, pad_pairs(pads, len(image)), dilations)
    cells = math.prod(block)
    counts = [axis.count for axis in axes]
    fits = x.rank == 3 and x.shape[1] % cells == 0 and x.shape[2] == math.prod(counts)
    require(fits, f"{list(x.shape)} does not hold {counts} blocks of {block}")
    check_size([cells, cells])
    weights = x.constant_like(np.eye(cells, dtype=np.float32).reshape(1, cells, *block))
    crops = [
        (axis.before, axis.starts[-1] + convolution.window_span(axis.taps, axis.dilation) - axis.length)
        for axis in axes
    ]
    planes = convolution.convolve_transposed(
        x.reshape([-1, cells, *counts]), weights, strides=strides, pads=crops, dilations=dilations, channels_first=True
    )
    return planes.reshape([x.shape[0], -1, *image])


@operator("Crop")
def crop(op: OnnxOp, x: Tensor, *, border: Shape, scale: Shape = ()) -> Tensor:
    """Crop an image by its borders, or to the size in `scale`. Only early opsets have it."""
    fits = x.rank == len(border) == 4 and len(scale) in (0, 2)
    require(fits, f"it needs an image, 4 borders and 0 or 2 sizes, not {list(x.shape)}, {len(border)} and {len(scale)}")
    left, top, right, bottom = border
    height, width = x.shape[2:]
    rows, columns = scale or (height - top - bottom, width - left - right)
    inside = min(*border, rows, columns) >= 0 and top + rows <= height and left + columns <= width
    require(inside, f"the border {list(border)} does not fit an image of {list(x.shape)}")
    return shaping.index(x, ..., slice(top, top + rows), slice(left, left + columns))
