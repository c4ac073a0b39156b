"""Finds the task of each output: from the user's word, or from structure that leaves no doubt."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from armconv.accuracy.detections import BOX_COORDINATES
from armconv.accuracy.metrics import class_count
from armconv.accuracy.tasks import structure
from armconv.base.errors import UsageError
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, Shape
from armconv.ir.graph.walks import with_descendants
from armconv.ir.layers.normalization import SoftmaxFamily

# Fewer rows of four numbers are more often something else.
_MIN_CANDIDATES = 16


class Task(StrEnum):
    """What an application does with an output."""

    CLASSIFICATION = "classification"
    EMBEDDING = "embedding"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    TOKENS = "tokens"


_NEEDS = {
    Task.CLASSIFICATION: "scores such as [batch, classes]",
    Task.EMBEDDING: "vectors such as [batch, size] or [batch, tokens, size]",
    Task.DETECTION: "boxes [batch, N, 4] beside scores [batch, N, classes], or both in one output",
    Task.SEGMENTATION: "a map such as [batch, classes, height, width]",
    Task.TOKENS: "logits such as [batch, tokens, vocabulary]",
}


def output_tasks(network: Network, stated: str | None) -> dict[str, Task]:
    """The task of each output that has one, by its name. The network is as parsed.

    A stated task goes to the outputs whose shapes suit it, but for those that their structure gives another, as long
    as one is left. Raises UsageError if no output suits it.
    """
    tasks = _settled_tasks(network)
    if stated:
        task = Task(stated)
        suitable = [layer.name for layer in _suitable_outputs(network, task)]
        if not suitable:
            outputs = ", ".join(f"{layer.name!r} {list(layer.bound_info.shape)}" for layer in network.outputs)
            raise UsageError(f"--task {task} needs {_NEEDS[task]}, but the outputs are {outputs}")
        undisputed = [name for name in suitable if tasks.get(name, task) is task]
        tasks |= dict.fromkeys(undisputed or suitable, task)
    return {layer.name: tasks[layer.name] for layer in network.outputs if layer.name in tasks}


def suppressed_outputs(network: Network) -> list[Layer]:
    """The outputs that come after a non-maximum suppression."""
    kinds = layers.NonMaxSuppression, layers.DetectionPostProcess
    suppressed = with_descendants(layer for layer in network if isinstance(layer.kind, kinds))
    return [layer for layer in network.outputs if layer in suppressed]


def boxes_and_scores(network: Network) -> list[Layer]:
    """The outputs [batch, N, 4] and [batch, N, classes], or both with N last, in this order. Otherwise none."""
    tables = [layer for layer in network.outputs if _is_real(layer) and layer.bound_info.rank == 3]
    for channels, rows in ((2, slice(2)), (1, slice(0, 3, 2))):
        for boxes, scores in itertools.permutations(tables, 2):
            shape = boxes.bound_info.shape
            if shape[channels] == BOX_COORDINATES and shape[rows] == scores.bound_info.shape[rows]:
                # With four classes, only their name or their origin tells the scores from the boxes.
                has_four = scores.bound_info.shape == shape
                return (
                    [scores, boxes] if has_four and _are_scores(boxes) and not _are_scores(scores) else [boxes, scores]
                )
    return []


def _are_scores(output: Layer) -> bool:
    last = structure.last_computed(output.inputs[0].source).owner
    return isinstance(last.kind, SoftmaxFamily) or bool(re.search("logit|score|class|conf", output.name.lower()))


def _settled_tasks(network: Network) -> dict[str, Task]:
    vocabulary = structure.vocabulary_size(network)
    tasks = {layer.name: task for layer in network.outputs if (task := _settled_task(layer, vocabulary))}
    pair = [] if vocabulary else boxes_and_scores(network)
    if pair and max(pair[0].bound_info.shape[1:]) < _MIN_CANDIDATES:
        pair = []
    return tasks | {layer.name: Task.DETECTION for layer in suppressed_outputs(network) or pair}


def _settled_task(output: Layer, vocabulary: int) -> Task | None:
    info = output.bound_info
    last = structure.last_computed(output.inputs[0].source)
    kind = last.owner.kind
    if _is_real(output) and info.shape[-1:] == (vocabulary,) and info.size:
        return Task.TOKENS
    if isinstance(kind, SoftmaxFamily | layers.ArgMinMax):
        scores = last.owner.input_infos[0]
        classes = scores.shape[kind.axis]
        if classes == class_count(scores) and (class_count(info) == classes or not _is_real(output)):
            return Task.CLASSIFICATION
        if scores.rank == 4 and kind.axis % 4 in (1, 3) and len(_long_axes(scores.shape)) == 3 and _is_map(output):
            return Task.SEGMENTATION
    if _is_vectors(output) and structure.is_l2_normalized(last):
        return Task.EMBEDDING
    return Task.DETECTION if _joins_boxes_and_probabilities(output) else None


def _joins_boxes_and_probabilities(output: Layer) -> bool:
    """Whether each of many candidates has four numbers that are no probabilities, and then only such."""
    if not _is_candidates(output) or max(output.bound_info.shape) < _MIN_CANDIDATES:
        return False
    probable = structure.holds_probabilities(output.inputs[0].source)
    return any(
        rows.shape[2] > BOX_COORDINATES and rows[..., BOX_COORDINATES:].all() and not rows[..., :BOX_COORDINATES].any()
        for rows in (probable, probable.swapaxes(1, 2))
    )


def _suitable_outputs(network: Network, task: Task) -> list[Layer]:
    outputs = [layer for layer in network.outputs if layer.bound_info.size]
    match task:
        case Task.CLASSIFICATION:
            return [layer for layer in outputs if class_count(layer.bound_info) or _is_choice(layer)] or [
                layer for layer in outputs if _is_real(layer) and layer.bound_info.size == 1
            ]
        case Task.EMBEDDING:
            return list(filter(_is_vectors, outputs))
        case Task.SEGMENTATION:
            return list(filter(_is_map, outputs))
        case Task.TOKENS:
            # A decoder's other outputs, its state, have shorter rows.
            rows = list(filter(_is_vectors, outputs))
            longest = max((layer.bound_info.shape[-1] for layer in rows), default=0)
            return [layer for layer in rows if layer.bound_info.shape[-1] == longest]
        case Task.DETECTION:
            return suppressed_outputs(network) or boxes_and_scores(network) or _joined_candidates(outputs)


def _joined_candidates(outputs: Sequence[Layer]) -> list[Layer]:
    """The outputs that may hold boxes and scores together. One that shares its rows with another holds only a part."""
    rows = Counter(max(layer.bound_info.shape) for layer in outputs if layer.bound_info.rank == 3)
    return [layer for layer in outputs if _is_candidates(layer) and rows[max(layer.bound_info.shape)] == 1]


def _long_axes(shape: Shape) -> list[int]:
    """The sizes above 1, after the batch's."""
    return [size for size in shape[1:] if size > 1]


def _is_real(output: Layer) -> bool:
    return output.bound_info.dtype.is_float or output.bound_info.is_scaled


def _is_choice(output: Layer) -> bool:
    last = structure.last_computed(output.inputs[0].source).owner
    return isinstance(last.kind, layers.ArgMinMax) and class_count(last.input_infos[0]) > 0


def _is_vectors(output: Layer) -> bool:
    info = output.bound_info
    return class_count(info) > 0 or (_is_real(output) and info.rank == 3 and info.shape[-1] > 1)


def _is_map(output: Layer) -> bool:
    return output.bound_info.rank in (3, 4) and len(_long_axes(output.bound_info.shape)) >= 2


def _is_candidates(output: Layer) -> bool:
    info = output.bound_info
    return _is_real(output) and info.rank == 3 and min(info.shape[1:]) > BOX_COORDINATES
