"""The registry of what operators do where a size depends on the data. Every format that has such sizes has one.

A rule takes the place of an operator's ordinary function, and has the same signature. It applies where an input is
padded, or where one of the inputs that decide the result's shape is computed from sizes, or for some rules from any
data. An operator without a rule is refused there, since its ordinary function cannot read a padded tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Padded, tracking
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.parsers.registry import Function, Handler, Registry


class Shaping(NamedTuple):
    """The inputs whose values decide the shape of an operator's result, and whether any data may compute them."""

    inputs: Sequence[int]
    by_data: bool


class PaddedRules:
    """One format's rules."""

    def __init__(self) -> None:
        self._registry: Registry[Shaping] = Registry()

    def __contains__(self, operator_type: str) -> bool:
        return self._registry.first_version(operator_type) is not None

    def rule(
        self, *types: str, shaped_by: Sequence[int] = (), by_data: bool = False, since: int = 1
    ) -> Callable[[Function], Function]:
        """Register a rule for these operators. `shaped_by` lists the inputs whose values decide the result's shape."""
        return self._registry.register(types, Shaping(shaped_by, by_data), since=since)

    def find(self, operator_type: str, inputs: Sequence[Any], version: int = 1) -> Handler[Shaping] | None:
        """The operator's rule, if it has one and these inputs call for it."""
        handler = self._registry.find(operator_type, version=version)
        if handler is None:
            return None
        shaping = handler.traits
        deciding = [x for position, x in enumerate(inputs) if position in shaping.inputs and isinstance(x, Tensor)]
        computed = [x for x in deciding if not is_constant(x)] if shaping.by_data else []
        for x in computed:
            tracking.follow(x)
        applies = (
            computed or any(isinstance(x, Padded) for x in inputs) or any(map(tracking.depends_on_sizes, deciding))
        )
        return handler if applies else None
