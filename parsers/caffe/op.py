"""Caffe's registry, and what its functions are given. `parsers.registry` explains their signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Array, Shape
from armconv.ir.lowering import Tensor
from armconv.parsers.registry import Function, Op, Registry

OPERATORS: Registry[None] = Registry()


def operator(*types: str) -> Callable[[Function], Function]:
    """Register the decorated function for these types of layer."""
    return OPERATORS.register(types, None)


@dataclass(frozen=True)
class Blob:
    """Flat values, and the shape that the file claims for them."""

    values: Array
    shape: Shape

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether the blob has this shape. Axes of size 1 do not count: older files pad every shape to four axes."""
        claimed = [size for size in self.shape if size != 1]
        wanted = [size for size in shape if size != 1]
        return self.values.size == math.prod(shape) and (claimed == wanted or len(claimed) < 2)

    def as_array(self) -> Array:
        """The values as float32, in the claimed shape, or flat if they do not fill it."""
        values = self.values.astype(np.float32)
        return values.reshape(self.shape) if values.size == math.prod(self.shape) else values


@dataclass(frozen=True)
class CaffeOp(Op):
    """The Caffe layer that is being lowered."""

    # The LayerParameter message, without its blobs.
    message: Any
    blobs: Sequence[Blob]

    def weights(self, *shapes: Sequence[int]) -> list[Tensor]:
        """The layer's blobs as constants. Refuses unless they have just these shapes."""
        require(self.blobs or not shapes, "its weights are missing; pass a caffemodel that has a layer of this name")
        require(len(self.blobs) == len(shapes), f"it needs {len(shapes)} blobs of weights, and has {len(self.blobs)}")
        pairs = list(zip(self.blobs, shapes, strict=True))
        for position, (blob, shape) in enumerate(pairs):
            if not blob.fits(shape):
                found = f"has the shape {list(blob.shape)} and {blob.values.size} values"
                raise ConversionError(f"its blob {position} {found}, but its input and parameters need {list(shape)}")
        return [self.builder.constant(blob.values.reshape(shape)) for blob, shape in pairs]

    def weights_and_bias(self, shape: Sequence[int], outputs: int, bias_term: bool) -> tuple[Tensor, Tensor | None]:
        """The layer's weights of this shape, and its bias of `outputs` values if it has a `bias_term`."""
        if not bias_term:
            (weights,) = self.weights(shape)
            return weights, None
        weights, bias = self.weights(shape, [outputs])
        return weights, bias


def flatten_from(x: Tensor, axis: int) -> Tensor:
    """Merge all axes from this one on into one."""
    return x.reshape([*x.shape[:axis], -1])


def check_same_shapes(*bottoms: Tensor) -> None:
    """Refuse bottoms that differ in shape, since Caffe does not broadcast."""
    shapes = [list(bottom.shape) for bottom in bottoms]
    require(all(shape == shapes[0] for shape in shapes), f"its bottoms must have one shape, not {shapes}")
