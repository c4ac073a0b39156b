"""Layers that rearrange, cut, join or resize blobs."""

from __future__ import annotations

import itertools
from typing import Any

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType, Shape
from armconv.ir.layers import DataLayout, ResizeMethod
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, shaping
from armconv.parsers.caffe.op import CaffeOp, operator
from armconv.parsers.caffe.unpooling import unpool


@operator("Split")
def split(op: CaffeOp, x: Tensor) -> list[Tensor]:
    """The bottom itself, once for each top."""
    return [x] * len(op.message.top)


@operator("Silence")
def silence(op: CaffeOp, *_bottoms: Tensor) -> list[Tensor]:
    """No tops: the layer only keeps its bottoms from being outputs."""
    return []


@operator("Concat")
def concat(op: CaffeOp, first: Tensor, *others: Tensor) -> Tensor:
    """Join the bottoms along an axis."""
    params = op.message.concat_param
    return shaping.concat([first, *others], params.concat_dim if params.HasField("concat_dim") else params.axis)


@operator("Slice")
def slice_blob(op: CaffeOp, x: Tensor) -> list[Tensor]:
    """Split x along an axis, at the slice points or into equal pieces."""
    params = op.message.slice_param
    count = len(op.message.top)
    axis = x.axis(params.slice_dim if params.HasField("slice_dim") else params.axis)
    if not params.slice_point:
        return shaping.split(x, axis, count)
    sizes = [stop - start for start, stop in itertools.pairwise([0, *params.slice_point, x.shape[axis]])]
    fits = len(sizes) == count and min(sizes) > 0
    require(fits, f"slice points {list(params.slice_point)} do not cut an axis of {x.shape[axis]} into {count} tops")
    return shaping.split(x, axis, sizes)


@operator("Crop")
def crop(op: CaffeOp, x: Tensor, reference: Tensor) -> Tensor:
    """Crop x, from `axis` on, to the shape of the second bottom."""
    params = op.message.crop_param
    axis = x.axis(params.axis)
    count = x.rank - axis
    require(reference.rank == x.rank, f"its bottoms {list(x.shape)} and {list(reference.shape)} differ in axes")
    require(len(params.offset) in (0, 1, count), f"it has {len(params.offset)} offsets for {count} axes")
    offsets = params.offset if len(params.offset) == count else (list(params.offset) or [0]) * count
    kept = [range(offset, offset + size) for offset, size in zip(offsets, reference.shape[axis:], strict=True)]
    fits = all(cells.stop <= size for cells, size in zip(kept, x.shape[axis:], strict=True))
    require(fits, f"{list(reference.shape)} at the offsets {list(offsets)} lies outside {list(x.shape)}")
    return shaping.slice_ranges(x, [*map(range, x.shape[:axis]), *kept])


@operator("CropCenter")
def crop_center(op: CaffeOp, x: Tensor) -> Tensor:
    """Cut `crop_size` off both ends of each axis."""
    margins = list(op.message.crop_center_param.crop_size)
    fits = len(margins) == x.rank and all(2 * margin < size for margin, size in zip(margins, x.shape, strict=True))
    require(fits, f"it cannot cut {margins} off both ends of {list(x.shape)}")
    return shaping.pad(x, [(-margin, -margin) for margin in margins])


def _block_shape(x: Tensor, block: int) -> tuple[int, int, int, int]:
    """The shape of an image, with the channels counted in blocks of `block` by `block`."""
    fits = x.rank == 4 and block > 0 and x.shape[1] % block**2 == 0
    require(fits, f"the channels of {list(x.shape)} do not make blocks of {block} by {block}")
    batch, channels, height, width = x.shape
    return batch, channels // block**2, height, width


