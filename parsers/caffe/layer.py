"""What a layer's function is given, and the table that it is registered in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from armconv.errors import ConversionError, require
from armconv.graph import Array, Shape
from armconv.lowering import Builder, Tensor
from armconv.parsers.operator_table import OperatorTable

LAYERS = OperatorTable()
converts = LAYERS.register


@dataclass(frozen=True)
class Blob:
    """Flat values, and the shape that the file claims for them."""

    values: Array
    shape: Shape

    def fits(self, shape: Sequence[int]) -> bool:
        """Axes of size 1 do not count, since older files pad every shape to four axes."""
        claimed, wanted = ([size for size in sizes if size != 1] for sizes in (self.shape, shape))
        return self.values.size == math.prod(shape) and (claimed == wanted or len(claimed) < 2)


@dataclass(frozen=True)
class Layer:
    # The LayerParameter message, without its blobs.
    params: Any
    blobs: Sequence[Blob]
    builder: Builder

    def weights(self, *shapes: Sequence[int]) -> list[Tensor]:
        """The layer's blobs, which must be just these."""
        require(self.blobs or not shapes, "its weights are missing; pass a caffemodel that has a layer of this name")
        require(len(self.blobs) == len(shapes), f"it needs {len(shapes)} blobs of weights, and has {len(self.blobs)}")
        pairs = list(zip(self.blobs, shapes, strict=True))
        for position, (blob, shape) in enumerate(pairs):
            if not blob.fits(shape):
                found = f"has the shape {list(blob.shape)} and {blob.values.size} values"
                raise ConversionError(f"its blob {position} {found}, but its input and parameters need {list(shape)}")
        return [self.builder.constant(blob.values.reshape(shape)) for blob, shape in pairs]

    def weights_and_bias(self, shape: Sequence[int], outputs: int, bias_term: bool) -> tuple[Tensor, Tensor | None]:
        weights, *bias = self.weights(shape, *[[outputs]] * bias_term)
        return weights, bias[0] if bias else None


def flatten_from(x: Tensor, axis: int) -> Tensor:
    return x.reshape([*x.shape[:axis], -1])
