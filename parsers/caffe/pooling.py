"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import require
from armconv.ir.layers import PoolingAlgorithm
from armconv.ir.lowering import Tensor, arithmetic, pooling, shaping
from armconv.parsers.caffe.convolution import per_axis
from armconv.parsers.caffe.op import CaffeOp, flatten_from, operator
from armconv.parsers.caffe.unpooling import pooling_mask
from armconv.parsers.messages import enum_name

MAX_PYRAMID_HEIGHT = 16


def _pool(
    x: Tensor,
    method: str,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    round_up: bool,
    count_padding: bool = True,
) -> Tensor:
    fits = all(pad < taps for pad, taps in zip(pads, kernel, strict=True))
    require(fits, f"its pad {list(pads)} must be less than its kernel {list(kernel)}")
    if method == "STOCHASTIC":
        # Outside training, this is the average that is weighted by the values themselves.
        squares = _pool(arithmetic.square(x), "AVE", kernel, strides, pads, round_up)
        values = _pool(x, "AVE", kernel, strides, pads, round_up)
        return squares / (values + arithmetic.FLOAT_TINY)
    algorithm = PoolingAlgorithm.Max if method == "MAX" else PoolingAlgorithm.Average
    pairs = [(pad, pad) for pad in pads]
    pooled = pooling.pool(
        x,
        algorithm,
        kernel,
        strides=strides,
        pads=pairs,
        round_up=round_up,
        count_padding=count_padding,
        channels_first=True,
    )
    if not round_up or any(pads):
        return pooled
    # Without padding, Caffe keeps a last window that lies wholly outside the data.
    empty_windows = []
    for size, taps, stride, count in zip(x.shape[2:], kernel, strides, pooled.shape[2:], strict=True):
        count_in_caffe = shaping.ceil_div(size - taps, stride) + 1
        empty_windows.append(count_in_caffe - count)
    require(method == "MAX" or not any(empty_windows), "its last window is empty, so Caffe divides by zero")
    return shaping.pad(pooled, [(0, 0), (0, 0), *((0, count) for count in empty_windows)], -arithmetic.FLOAT_MAX)


@operator("Pooling")
def pool(op: CaffeOp, x: Tensor) -> list[Tensor]:
    """The maximum, the average or the stochastic average of each window. A second top says where each maximum is."""
    params = op.message.pooling_param
    require(x.rank == 4, f"its bottom must have four axes, not the shape {list(x.shape)}")
    kernel = list(x.shape[2:]) if params.global_pooling else per_axis(params, "kernel_size", 2, 0)
    strides = per_axis(params, "stride", 2, 1)
    pads = per_axis(params, "pad", 2, 0)
    require(min(kernel) > 0, f"it needs a positive kernel_size, not {kernel}")
    require(not (params.global_pooling and any(pads)), f"it pools globally, and so cannot have the pad {pads}")
    round_up = params.ceil_mode and enum_name(params, "round_mode") == "CEIL"
    method = enum_name(params, "pool")
    pooled = _pool(x, method, kernel, strides, pads, round_up, params.avg_include_pad)
    if len(op.message.top) < 2 or method != "MAX":
        return [pooled]
    windows = pooling.windows(x.shape[2:], kernel, strides, [(pad, pad) for pad in pads], round_up=round_up)
    require([axis.count for axis in windows] == list(pooled.shape[2:]), "its last window is empty, and has no mask")
    return [pooled, pooling_mask(x, windows)]


@operator("SPP")
def spatial_pyramid(op: CaffeOp, x: Tensor) -> Tensor:
    """Pool x into 1, 2 x 2, 4 x 4 and more bins, and join the flattened results."""
    params = op.message.spp_param
    height = params.pyramid_height
    require(x.rank == 4, f"its bottom must have four axes, not the shape {list(x.shape)}")
    require(0 < height <= MAX_PYRAMID_HEIGHT, f"its pyramid_height is {height}, not from 1 to {MAX_PYRAMID_HEIGHT}")
    levels = []
    for bins in (2**level for level in range(height)):
        kernel = [shaping.ceil_div(size, bins) for size in x.shape[2:]]
        pads = [(taps * bins - size + 1) // 2 for taps, size in zip(kernel, x.shape[2:], strict=True)]
        levels.append(_pool(x, enum_name(params, "pool"), kernel, kernel, pads, round_up=True))
    return levels[0] if len(levels) == 1 else shaping.concat([flatten_from(level, 1) for level in levels], 1)
