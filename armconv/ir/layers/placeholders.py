"""Layers that the format can hold, but that no built-in backend runs."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.frozen import frozen
from armconv.ir.graph import Kind, TensorInfo
from armconv.ir.layers.rules import expect_same_type, expect_shape


@frozen
class Merge(Kind):
    """Joins the two branches of a conditional, which have one shape and type. No built-in backend runs it."""

    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("a", "b")

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_same_type(a, b)
        expect_shape(b, a.shape, "second input")
        return a


@frozen
class Switch(Kind):
    """Sends its input to one of two outputs, as the predicate chooses. No built-in backend runs it."""

    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "predicate")

    @property
    def output_count(self) -> int:
        return 2

    def infer(self, x: TensorInfo, _: TensorInfo) -> Sequence[TensorInfo]:
        return x, x


@frozen
class StandIn(Kind):
    """A placeholder that an application's own backend replaces. No built-in backend runs it.

    It has `input_count` inputs, and an output for each tensor info in `results`.
    """

    input_count: int
    results: tuple[TensorInfo, ...]
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input",) * self.input_count

    @property
    def output_count(self) -> int:
        return len(self.results)

    def infer(self, *_: TensorInfo) -> Sequence[TensorInfo]:
        return self.results
