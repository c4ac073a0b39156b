"""Cases of the layers that move values about."""

import itertools
import math

import numpy as np

from armconv import DataType, TensorInfo, layers
from armconv.ir.layers.rules import replace_at
from tests.layers.arithmetic_cases import LAYOUTS
from tests.layers.drawing import Row


def edge(case, kind):
    case.layer = case.input(case.shape(), constant=kind is layers.Constant).owner


def reshape(case, kind):
    shape = case.shape()
    case.add(kind(case.choice([(math.prod(shape),), (*shape[1:], shape[0]), (1, math.prod(shape))])), case.input(shape))


def transpose(case, kind):
    shape = case.shape()
    case.add(kind(tuple(case.sample(range(len(shape)), len(shape)))), case.input(shape))


def concat(case, kind, from_end):
    shape = case.shape(*range(from_end + 1, 6))
    axis, shared = len(shape) - 1 - from_end, case.info(shape) if case.flag() else None
    shapes = [replace_at(shape, axis, case.randint(1, 3)) for _ in range(case.choice([1, 2, 2, 2, 3, 3]))]
    parts = [case.input(shared.with_shape(each) if shared else each) for each in shapes]
    case.add(kind(axis, len(parts)), *parts, requantize=not shared)


def stack(case, kind):
    info, alike = case.info(case.shape(1, 2, 3, 4)), case.flag(0.7)
    parts = [case.input(info if alike else info.shape) for _ in range(case.randint(1, 3))]
    case.add(kind(case.randint(0, info.rank), len(parts)), *parts, requantize=not alike)


def splitter(case, kind):
    shape, lengths = case.shape(), case.integers(case.randint(1, 3), 1, 3)
    axis = case.randrange(len(shape))
    origins = [replace_at([0] * len(shape), axis, at) for at in itertools.accumulate(lengths[:-1], initial=0)]
    sizes = [replace_at(shape, axis, length) for length in lengths]
    case.add(kind(tuple(origins), tuple(sizes)), case.input(replace_at(shape, axis, sum(lengths))))


def plain_slice(case, kind):
    shape = case.shape()
    begin = tuple(map(case.randrange, shape))
    size = tuple(case.randint(1, length - at) for length, at in zip(shape, begin, strict=True))
    case.add(kind(begin, size), case.input(shape))


def strided_slice(case, kind, backwards):
    shape, shrink, ranges = case.shape(), 0, []
    for axis, length in enumerate(shape):
        low, high = sorted(case.integers(2, 0, length - 1))
        if case.flag(0.2):
            shrink |= 1 << axis
            ranges.append((low, low + 1, 1))
        elif backwards and case.flag(0.7):
            ranges.append((high, low - 1 - length, -case.randint(1, 2)))
        else:
            ranges.append((low - length * case.flag(0.3), high + 1, case.randint(1, 2)))
    masks = [case.getrandbits(len(shape)) & ~shrink for _ in range(2)]
    case.add(kind(*zip(*ranges, strict=True), *masks, shrink), case.input(shape))


def pad(case, kind, mode):
    shape = case.shape()
    most = [2 if mode is layers.PaddingMode.Constant else length - (mode.name == "Reflect") for length in shape]
    pads = tuple(case.integers(2, 0, limit * case.flag(0.7)) for limit in most)
    case.add(kind(pads, case.choice([0, 3]), mode), case.input(shape))


def gather(case, kind):
    shape = case.shape()
    axis = case.randrange(-len(shape), len(shape))
    picks = case.numbers.integers(0, shape[axis], case.shape(*range(1, min(3, 6 - len(shape)) + 1)))
    case.add(kind(axis), case.input(shape), case.indices(picks))


def places(case, shape):
    """Distinct indexes into the first axes."""
    front = shape[: case.randint(1, len(shape))]
    flat = case.numbers.permutation(math.prod(front))[: case.randint(1, 4)]
    return np.stack(np.unravel_index(flat, front), -1)


