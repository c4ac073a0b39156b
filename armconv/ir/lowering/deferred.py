"""Constants that are computed only when their values are read, so that a model can be refused before that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Array, Kind, TensorInfo
from armconv.ir.lowering import folding


class DeferredFold:
    """A layer that reads only constants. `name` is that of the source's operator, for messages."""

    def __init__(self, name: str, kind: Kind, inputs: Sequence[layers.Constant], results: Sequence[TensorInfo]) -> None:
        self._name = name
        self._kind = kind
        self._inputs = inputs
        self._results = results
        self._outputs: list[layers.Constant] = []

    def outputs(self) -> list[layers.Constant]:
        """Its outputs. The first call computes them, after the folds that they depend on."""
        stack = [self]
        while stack:
            folds = [x.fold for x in stack[-1]._inputs if isinstance(x, DeferredConstant)]
            if waiting := [fold for fold in folds if not fold._outputs]:
                stack += waiting
            else:
                stack.pop()._compute()
        return self._outputs

    def _compute(self) -> None:
        if self._outputs:
            return
        try:
            self._outputs = folding.fold(self._kind, self._inputs, self._results)
        except ConversionError as error:
            raise ConversionError(f"{self._name!r} cannot be computed: {error}") from error
        # This frees the inputs that nothing else reads.
        self._inputs = ()


class DeferredConstant(layers.Constant):
    """One output of a DeferredFold. It exists only while a model is parsed."""

    fold: DeferredFold
    index: int

    def __init__(self, fold: DeferredFold, index: int, info: TensorInfo) -> None:
        vars(self).update(fold=fold, index=index, info=info)

    @property
    def computed(self) -> layers.Constant:
        """The ordinary constant that it stands for."""
        return self.fold.outputs()[self.index]

    @property
    def steps(self) -> Array | None:
        return self.computed.steps

    def __getattr__(self, name: str) -> Any:
        if name != "value":
            raise AttributeError(name)
        return self.computed.value

    def infer(self) -> TensorInfo:
        return self.info
