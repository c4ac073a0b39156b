"""Values with the structure that real inputs have and noise lacks: black regions, masks, counts and large offsets."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from enum import Enum

import numpy as np

from armconv.ir.graph import Array, Shape

_WHITE = 255
_SMALL_NUMBER = 9
# Where a sigmoid or a softplus is far below the last bit of 1.
_TAIL = -20.0
_OFFSET = 1000.0
# The magnitudes that floats are spread over, unless something says where they lie.
_SMALLEST_FLOAT = 1e-3
_LARGEST_FLOAT = 1e4


class Pattern(Enum):
    """A kind of structured values. Each enum value describes it in a message."""

    ZEROS = "regions of zeros"
    MASK = "a mask"
    ONES = "ones"
    WHOLE = "whole numbers"
    NEGATIVE = "values far below zero"
    OFFSET = "a large offset"
    SPREAD = "values across the range"


def draw_pattern(
    pattern: Pattern,
    noise: Array,
    limits: tuple[float, float],
    generator: np.random.Generator,
    landmarks: Sequence[float] = (),
) -> Array:
    """Values in the shape of `noise`, which holds ordinary ones, between the `limits`. They are whole if those are.

    `landmarks` are numbers that the values will be compared with or counted from, such as an epoch.
    """
    is_whole = noise.dtype.kind != "f"
    regions = _regions(noise.shape, generator)
    match pattern:
        case Pattern.ZEROS:
            values = np.where(regions % 2 == 0, 0, noise)
        case Pattern.MASK:
            values = np.where(regions == 2, generator.integers(0, 2, noise.shape), regions == 0)
        case Pattern.ONES:
            values = np.ones(noise.shape)
        case Pattern.WHOLE:
            numbers = generator.integers(-_SMALL_NUMBER, _SMALL_NUMBER, noise.shape, endpoint=True)
            values = np.where(regions == 0, generator.integers(1, _WHITE, endpoint=True), numbers)
        case Pattern.NEGATIVE:
            values = _around(limits[0] if is_whole else _TAIL, noise, limits)
        case Pattern.OFFSET:
            values = _around(limits[1] if is_whole else _OFFSET, noise, limits)
        case Pattern.SPREAD:
            values = _spread(noise.size, is_whole, limits, generator, landmarks).reshape(noise.shape)
    return np.asarray(np.clip(values, *limits).astype(np.int64 if is_whole else np.float32))


def _regions(shape: Shape, generator: np.random.Generator) -> Array:
    """Number up to four blocks, from the largest. Only the two longest axes are cut, so a block has all channels."""
    slices = [[slice(None)] for _ in shape]
    for axis in np.argsort(shape, kind="stable")[-2:]:
        if shape[axis] > 1:
            margin = max(shape[axis] // 3, 1)
            cut = generator.integers(margin, shape[axis] - margin, endpoint=True)
            slices[axis] = [slice(cut), slice(cut, None)]
    regions = np.zeros(shape, np.int8)
    blocks = sorted(itertools.product(*slices), key=lambda block: -regions[block].size)
    for number, block in enumerate(blocks):
        regions[block] = number
    return regions


def _around(offset: float, noise: Array, limits: tuple[float, float]) -> Array:
    """The noise, moved as near to the offset as the limits allow."""
    deviations = noise.astype(np.float64) - noise.min()
    return np.asarray(deviations + max(min(offset, limits[1] - deviations.max()), limits[0]))


def _spread(
    count: int, is_whole: bool, limits: tuple[float, float], generator: np.random.Generator, landmarks: Sequence[float]
) -> Array:
    """Values at distances of every order of magnitude from the landmarks, or else from zero."""
    centres = np.clip(generator.choice(landmarks or [0.0], count), *limits)
    if is_whole:
        nearest: Array | float = 1.0
        farthest: Array | float = max(limits[1] - limits[0], 1) / 2
    else:
        last_bit = np.spacing(np.abs(centres).astype(np.float32)).astype(np.float64)
        nearest = np.maximum(last_bit, _SMALLEST_FLOAT)
        farthest = np.maximum(np.abs(centres), _LARGEST_FLOAT)
    # Evenly spaced, so that a few values leave no order of magnitude out.
    levels = (generator.permutation(count) + generator.random(count)) / count
    distances = nearest * (farthest / nearest) ** levels - nearest
    values = centres + generator.choice([-1, 1], count) * distances
    mirrored = 2 * centres - values
    return np.asarray(np.where((values < limits[0]) | (values > limits[1]), mirrored, values))
