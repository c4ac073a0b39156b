"""A table of source operators whose functions take their tensors as positional arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

from armconv.errors import ConversionError
from armconv.lowering import Tensor

Lowering = Callable[..., Tensor | Sequence[Tensor | None]]
F = TypeVar("F", bound=Lowering)


class OperatorTable(dict[str, Lowering]):
    def register(self, *names: str) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.update(dict.fromkeys(names, function))
            return function

        return add

    def lower(self, name: str, context: object, inputs: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        try:
            inspect.signature(self[name]).bind(context, *inputs)
        except TypeError:
            raise ConversionError(f"it cannot have {len(inputs)} input{'s' * (len(inputs) != 1)}") from None
        result = self[name](context, *inputs)
        return [result] if isinstance(result, Tensor) else result
