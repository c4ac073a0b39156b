"""Reads the outputs after a suppression or a TopK as a list of detections.

No format says which output holds what, so the columns are told by their values: whole numbers are classes, four real
ones side by side are a box, and the one that falls from row to row is the score. A TopK's list has no boxes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.accuracy.decisions import decisions_before
from armconv.accuracy.detections import BOX_COORDINATES, Detections, are_corners, corners_around
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.layers.ordering import Listing

# Matching takes time and memory by the square of this.
_MAX_ROWS = 2048
# Further columns of an output hold landmarks or a mask.
_LEADING_COLUMNS = 8
# Fewer rows may be sorted by some column by chance.
_MIN_SORTED_ROWS = 8


@dataclass(frozen=True)
class Rows:
    """The real rows of a list, with the columns of all its outputs side by side, and the picture that each is of."""

    values: Array
    pictures: Array


@dataclass(frozen=True)
class Columns:
    """What the columns of a list hold."""

    score: int
    # Four, or none.
    box: list[int]
    classes: list[int]
    # Whether a box is its centre and its sides, and not two corners.
    is_centred: bool

    def detections(self, rows: Rows) -> Detections:
        """The rows as detections. Their classes compare with those of any other list that these columns read."""
        table = rows.values
        boxes = table[:, self.box] if self.box else np.zeros((len(table), BOX_COORDINATES))
        if self.is_centred:
            boxes = corners_around(boxes)
        # Adding zero makes -0.0 the same as 0.0.
        labels = np.column_stack([rows.pictures, table[:, self.classes]]) + 0.0
        return Detections(boxes, table[:, self.score], np.array([row.tobytes() for row in labels], bytes))


@dataclass(frozen=True)
class DetectionList:
    """Outputs that share their rows, and the output with the number of real rows, if there is one."""

    # The number of columns of each output, in the order in which a row holds them.
    widths: Mapping[str, int]
    count: str | None
    pictures: int
    rows_per_picture: int
    # Whether the network itself shows that the rows are a selection. If not, they must be sorted by score.
    is_selection: bool

    @property
    def names(self) -> list[str]:
        """The names of all its outputs."""
        return [*self.widths, *([self.count] if self.count is not None else ())]

    def rows(self, outputs: Mapping[str, Array]) -> Rows:
        """The real rows among these values of the outputs: those within the count, or else those that hold anything."""
        table = np.hstack([outputs[name].reshape(-1, width).astype(np.float64) for name, width in self.widths.items()])
        pictures, positions = np.divmod(np.arange(len(table)), self.rows_per_picture)
        if self.count is None:
            is_real = ~np.isin(table, (0, -1)).all(1)
        else:
            counts = outputs[self.count].ravel()[pictures]
            is_real = (positions < counts) & (counts <= self.rows_per_picture)
        return Rows(table[is_real], pictures[is_real])

    def columns(self, rows: Rows) -> Columns | None:
        """What the columns hold, going by these rows, or None if they are no detections."""
        table = rows.values
        if not len(table) or not np.isfinite(table).all():
            return None
        is_whole = np.all(table == np.rint(table), axis=0)
        is_share = np.asarray(np.all((table >= 0) & (table <= 1), axis=0))
        rises = (np.diff(table, axis=0) > 0)[np.diff(rows.pictures) == 0].sum(0)
        groups = self._leading_columns()
        leading = list(itertools.chain(*groups))

        def oddness(choice: tuple[list[int], int]) -> tuple[int, ...]:
            box, score = choice
            is_beside_class = any(is_whole[other] for other in leading if abs(other - score) == 1 and other not in box)
            return int(is_whole[[*box, score]].sum()), not is_share[score], int(rises[score]), not is_beside_class

        boxes = [group[start : start + BOX_COORDINATES] for group in groups for start in range(len(group) - 3)]
        # An output of four columns is the box even in whole pixels.
        boxes = [box for box in boxes if box in groups] or [box for box in boxes if not is_whole[box].all()]
        boxes = [box for box in boxes if are_corners(table[:, box]) or table[:, box[2:]].min() > 0]
        choices = [(box, score) for box in boxes or [[]] for score in leading if score not in box]
        if not choices:
            return None
        box, score = min(choices, key=oddness)
        classes = [column for column in leading if is_whole[column] and column not in (*box, score)]
        is_sorted = not rises[score] and not is_whole[score]
        is_list = self.is_selection or (is_sorted and len(table) >= _MIN_SORTED_ROWS) if box else is_sorted and classes
        return Columns(score, box, classes, bool(box) and not are_corners(table[:, box])) if is_list else None

    def _leading_columns(self) -> list[list[int]]:
        starts = itertools.accumulate(self.widths.values(), initial=0)
        widths = [min(width, _LEADING_COLUMNS) for width in self.widths.values()]
        return [list(range(start, start + width)) for start, width in zip(starts, widths, strict=False)]


def find_lists(network: Network) -> list[DetectionList]:
    """The groups of outputs that rest on the same decisions and share their rows. `columns` has the last word."""
    groups: list[tuple[set[Layer], list[Layer]]] = []
    for output in network.outputs:
        decisions = decisions_before(output.inputs[0].source)
        members = [output]
        for group in [group for group in groups if group[0] & decisions]:
            groups.remove(group)
            decisions |= group[0]
            members = group[1] + members
        if decisions:
            groups.append((decisions, members))
    return list(filter(None, itertools.starmap(_as_list, groups)))


def _as_list(decisions: set[Layer], outputs: Sequence[Layer]) -> DetectionList | None:
    shapes = {layer.name: tuple(size for size in layer.bound_info.shape if size != 1) for layer in outputs}
    count = min(shapes, key=lambda name: len(shapes[name]))
    # A count has a number for each picture, and so an axis less than the scores.
    others = [shape for name, shape in shapes.items() if name != count]
    is_count = bool(others) and len(shapes[count]) <= 1 and all(len(shape) > len(shapes[count]) for shape in others)
    is_count = is_count and (not shapes[count] or len(_shared_axes(others)) == 2)
    listed = {name: shape for name, shape in shapes.items() if not (is_count and name == count)}
    *batch, length = _shared_axes(list(listed.values())) or (1,)
    pictures = math.prod(batch)
    if length < 2 or not 0 < pictures * length <= _MAX_ROWS or (is_count and math.prod(shapes[count]) != pictures):
        return None
    return DetectionList(
        widths={name: math.prod(shape) // (pictures * length) for name, shape in listed.items()},
        count=count if is_count else None,
        pictures=pictures,
        rows_per_picture=length,
        is_selection=any(isinstance(layer.kind, Listing | layers.DetectionPostProcess) for layer in decisions),
    )


def _shared_axes(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The axes along which these outputs have their rows."""
    if len(shapes) == 1:
        return shapes[0][:-1]
    return tuple(sizes[0] for sizes in itertools.takewhile(lambda x: len(set(x)) == 1, zip(*shapes, strict=False)))
