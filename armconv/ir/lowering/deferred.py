"""Constants that are computed only when their values are read, so that a model can be refused before that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Array, Kind, TensorInfo
from armconv.ir.runtime import evaluate


class DeferredFold:
    """A layer that reads only constants. `name` is that of the source's operator, for messages."""

    def __init__(self, name: str, kind: Kind, inputs: Sequence[layers.Constant], results: Sequence[TensorInfo]) -> None:
        self._name = name
        self._kind = kind
        self._inputs = inputs
        self._results = results
        self._values: list[Array] = []

    def values(self) -> list[Array]:
        """The stored values of its outputs. The first call computes them, after the folds that they depend on."""
        stack = [self]
        while stack:
            folds = [x.fold for x in stack[-1]._inputs if isinstance(x, DeferredConstant)]
            if waiting := [fold for fold in folds if not fold._values]:
                stack += waiting
            else:
                stack.pop()._compute()
        return self._values

    def _compute(self) -> None:
        if self._values:
            return
        try:
            values = evaluate(
                self._kind, [x.value for x in self._inputs], [x.info for x in self._inputs], self._results
            )
        except ConversionError as error:
            raise ConversionError(f"{self._name!r} cannot be computed: {error}") from error
        self._values = [x.astype(info.dtype.numpy, copy=False) for x, info in zip(values, self._results, strict=True)]
        # This frees the inputs that nothing else reads.
        self._inputs = ()


class DeferredConstant(layers.Constant):
    """One output of a DeferredFold. It exists only while a model is parsed."""

    fold: DeferredFold
    index: int

    def __init__(self, fold: DeferredFold, index: int, info: TensorInfo) -> None:
        vars(self).update(fold=fold, index=index, info=info)

    def __getattr__(self, name: str) -> Any:
        if name != "value":
            raise AttributeError(name)
        return self.fold.values()[self.index]

    def infer(self) -> TensorInfo:
        return self.info
