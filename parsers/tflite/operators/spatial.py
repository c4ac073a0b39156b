"""Resizing, and moving pixels to channels or batches."""

from __future__ import annotations

import tflite

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.lowering import Tensor, indexing
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite.op import Reading, TfliteOp, operator


def _resize_kind(op: TfliteOp, method: layers.ResizeMethod, schema: object) -> layers.Resize:
    options = op.options(schema)
    return layers.Resize(tuple(op.ints(1)), method, options.AlignCorners(), options.HalfPixelCenters())


@operator("RESIZE_BILINEAR", reading=Reading.COPIED)
def resize_bilinear(op: TfliteOp) -> Tensor:
    """Resize an image by linear interpolation."""
    return op[0].apply(_resize_kind(op, layers.ResizeMethod.Bilinear, tflite.ResizeBilinearOptions))


@operator("RESIZE_NEAREST_NEIGHBOR", reading=Reading.COPIED)
def resize_nearest_neighbor(op: TfliteOp) -> Tensor:
    """Resize an image by its nearest pixels. It takes Gathers for integers, and for both conventions at once."""
    x = op[0]
    kind = _resize_kind(op, layers.ResizeMethod.NearestNeighbor, tflite.ResizeNearestNeighborOptions)
    if x.dtype.is_float and not (kind.align_corners and kind.half_pixel_centers):
        return x.apply(kind)
    require(x.rank == 4 and len(kind.size) == 2 and min(kind.size) > 0, f"{list(kind.size)} is no size for its input")
    check_size([x.shape[0], *kind.size, x.shape[3]])
    for axis, size in enumerate(kind.size, 1):
        x = indexing.gather(x, op.builder.constant(kind.samples(x.shape[axis], size)[0]), axis)
    return x


@operator("DEPTH_TO_SPACE", reading=Reading.COPIED)
def depth_to_space(op: TfliteOp) -> Tensor:
    """Move channels into square blocks of pixels."""
    return op[0].apply(layers.DepthToSpace(op.options(tflite.DepthToSpaceOptions).BlockSize()))


@operator("SPACE_TO_DEPTH", reading=Reading.COPIED)
def space_to_depth(op: TfliteOp) -> Tensor:
    """Move square blocks of pixels into channels."""
    return op[0].apply(layers.SpaceToDepth(op.options(tflite.SpaceToDepthOptions).BlockSize()))


@operator("SPACE_TO_BATCH_ND", reading=Reading.COPIED)
def space_to_batch(op: TfliteOp) -> Tensor:
    """Pad the input, and move each position within a block to a batch of its own."""
    return op[0].apply(layers.SpaceToBatchNd(tuple(op.ints(1)), op.pairs(2)))


@operator("BATCH_TO_SPACE_ND", reading=Reading.COPIED)
def batch_to_space(op: TfliteOp) -> Tensor:
    """Move batches back into blocks of pixels, and crop the result."""
    return op[0].apply(layers.BatchToSpaceNd(tuple(op.ints(1)), op.pairs(2)))