def gather_nd(case, kind):
    shape = case.shape()
    case.add(kind(), case.input(shape), case.indices(places(case, shape)))


def scatter_nd(case, kind, function, input_enabled):
    shape = case.shape()
    picks = places(case, shape)
    data = case.input(shape) if input_enabled else case.indices(shape)
    updates = case.input([len(picks), *shape[picks.shape[1] :]])
    case.add(kind(function, input_enabled, shape=() if input_enabled else shape), data, case.indices(picks), updates)


def reverse(case, kind):
    shape = case.shape()
    axes = case.sample(range(len(shape)), case.randint(1, len(shape)))
    case.add(kind(), case.input(shape), case.indices([axis - len(shape) * case.flag(0.3) for axis in axes]))


def tile(case, kind):
    shape = case.shape()
    case.add(kind(case.integers(len(shape), 1, 2)), case.input(shape))


def channel_shuffle(case, kind):
    shape, groups = case.shape(2, 3, 4, 4, 4, 4, 5), case.choice([1, 2, 2, 3, 3])
    axis = case.choice([1, len(shape) - 1, case.randrange(len(shape))])
    case.add(kind(groups, axis), case.input(replace_at(shape, axis, groups * case.randint(1, 4))))


def depth(case, kind, layout):
    block, (batch, height, width, channels) = case.choice([1, 2, 2, 3]), case.shape(4)
    if kind is layers.DepthToSpace:
        shape = layout.join(batch, (height, width), channels * block**2)
    else:
        shape = layout.join(batch, (height * block, width * block), channels)
    case.add(kind(block, layout), case.input(shape))


def batch(case, kind, layout, count):
    blocks, margins, (samples, channels) = case.integers(count, 1, 3), case.pads(count, 1), case.shape(2)
    spatial = case.integers(count, 3, 4)
    if kind is layers.SpaceToBatchNd:
        spatial = np.multiply(spatial, blocks) - np.sum(margins, 1)
    else:
        samples *= math.prod(blocks)
    case.add(kind(blocks, margins, layout), case.input(layout.join(samples, spatial, channels)))


def fill(case, kind):
    shape = case.shape()
    case.add(kind(shape, 3), case.indices(shape), info=TensorInfo(shape, case.dtype))


def stand_in(case, kind):
    results = (case.info(case.shape()), case.info(case.shape(), DataType.Float32))
    case.add(kind(1, results), case.input(case.shape()), requantize=False)


ROWS = [
    *(Row(kind, edge, {}) for kind in (layers.Input, layers.Output, layers.Constant)),
    Row(layers.Reshape, reshape, {}),
    *(Row(kind, transpose, {}) for kind in (layers.Transpose, layers.Permute)),
    Row(layers.Concat, concat, {"from_end": range(5)}),
    Row(layers.Merger, concat, {"from_end": [1]}),
    Row(layers.Stack, stack, {}),
    Row(layers.Splitter, splitter, {}),
    Row(layers.Slice, plain_slice, {}),
    Row(layers.StridedSlice, strided_slice, {"backwards": (False, True)}),
    Row(layers.Pad, pad, {"mode": layers.PaddingMode}),
    Row(layers.Gather, gather, {}),
    Row(layers.GatherNd, gather_nd, {}),
    Row(layers.ScatterNd, scatter_nd, {"function": layers.ScatterNdFunction, "input_enabled": (True, False)}),
    Row(layers.ReverseV2, reverse, {}),
    Row(layers.Tile, tile, {}),
    Row(layers.ChannelShuffle, channel_shuffle, {}),
    *(Row(kind, depth, {"layout": LAYOUTS}) for kind in (layers.DepthToSpace, layers.SpaceToDepth)),
    *(
        Row(kind, batch, {"layout": LAYOUTS, "count": (1, 2)})
        for kind in (layers.SpaceToBatchNd, layers.BatchToSpaceNd)
    ),
    Row(layers.Fill, fill, {}),
    Row(layers.StandIn, stand_in, {}),
]
