"""Brings a framework's outputs into the shapes that --max-detections and --max-length give a file's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from armconv.base.errors import ConversionError
from armconv.ir.graph import Array, Network, Shape
from armconv.ir.runtime import run
from armconv.parsers.padded_lengths import NEEDED_OUTPUT, misfit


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


def with_padding_of(values: Array, padded: Array) -> Array:
    """`padded` with the values as its real part, if they are smaller, and otherwise the values as they are."""
    if values.ndim != padded.ndim or values.shape == padded.shape or any(np.greater(values.shape, padded.shape)):
        return values
    result = padded.astype(values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result


class LengthCheck:
    """Computes the length that a sample needs, with the layers of the parsed source that lead to it."""

    def __init__(self, parsed: Network, limit: int) -> None:
        self._limit = limit
        self._network = parsed.copy()
        for layer in self._network.outputs:
            if parsed.record.output_origins.get(layer.name, layer.name) != NEEDED_OUTPUT:
                self._network.remove(layer)
        self._network.remove_unread()

    def needed_length(self, feeds: Mapping[str, Array]) -> Array:
        """The file's output of that name. Raises ConversionError if the sample does not fit."""
        (needed,) = run(self._network, {layer.name: feeds[layer.name] for layer in self._network.inputs}).values()
        if needed.max() > self._limit:
            raise ConversionError(f"nothing was verified, as {misfit(int(needed.max()), self._limit)}")
        return needed


def _variable_axis(actual: Shape, shape: Shape, rows: int) -> int | None:
    if len(actual) != len(shape):
        return None
    differing = [axis for axis, size in enumerate(shape) if size != actual[axis]]
    return differing[0] if len(differing) == 1 and shape[differing[0]] == rows else None
