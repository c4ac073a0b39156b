"""Brings a framework's outputs into the shapes that --max-detections gives a file's."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from armconv.ir.graph import Array, Shape


def real_rows(outputs: Iterable[tuple[Array, Shape]], rows: int) -> int:
    """How many of the file's `rows` rows the framework's outputs fill. Each comes with its shape in the file."""
    for values, shape in outputs:
        axis = _variable_axis(values.shape, shape, rows)
        if axis is not None:
            return min(values.shape[axis], rows)
    return rows


def with_rows(values: Array, shape: Shape, rows: int) -> Array:
    """The first `rows` rows and then zeros, if that gives the file's shape, and otherwise the values as they are."""
    axis = _variable_axis(values.shape, shape, rows)
    if axis is None:
        return values
    head = values.take(range(min(values.shape[axis], rows)), axis)
    return np.pad(head, [(0, size - length) for size, length in zip(shape, head.shape, strict=True)])


def _variable_axis(actual: Shape, shape: Shape, rows: int) -> int | None:
    if len(actual) != len(shape):
        return None
    differing = [axis for axis, size in enumerate(shape) if size != actual[axis]]
    return differing[0] if len(differing) == 1 and shape[differing[0]] == rows else None
