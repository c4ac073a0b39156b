"""Expansions of the kinds that list positions.

DetectionPostProcess is Arm NN's only layer that sorts or suppresses. It gives scores and classes but no indices, and
orders equal scores as it likes. So it is used twice over:

- With one box and a class for each number, it sorts, and the classes that it gives are the positions.
- With ranks as the scores, it suppresses without ties, and the scores that it gives say which boxes it kept.

Only CpuRef has it, so a network that does not suppress is given other layers where they can do the work.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from armconv.base.errors import ConversionError
from armconv.base.targets import MAX_LISTED, Target
from armconv.compiler.composites.counting import as_indices, first_ones, first_reaching, running_total
from armconv.ir import layers
from armconv.ir.graph import Mark, Network
from armconv.ir.layers import ComparisonOperation, ReduceOperation
from armconv.ir.layers.ordering import (
    UNIT_ANCHOR,
    UNIT_SCALES,
    BestPositions,
    NonMaxSuppression,
    TruePositions,
)
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, reduction, shaping
from armconv.ir.rewrite import MatchContext, Replacement, blocker, rule

# Float32 holds every whole number with up to this many bits.
_EXACT_BITS = 24
# A key is a whole number from 1 up, and 0 stands for none.
_LOWEST_KEY = 0.5
# As the logarithm of its sides, this gives a box the area 0.
_POINT = (0.0, 0.0, -69.0, -69.0)
_SUPPRESSING = (NonMaxSuppression, layers.DetectionPostProcess)


def refuse_without_suppression(network: Network, target: Target) -> None:
    """Raise ConversionError if the network suppresses and the named backend cannot."""
    # Only a source model can be cut.
    suppressions = [layer for layer in network if isinstance(layer.kind, _SUPPRESSING) and layer.source]
    if suppressions and target.backend not in (None, "CpuRef"):
        reason = "only CpuRef has DetectionPostProcess, the layer that suppresses boxes"
        blockers = dict.fromkeys(blocker(layer, reason) for layer in suppressions)
        raise ConversionError(f"{target} cannot run this model:", blockers)


def _needs_cpu_ref_anyway(context: MatchContext[Any]) -> bool:
    """Whether the network suppresses. No expansion changes that, so it is searched only once."""
    builder = context.builder
    return builder.once("suppresses", lambda: any(isinstance(layer.kind, _SUPPRESSING) for layer in builder.network))


def _mark_as_counting(context: MatchContext[Any]) -> None:
    """Keep the expansion in float32, whatever else is made float16."""
    context.layer.marks |= Mark.NEEDS_FLOAT32 | Mark.COUNTS


def _as_outputs(context: MatchContext[Any], positions: Tensor, count: Tensor) -> Sequence[Tensor]:
    """The positions, with zeros after the first `count`, and that count."""
    limit = context.layer.outputs[0].info.size
    listed = shaping.pad(positions * first_ones(count, positions.size), [(0, limit - positions.size)])
    return as_indices(listed, context.inputs[-1].size - 1), as_indices(count, limit)


@rule(TruePositions)
def expand_true_positions(context: MatchContext[TruePositions]) -> Replacement:
    """The n-th true element is where the running total of the mask reaches n."""
    _mark_as_counting(context)
    flags = arithmetic.to_float(context.x)
    length = flags.size
    if _needs_cpu_ref_anyway(context):
        _, positions, count = _sort(flags * np.arange(length, 0, -1), length, _LOWEST_KEY)
        return _as_outputs(context, positions, count)
    totals = running_total(flags)
    count = shaping.along(totals, 0, slice(-1, None))
    return _as_outputs(context, first_reaching(totals, arithmetic.minimum(count, np.arange(1, length + 1))), count)


@rule(BestPositions)
def expand_best_positions(context: MatchContext[BestPositions]) -> Replacement:
    """Sort the scores, and count the candidates among them."""
    _mark_as_counting(context)
    scores = context.x
    limit = context.kind.rows
    if _needs_cpu_ref_anyway(context):
        return _as_outputs(context, *_stable_sort(scores, limit))
    is_candidate = logic.compare(scores, ComparisonOperation.Greater, -math.inf)
    count = shaping.along(running_total(arithmetic.to_float(is_candidate)), 0, slice(-1, None))
    _, positions = indexing.top_k(logic.select(is_candidate, scores, scores.constant_like(-math.inf)), limit)
    return _as_outputs(context, arithmetic.to_float(positions), arithmetic.minimum(count, limit))


@rule(NonMaxSuppression)
def expand_suppression(context: MatchContext[NonMaxSuppression]) -> Replacement:
    """Rank the scores, suppress by rank, and look up the positions of the ranks that are left."""
    _mark_as_counting(context)
    boxes, scores = context.inputs
    kind = context.kind
    class_count, box_count = scores.shape
    length = kind.candidates_per_class if class_count == 1 else scores.size
    order, count = _stable_sort(scores.reshape([-1]), length)
    # The key of a score is `length` less its rank.
    if class_count == 1:
        boxes = indexing.gather(boxes, as_indices(order, box_count - 1))
        keys = (first_ones(count, length) * np.arange(length, 0, -1)).reshape([1, -1])
    else:
        keys = _keys_in_place(scores, order, count)
        if kind.candidates_per_class < box_count:
            keys = _best_of_each_class(keys, kind.candidates_per_class)
    kept_keys, _, kept_count = _suppress(
        boxes, keys, kind.iou_threshold, min(kind.kept_per_class, kind.kept), kind.kept
    )
    ranks = as_indices(arithmetic.linear(kept_keys, -1, length), length - 1)
    return _as_outputs(context, indexing.gather(order, ranks), kept_count)


def _suppress(
    boxes: Tensor, keys: Tensor, iou_threshold: float, per_class: int, limit: int, lowest: float = _LOWEST_KEY
) -> tuple[Tensor, Tensor, Tensor]:
    """DetectionPostProcess on boxes [N, 4] and keys [classes, N]: the kept keys, their classes, and how many."""
    class_count, box_count = keys.shape
    kind = layers.DetectionPostProcess(
        class_count=class_count,
        max_detections=limit,
        detections_per_class=per_class,
        score_threshold=lowest,
        iou_threshold=iou_threshold,
        use_regular_nms=True,
        scales=UNIT_SCALES,
    )
    columns = keys.reshape([box_count, class_count]) if 1 in keys.shape else keys.transpose([1, 0])
    with_background = shaping.pad(columns, [(0, 0), (1, 0)]).with_rank(3)
    anchors = keys.constant_like(np.tile(UNIT_ANCHOR, (box_count, 1)))
    _, classes, kept_keys, count = keys.builder.add_multiple(kind, boxes.with_rank(3), with_background, anchors)
    return kept_keys.reshape([-1]), classes.reshape([-1]), count


def _points(like: Tensor, count: int) -> Tensor:
    """Boxes that never suppress each other."""
    return like.constant_like(np.tile(_POINT, (count, 1)))


def _sort(keys: Tensor, limit: int, lowest: float) -> tuple[Tensor, Tensor, Tensor]:
    """The `limit` largest keys of at least `lowest`, their positions, and how many. Equal keys come in any order."""
    return _suppress(_points(keys, 1), keys.reshape([-1, 1]), 1.0, 1, limit, lowest)


def _stable_sort(scores: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The positions of the `limit` best scores, with ties in order, and how many there are.

    After the first sort, each run of equal keys is numbered, and sorted by as many bits of the positions as fit beside
    that number in a float32. That is repeated until all their bits are used.
    """
    length = scores.size
    keys, order, count = _sort(scores, length, -arithmetic.FLOAT_MAX)
    is_listed = first_ones(count, length)
    position_bits = (length - 1).bit_length()
    digit_bits = _EXACT_BITS - position_bits
    for shift in reversed(range(0, position_bits, digit_bits)):
        order = arithmetic.clip(order, 0, length - 1)
        digits = _without_low_bits(order, shift)
        if shift + digit_bits < position_bits:
            digits -= arithmetic.linear(_without_low_bits(order, shift + digit_bits), 2**digit_bits)
        rising = arithmetic.linear(_run_numbers(keys), 2**digit_bits) + digits
        falling = arithmetic.linear(rising, -1, 2**_EXACT_BITS) * is_listed
        keys, moves, count = _sort(falling, length if shift else limit, _LOWEST_KEY)
        order = indexing.gather(order, as_indices(moves, length - 1))
    return order, count


