"""The mask of max pooling, which says where each maximum was, and SegNet's Upsample, which puts values back there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType, Shape
from armconv.ir.layers import ArgMinMaxFunction, ComparisonOperation, DataLayout, ScatterNdFunction
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, pooling, reduction, shaping
from armconv.ir.lowering.pooling import Windows

# Blobs are floats, which hold every whole number up to this one.
MAX_CELLS = 2**24
_DEFAULT_SCALE = 2


class _TiledMask(Tensor):
    """The mask of windows that lie side by side, so that each cell of the plane can only be named by one of them."""

    __slots__ = ("plane", "strides")

    def __init__(self, mask: Tensor, plane: Shape, strides: Sequence[int]) -> None:
        super().__init__(mask.builder, mask.slot)
        self.plane = plane
        self.strides = strides


def pooling_mask(x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """For each window, the position of its first maximum in the flattened plane of its channel."""
    rows, columns = windows
    taps = rows.taps * columns.taps
    require(taps <= pooling.MAX_TAPS, f"a window with a mask may have at most {pooling.MAX_TAPS} cells, not {taps}")
    require(rows.length * columns.length <= MAX_CELLS, f"its mask cannot number more than {MAX_CELLS:,} cells")
    planes = x.reshape([-1, *x.shape[2:]])
    padded = shaping.pad(planes, [(0, 0), *((axis.before, axis.after) for axis in windows)], -arithmetic.FLOAT_MAX)
    cells = [cell for row in rows.slices(padded, 1) for cell in columns.slices(row, 2)]
    tap = reduction.arg_extreme(shaping.stack(cells, 0), ArgMinMaxFunction.Max, 0)
    offsets = np.add.outer(np.arange(rows.taps) * columns.length, np.arange(columns.taps)).ravel()
    corners = np.add.outer(rows.starts * columns.length, columns.starts)
    positions = indexing.gather(x.builder.constant(offsets.astype(np.int32)), tap) + corners
    mask = arithmetic.to_float(positions).reshape([*x.shape[:2], rows.count, columns.count])
    is_tiled = all(axis.taps <= axis.stride and not axis.before for axis in windows)
    return _TiledMask(mask, x.shape[2:], [axis.stride for axis in windows]) if is_tiled else mask


def unpool(params: Any, x: Tensor, mask: Tensor) -> Tensor:
    """Put each value where the mask says, among zeros. Of several for one place the last wins."""
    require(x.rank == 4 and x.shape == mask.shape, f"its mask {list(mask.shape)} does not fit {list(x.shape)}")
    height, width = _plane(params, x)
    require(0 < height * width <= MAX_CELLS, f"it cannot give planes of {height} by {width}")
    if isinstance(mask, _TiledMask) and mask.plane[1] == width and mask.plane[0] <= height:
        spread_mask, spread = (_spread(each, mask.strides, (height, width)) for each in (mask, x))
        # A cell beyond the windows holds the mask 0, which only the first cell has for its position.
        is_named = logic.compare(spread_mask, ComparisonOperation.Equal, np.arange(height * width).reshape(height, -1))
        return logic.select(is_named, spread, x.constant_like(0))
    zeros = x.builder.full([*x.shape[:2], height * width], np.float32(0))
    positions = arithmetic.cast(mask, DataType.Signed32).reshape([*x.shape[:2], -1])
    written = indexing.scatter_elements(zeros, positions, x.reshape(positions.shape), 2, ScatterNdFunction.Update)
    return written.reshape([*x.shape[:2], height, width])


def _plane(params: Any, x: Tensor) -> tuple[int, int]:
    """The height and the width of an Upsample's top."""
    if params.HasField("upsample_h") and params.HasField("upsample_w"):
        return params.upsample_h, params.upsample_w
    scale = params.scale if params.HasField("scale") else float(_DEFAULT_SCALE)
    require(scale.is_integer(), f"its scale must be whole, not {scale:g}")
    rows, columns = (params.scale_h, params.scale_w) if params.HasField("scale_h") else (int(scale), int(scale))
    return x.shape[2] * rows - params.pad_out_h, x.shape[3] * columns - params.pad_out_w


def _spread(x: Tensor, strides: Sequence[int], plane: Sequence[int]) -> Tensor:
    """Repeat each value over its window's stride, and crop or pad the result to the plane."""
    sizes = tuple(size * stride for size, stride in zip(x.shape[2:], strides, strict=True))
    repeated = x.apply(layers.Resize(sizes, layout=DataLayout.NCHW))
    return shaping.pad(repeated, [(0, 0), (0, 0), *((0, full - size) for full, size in zip(plane, sizes, strict=True))])