@operator("Reorg")
def reorg(op: CaffeOp, x: Tensor) -> Tensor:
    """Darknet's exchange of space for channels, or with `reverse` of channels for space."""
    params = op.message.reorg_param
    block = params.stride
    batch, groups, height, width = _block_shape(x, block)
    if params.reverse:
        return x.apply(layers.DepthToSpace(block, layout=DataLayout.NCHW))
    require(height % block == width % block == 0, f"its stride {block} does not divide {height} by {width}")
    # It is no SpaceToDepth of x: Darknet reads x as if it had fewer channels and larger planes.
    blocks = x.reshape([batch, groups, height, block, width, block]).transpose([0, 3, 5, 1, 2, 4])
    return blocks.reshape([batch, -1, height // block, width // block])


def _shuffle_pixels(x: Tensor, block: int) -> Tensor:
    """Lay out each run of block * block channels as a square of pixels."""
    batch, groups, height, width = _block_shape(x, block)
    squares = x.reshape([batch, groups, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return squares.reshape([batch, groups, height * block, width * block])


@operator("Reshape")
def reshape(op: CaffeOp, x: Tensor) -> Tensor:
    """Reshape `num_axes` axes from `axis` on. A size of 0 is copied from the bottom."""
    params = op.message.reshape_param
    if params.pixelshuffler != 1:
        # Intel's fork then ignores the other fields.
        return _shuffle_pixels(x, params.pixelshuffler)
    start = params.axis if params.axis >= 0 else x.rank + params.axis + 1
    stop = x.rank if params.num_axes == -1 else start + params.num_axes
    require(
        0 <= start <= stop <= x.rank, f"axis {params.axis} and num_axes {params.num_axes} do not fit {list(x.shape)}"
    )
    sizes = [size or x.shape[axis] for axis, size in enumerate(params.shape.dim, start)]
    return x.reshape([*x.shape[:start], *sizes, *x.shape[stop:]])


@operator("Flatten")
def flatten(op: CaffeOp, x: Tensor) -> Tensor:
    """Merge the axes from `axis` to `end_axis` into one."""
    params = op.message.flatten_param
    start = x.axis(params.axis)
    stop = x.axis(params.end_axis) + 1
    require(start <= stop, f"its end_axis {params.end_axis} is before its axis {params.axis}")
    return x.reshape([*x.shape[:start], -1, *x.shape[stop:]])


@operator("Tile")
def tile(op: CaffeOp, x: Tensor) -> Tensor:
    """Repeat x along an axis."""
    params = op.message.tile_param
    require(params.tiles > 0, f"its tiles must be positive, not {params.tiles}")
    return shaping.tile(x, replace_at([1] * x.rank, x.axis(params.axis), params.tiles))


@operator("BatchReindex")
def batch_reindex(op: CaffeOp, x: Tensor, indices: Tensor) -> Tensor:
    """Take the items of the batch that the second bottom lists."""
    require(indices.rank == 1, f"its indices must be a vector, not {list(indices.shape)}")
    return indexing.gather(x, arithmetic.cast(indices, DataType.Signed32))


@operator("Permute")
def permute(op: CaffeOp, x: Tensor) -> Tensor:
    """Reorder the axes. Axes that the order leaves out follow it."""
    order = list(op.message.permute_param.order)
    return x.transpose(order + [axis for axis in range(x.rank) if axis not in order])


@operator("Transpose")
def transpose(op: CaffeOp, x: Tensor) -> Tensor:
    """Reorder all the axes, as the forks for reading text do."""
    return x.transpose(op.message.transpose_param.dim)


@operator("Reverse")
def reverse(op: CaffeOp, x: Tensor) -> Tensor:
    """Reverse x along the axes. Forks differ on the default, so they must be given."""
    axes = op.message.reverse_param.axis
    require(axes, "it needs a reverse_param with an axis")
    return shaping.flip(x, axes)


@operator("ShuffleChannel")
def shuffle_channels(op: CaffeOp, x: Tensor) -> Tensor:
    """ShuffleNet's interleaving of the channels of `group` groups."""
    group = op.message.shuffle_channel_param.group
    require(group and x.shape[1] % group == 0, f"{x.shape[1]} channels do not make {group} groups")
    return x.reshape([x.shape[0], group, x.shape[1] // group, -1]).move_axis(1, 2).reshape(x.shape)


@operator("Upsample")
def upsample(op: CaffeOp, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """With a mask, SegNet's unpooling. Otherwise the Darknet ports' nearest-neighbour resize, whose defaults differ."""
    params = op.message.upsample_param
    if mask is not None:
        return unpool(params, x, mask)
    scale = params.scale
    others = [field.name for field, _ in params.ListFields() if field.name != "scale"]
    require(not others, f"it has SegNet's {', '.join(others)}, but no mask")
    require(scale >= 1 and scale.is_integer(), f"it needs an upsample_param with a whole scale, not {scale:g}")
    return x.apply(layers.Resize(tuple(size * int(scale) for size in x.shape[2:]), layout=DataLayout.NCHW))


@operator("Interp")
def interp(op: CaffeOp, x: Tensor, reference: Tensor | None = None) -> Tensor:
    """DeepLab's and PSPNet's bilinear resize, which aligns corners."""
    params = op.message.interp_param
    pads = (params.pad_beg, params.pad_end)
    require(x.rank == 4, f"its bottom must have four axes, not the shape {list(x.shape)}")
    require(max(pads) <= 0, f"its pads may only crop, but are {list(pads)}")
    x = shaping.pad(x, [(0, 0), (0, 0), pads, pads])
    sizes: set[Shape] = set()
    if params.HasField("height") or params.HasField("width"):
        sizes.add((params.height, params.width))
    if params.HasField("zoom_factor") or params.HasField("shrink_factor"):
        sizes.add(tuple(_zoomed(params, size) for size in x.shape[2:]))
    if reference is not None:
        sizes.add(reference.shape[2:])
    ways = "from factors, from height and width, or from a second bottom"
    require(len(sizes) == 1, f"it needs just one size, {ways}, but has {sorted(map(list, sizes))}")
    return x.apply(layers.Resize(sizes.pop(), ResizeMethod.Bilinear, align_corners=True, layout=DataLayout.NCHW))


def _zoomed(params: Any, size: int) -> int:
    factors = [params.zoom_factor, params.shrink_factor]
    require(min(factors) >= 1, f"its factors must be at least 1, not {factors}")
    return int((size - 1) // params.shrink_factor * params.zoom_factor + 1)
