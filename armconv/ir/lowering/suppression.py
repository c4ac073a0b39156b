"""Non-maximum suppression, as every format has it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.base.frozen import frozen
from armconv.ir import layers
from armconv.ir.graph import Layer, Mark, Network
from armconv.ir.layers import BinaryOperation, ComparisonOperation
from armconv.ir.layers.ordering import NonMaxSuppression
from armconv.ir.lowering import arithmetic, logic, reduction, shaping
from armconv.ir.lowering.padded import Size, data_of, sizes_of
from armconv.ir.lowering.padded import indexing as padded_indexing
from armconv.ir.lowering.padded import reduction as padded_reduction
from armconv.ir.lowering.padded import shaping as padded_shaping
from armconv.ir.lowering.padded import sizes as padded_sizes
from armconv.ir.lowering.padded.tensor import filled, stretch, with_sizes
from armconv.ir.lowering.tensor import Tensor

# Constant boxes are suppressed while converting, in a time that grows with the square of their number.
MAX_CONSTANT_SCORES = 1 << 13
# Arm NN rebuilds a box from its centre and the logarithm of its size, which moves an overlap by less than this. The
# threshold moves by as much, so that an overlap that equals it falls on the side that the format says.
_OVERLAP_ERROR = 2e-6
# A box with sides this short has an area of 0, and so overlaps nothing.
_NO_SIDE = 1e-30
# Longer sides would overflow an area, and overlap nothing in the source either.
_LONGEST_SIDE = 1e19
# Arm NN aborts if a box's corners round to the same number, which they cannot with a side this long for its centre.
_SHORTEST_RELATIVE_SIDE = 2.0**-21


@frozen
class Settings:
    """How a format suppresses. None means no limit."""

    iou_threshold: float
    # Whether an overlap that equals the threshold suppresses too.
    inclusive: bool = False
    # Only this many of the best boxes of each class take part.
    candidates_per_class: int | None = None
    kept_per_class: int | None = None
    kept: int | None = None


def ordered_corners(boxes: Tensor) -> Tensor:
    """Boxes that are given by any two opposite corners, with the lower corner first."""
    first, second = shaping.split(data_of(boxes), -1, 2)
    corners = shaping.concat([arithmetic.minimum(first, second), arithmetic.maximum(first, second)], -1)
    return with_sizes(corners, sizes_of(boxes))


def corners_around(centres: Tensor, sides: Tensor) -> Tensor:
    """The lower and the upper corner of boxes with these centres and sides."""
    halves = arithmetic.linear(sides, 0.5)
    return shaping.concat([centres - halves, centres + halves], -1)


def suppress(boxes: Tensor, scores: Tensor, score_threshold: Tensor | None, settings: Settings) -> Tensor:
    """The positions in the scores' flattened data of the boxes that are kept: best first, and ties in order.

    `boxes` is [N, 4] with the lower corner first, and `scores` is [classes, N]. Either may be padded along N. Only
    scores above the threshold take part, and a box that has no area neither suppresses nor is suppressed.
    """
    builder = boxes.builder
    fits = data_of(boxes).rank == data_of(scores).rank == 2 and sizes_of(boxes)[1] == Size(4)
    require(fits and sizes_of(scores)[0].is_fixed, "it needs four numbers for each box, and a fixed number of classes")
    boxes = stretch(boxes, 0, sizes_of(scores)[1])
    class_count, box_count = data_of(scores).shape
    is_too_slow = data_of(scores).has_value and data_of(scores).size > MAX_CONSTANT_SCORES
    require(not is_too_slow, f"it is only computed for up to {MAX_CONSTANT_SCORES:,} constant scores")
    threshold = settings.iou_threshold + (-_OVERLAP_ERROR if settings.inclusive else _OVERLAP_ERROR)
    require(0 <= settings.iou_threshold <= 1, f"its overlap threshold is {settings.iou_threshold:g}, not from 0 to 1")
    candidates = _at_most(box_count, settings.candidates_per_class)
    # Even boxes that are apart reach a threshold of 0.
    per_class = _at_most(candidates, settings.kept_per_class, 1 if threshold <= 0 else None)
    rows = _at_most(class_count * per_class, settings.kept)
    if not rows:
        return builder.constant(np.empty(0, np.int32))

    start = len(builder.created)
    if 0 < threshold <= 1:
        encodings = _encode(data_of(boxes))
    else:
        encodings = builder.constant(np.tile([0, 0, math.log(_NO_SIDE), math.log(_NO_SIDE)], (box_count, 1)))
    kind = NonMaxSuppression(threshold if 0 < threshold <= 1 else 1.0, candidates, per_class, rows, rows)
    kept, count = builder.add_multiple(kind, encodings, _taking_part(scores, score_threshold))
    for layer in builder.created[start:]:
        layer.marks |= Mark.NEEDS_FLOAT32
    return with_sizes(kept, [Size.held_by(count, 0, rows)])


def _at_most(count: int, *limits: int | None) -> int:
    return max(min([count, *(limit for limit in limits if limit is not None)]), 0)


def _taking_part(scores: Tensor, threshold: Tensor | None) -> Tensor:
    """The scores' data, with -inf for just those that are padding or not above the threshold."""
    data = data_of(scores)
    if threshold is None:
        keys = arithmetic.maximum(data, -arithmetic.FLOAT_MAX)
    else:
        is_above = logic.compare(data, ComparisonOperation.Greater, threshold.reshape([]))
        keys = logic.select(is_above, data, data.constant_like(-math.inf))
    return filled(with_sizes(keys, sizes_of(scores)), -math.inf)


