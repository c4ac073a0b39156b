"""Layers that rearrange, cut, join or resize blobs."""

from __future__ import annotations

import itertools
from typing import Any

from armconv import layers
from armconv.errors import require
from armconv.graph import DataType, Shape
from armconv.layers import DataLayout, ResizeMethod
from armconv.layers.rules import replace_at
from armconv.lowering import Tensor, arithmetic, indexing, shaping
from armconv.parsers.caffe.layer import Layer, converts


@converts("Split")
def split(layer: Layer, x: Tensor) -> list[Tensor]:
    return [x] * len(layer.params.top)


@converts("Silence")
def silence(_: Layer, *_bottoms: Tensor) -> list[Tensor]:
    return []


@converts("Concat")
def concat(layer: Layer, first: Tensor, *others: Tensor) -> Tensor:
    p = layer.params.concat_param
    return shaping.concat([first, *others], p.concat_dim if p.HasField("concat_dim") else p.axis)


@converts("Slice")
def slice_blob(layer: Layer, x: Tensor) -> list[Tensor]:
    p, count = layer.params.slice_param, len(layer.params.top)
    axis = x.axis(p.slice_dim if p.HasField("slice_dim") else p.axis)
    if not p.slice_point:
        return shaping.split(x, axis, count)
    sizes = [stop - start for start, stop in itertools.pairwise([0, *p.slice_point, x.shape[axis]])]
    fits = len(sizes) == count and min(sizes) > 0
    require(fits, f"slice points {list(p.slice_point)} do not cut an axis of {x.shape[axis]} into {count} tops")
    return shaping.split(x, axis, sizes)


@converts("Crop")
def crop(layer: Layer, x: Tensor, reference: Tensor) -> Tensor:
    p = layer.params.crop_param
    axis = x.axis(p.axis)
    count = x.rank - axis
    require(reference.rank == x.rank and len(p.offset) in (0, 1, count), "its bottoms or offsets differ in axes")
    offsets = p.offset if len(p.offset) == count else (list(p.offset) or [0]) * count
    kept = [range(offset, offset + size) for offset, size in zip(offsets, reference.shape[axis:], strict=True)]
    fits = all(cells.stop <= size for cells, size in zip(kept, x.shape[axis:], strict=True))
    require(fits, f"{list(reference.shape)} at the offsets {list(offsets)} lies outside {list(x.shape)}")
    return shaping.slice_ranges(x, [*map(range, x.shape[:axis]), *kept])


@converts("Reshape")
def reshape(layer: Layer, x: Tensor) -> Tensor:
    """A size of 0 is copied from the bottom."""
    p = layer.params.reshape_param
    start = p.axis if p.axis >= 0 else x.rank + p.axis + 1
    stop = x.rank if p.num_axes == -1 else start + p.num_axes
    require(0 <= start <= stop <= x.rank, f"axis {p.axis} and num_axes {p.num_axes} do not fit {list(x.shape)}")
    sizes = [size or x.shape[axis] for axis, size in enumerate(p.shape.dim, start)]
    return x.reshape([*x.shape[:start], *sizes, *x.shape[stop:]])


@converts("Flatten")
def flatten(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.flatten_param
    start, stop = x.axis(p.axis), x.axis(p.end_axis) + 1
    require(start <= stop, "its end_axis is before its axis")
    return x.reshape([*x.shape[:start], -1, *x.shape[stop:]])


@converts("Tile")
def tile(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.tile_param
    require(p.tiles > 0, "its tiles must be positive")
    return shaping.tile(x, replace_at([1] * x.rank, x.axis(p.axis), p.tiles))


@converts("BatchReindex")
def batch_reindex(_: Layer, x: Tensor, indices: Tensor) -> Tensor:
    require(indices.rank == 1, f"its indices must be a vector, not {list(indices.shape)}")
    return indexing.gather(x, arithmetic.cast(indices, DataType.Signed32))


@converts("Permute")
def permute(layer: Layer, x: Tensor) -> Tensor:
    """Axes that the order leaves out follow it."""
    order = list(layer.params.permute_param.order)
    return x.transpose(order + [axis for axis in range(x.rank) if axis not in order])


@converts("ShuffleChannel")
def shuffle_channels(layer: Layer, x: Tensor) -> Tensor:
    group = layer.params.shuffle_channel_param.group
    require(group and x.shape[1] % group == 0, f"{x.shape[1]} channels do not make {group} groups")
    return x.reshape([x.shape[0], group, x.shape[1] // group, -1]).move_axis(1, 2).reshape(x.shape)


@converts("Upsample")
def upsample(layer: Layer, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """The nearest-neighbour layer of the Darknet ports. Their defaults for the scale differ."""
    scale = layer.params.upsample_param.scale
    require(mask is None, "SegNet's unpooling by a mask is not supported")
    require(scale >= 1 and scale.is_integer(), "it needs an upsample_param with a whole scale")
    return x.apply(layers.Resize(tuple(size * int(scale) for size in x.shape[2:]), layout=DataLayout.NCHW))


@converts("Interp")
def interp(layer: Layer, x: Tensor, reference: Tensor | None = None) -> Tensor:
    """DeepLab's and PSPNet's bilinear resize, which aligns corners."""
    p = layer.params.interp_param
    require(x.rank == 4 and max(p.pad_beg, p.pad_end) <= 0, "it needs four axes, and pads that are not positive")
    x = shaping.pad(x, [(0, 0), (0, 0), *[(p.pad_beg, p.pad_end)] * 2])
    stated: list[Shape] = [(p.height, p.width)] * (p.HasField("height") or p.HasField("width"))
    stated += [tuple(_zoomed(p, size) for size in x.shape[2:])] * (
        p.HasField("zoom_factor") or p.HasField("shrink_factor")
    )
    sizes = {*stated, *([reference.shape[2:]] if reference else [])}
    require(len(sizes) == 1, "it needs just one size: from factors, from height and width, or from a second bottom")
    return x.apply(layers.Resize(sizes.pop(), ResizeMethod.Bilinear, align_corners=True, layout=DataLayout.NCHW))


def _zoomed(p: Any, size: int) -> int:
    require(min(p.zoom_factor, p.shrink_factor) >= 1, "its factors must be at least 1")
    return int((size - 1) // p.shrink_factor * p.zoom_factor + 1)