def _without_low_bits(numbers: Tensor, bits: int) -> Tensor:
    # The half keeps a multiple of 2**bits away from where the quotient jumps.
    return arithmetic.floor(arithmetic.linear(numbers, 2.0**-bits, 0.5 * 2.0**-bits)) if bits else numbers


def _run_numbers(keys: Tensor) -> Tensor:
    """For each of the sorted keys, how many different ones come before it."""
    later = shaping.along(keys, 0, slice(1, None))
    differs = logic.compare(later, ComparisonOperation.NotEqual, shaping.along(keys, 0, slice(-1)))
    return running_total(shaping.pad(arithmetic.to_float(differs), [(1, 0)]))


def _keys_in_place(scores: Tensor, order: Tensor, count: Tensor) -> Tensor:
    """The key of each score, given their order, and 0 for those that are no candidates."""
    length = scores.size
    # Sorting the positions gives the ranks of the candidates, in the order in which those are stored.
    _, ranks, _ = _sort(arithmetic.linear(order, -1, length) * first_ones(count, length), length, _LOWEST_KEY)
    is_candidate = arithmetic.to_float(logic.compare(scores.reshape([-1]), ComparisonOperation.Greater, -math.inf))
    places = as_indices(arithmetic.linear(running_total(is_candidate), 1, -1), length - 1)
    return (arithmetic.linear(indexing.gather(ranks, places), -1, length) * is_candidate).reshape(scores.shape)


def _best_of_each_class(keys: Tensor, count: int) -> Tensor:
    """The keys, with 0 for all but the `count` largest of each class."""
    class_count, box_count = keys.shape
    best, classes, _ = _suppress(_points(keys, box_count), keys, 1.0, count, class_count * count)
    # The detections of other classes, and those that are padding, are lifted above every key.
    is_other_class = arithmetic.clip(arithmetic.absolute(classes - np.arange(class_count).reshape(-1, 1)), 0, 1)
    is_padding = arithmetic.linear(arithmetic.clip(best, 0, 1), -1, 1)
    lifted = best + arithmetic.linear(is_other_class + is_padding, MAX_LISTED + 1)
    lowest = reduction.reduce(lifted, ReduceOperation.Min, [1], keep_dims=True)
    return keys * arithmetic.clip(arithmetic.linear(keys - lowest, 1, 1), 0, 1)