def _encode(corners: Tensor) -> Tensor:
    """Each box as its centre and the logarithms of its sides. One that overlaps nothing becomes a point at 0."""
    lower, upper = shaping.split(corners, 1, 2)
    centres = arithmetic.linear(lower + upper, 0.5)
    sides = upper - lower
    # Both are false for NaN.
    is_proper = logic.logical_and(
        logic.compare(sides, ComparisonOperation.Greater, 0),
        logic.compare(sides, ComparisonOperation.Less, _LONGEST_SIDE),
    )
    has_area = logic.compare(reduction.reduce_sum(arithmetic.to_float(is_proper), [1]), ComparisonOperation.Equal, 2)
    sides = arithmetic.maximum(sides, arithmetic.linear(arithmetic.absolute(centres), _SHORTEST_RELATIVE_SIDE))
    boxes = logic.select(has_area, shaping.concat([centres, sides], 1), corners.constant_like(np.zeros(4)))
    centres, sides = shaping.split(boxes, 1, 2)
    return shaping.concat([centres, _precise_log(arithmetic.maximum(sides, _NO_SIDE))], 1)


def _precise_log(x: Tensor) -> Tensor:
    """The logarithm, after a step of Newton's method, which gives CpuAcc's its last digits."""
    estimate = arithmetic.log(x)
    return estimate + arithmetic.linear(x / arithmetic.exp(estimate), 1, -1)


def refuse_soft(sigma: Tensor | None) -> None:
    """Refuse soft suppression, which a sigma other than 0 asks for."""
    require(
        sigma is None or sigma.item() == 0, "it is soft suppression, which lowers scores, and Arm NN only drops boxes"
    )


def suppress_one_class(boxes: Tensor, scores: Tensor, score_threshold: Tensor | None, settings: Settings) -> Tensor:
    """As `suppress`, for a vector of scores, and boxes that are given by any two opposite corners."""
    require(data_of(boxes).shape[1:] == (4,), f"its boxes have the shape {list(data_of(boxes).shape)}, not [N, 4]")
    return suppress(ordered_corners(boxes), padded_shaping.unsqueeze(scores, [0]), score_threshold, settings)


def suppress_classes(
    boxes: Sequence[Tensor], scores: Tensor, score_threshold: Tensor | None, settings: Settings
) -> Tensor:
    """As `suppress`, for ordinary tensors, with one set of boxes for all classes or else one for each."""
    if len(boxes) == 1:
        return suppress(boxes[0], scores, score_threshold, settings)
    class_count, box_count = scores.shape
    require(len(boxes) == class_count, f"it has {len(boxes)} sets of boxes for {class_count} classes")
    parts = []
    for label, own_boxes in enumerate(boxes):
        kept = suppress(own_boxes, shaping.along(scores, 0, slice(label, label + 1)), score_threshold, settings)
        parts.append(with_sizes(data_of(kept) + label * box_count, sizes_of(kept)))
    joined = padded_shaping.concat(parts, 0)
    (count,) = sizes_of(joined)
    count = count if settings.kept is None else padded_sizes.minimum(count, Size(settings.kept))
    _, order = padded_reduction.top_k(padded_indexing.gather(scores.reshape([-1]), joined), count)
    return padded_indexing.gather(joined, order)


def classes_and_boxes(kept: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """For the result of `suppress`, the class and the index of each box."""
    class_count, box_count = data_of(scores).shape
    if class_count == 1 or not data_of(kept).size:
        return with_sizes(kept.builder.full(data_of(kept).shape, np.int32(0)), sizes_of(kept)), kept
    classes, boxes = padded_indexing.unravel(data_of(kept), (class_count, box_count))
    return with_sizes(classes, sizes_of(kept)), with_sizes(boxes, sizes_of(kept))


def count_of(kept: Tensor) -> Tensor:
    """How many boxes a result of `suppress` lists, as Signed32 of shape [1]."""
    return sizes_of(kept)[0].tensor(kept.builder)


def boxes_and_scores(kept: Tensor, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """For the result of `suppress_classes`, each box and its score. `boxes` is [1, N, 4] or [classes, N, 4]."""
    rows = classes_and_boxes(kept, scores)[1] if boxes.shape[0] == 1 else kept
    return padded_indexing.gather(boxes.reshape([-1, 4]), rows), padded_indexing.gather(scores.reshape([-1]), kept)


def in_order_of_class(kept: Tensor, scores: Tensor) -> Tensor:
    """The result of `suppress`, with the boxes of each class together and still best first."""
    if data_of(scores).shape[0] == 1:
        return kept
    classes, _ = classes_and_boxes(kept, scores)
    _, order = padded_reduction.top_k(classes, sizes_of(kept)[0], largest=False)
    return padded_indexing.gather(kept, order)


def stop_early(network: Network) -> None:
    """Make each suppression stop at the last box that the network reads, as its time grows with those it keeps."""
    for layer in network:
        if isinstance(layer.kind, NonMaxSuppression):
            layer.kind = dataclasses.replace(layer.kind, kept=_boxes_read(layer, layer.kind.kept))


def _boxes_read(suppression: Layer, kept: int) -> int:
    """The largest number that the count is limited to, if nothing reads the count without such a limit."""
    limits = []
    seen = set()
    pending = list(suppression.outputs[1].connections)
    while pending:
        reader = pending.pop().owner
        kind = reader.kind
        is_minimum = isinstance(kind, layers.ElementwiseBinary) and kind.operation is BinaryOperation.Minimum
        limit = reader.inputs[1].source.constant if is_minimum else None
        if limit is not None:
            limits.append(int(limit.max()))
        elif not isinstance(kind, layers.Select | layers.Reshape):
            return kept
        elif reader not in seen:
            seen.add(reader)
            pending += reader.output.connections
    return min(max(1, *limits), kept) if limits else kept
