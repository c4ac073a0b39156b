"""Maps each operator, by domain and opset, to the function that lowers it.

    @operator("Flatten")
    def flatten(op: Op, x: Tensor, *, axis: int = 1) -> Tensor: ...

Positional parameters are the inputs, and one that may be left out defaults to None. Keyword-only parameters are the
attributes, with the specification's defaults: strings arrive as str, lists as tuples, tensors as constants and graphs
as Subgraph. A node with an input or attribute that the function does not name is refused. A function returns its one
output, or a tuple or list of outputs.

Every float is Float32. int8 and uint8 are QAsymmS8 and QAsymmU8, and stand for their stored values whatever their
quantization. Other integers are Signed32, or Signed64 while they are constant.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from armconv.errors import require
from armconv.lowering import Builder, Tensor

# A tensor, a sequence, or an optional without a value.
Value: TypeAlias = Tensor | list[Tensor] | None
Subgraph: TypeAlias = Callable[[Sequence[Value]], list[Value]]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Op:
    """The node at hand."""

    builder: Builder
    type: str
    # The version of the node's domain that the model imports.
    opset: int
    outputs: Sequence[str]
    _stored_types: Sequence[int] = ()

    def stored_type(self, position: int) -> int:
        """The element type of an input that is stored in 16-bit integers or in a packed type, and otherwise 0."""
        return self._stored_types[position] if position < len(self._stored_types) else 0

    def wants(self, position: int) -> bool:
        """Whether the node names this optional output."""
        return position < len(self.outputs) and bool(self.outputs[position])


class Handler:
    def __init__(self, function: Callable[..., Any], sequences: bool) -> None:
        self._function = function
        self._sequences = sequences
        _, *parameters = inspect.signature(function).parameters.values()
        self._inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._attributes = {p.name: p.default is p.empty for p in parameters if p.kind is p.KEYWORD_ONLY}

    def attribute_problem(self, names: Collection[str]) -> str | None:
        problems = [f"the attribute {name!r} is not supported" for name in names if name not in self._attributes]
        problems += [
            f"the attribute {name!r} is missing"
            for name, required in self._attributes.items()
            if required and name not in names
        ]
        return "; ".join(problems) or None

    def type_problem(self, classes: Mapping[str, type]) -> str | None:
        """Compares the classes that attributes would arrive as with the function's annotations."""
        for name, decoded in classes.items():
            hint = self._hints[name]
            choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
            if not any(issubclass(decoded, get_origin(choice) or choice) for choice in choices):
                return f"the attribute {name!r} has the wrong type"
        return None

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self._function)

    def __call__(self, op: Op, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Sequence[Value]:
        given = list(inputs)
        if not self._sequences:
            while given and given[-1] is None:
                given.pop()
            self._check_tensors(given)
        require(self._variadic or len(given) <= len(self._inputs), f"it has {len(given)} inputs, which is too many")
        result = self._function(op, *given, **attributes)
        return result if isinstance(result, tuple if self._sequences else tuple | list) else (result,)

    def _check_tensors(self, given: Sequence[Value]) -> None:
        require(not any(isinstance(value, list) for value in given), "it takes tensors, not a sequence")
        for position, parameter in enumerate(self._inputs):
            present = position < len(given) and given[position] is not None
            require(present or parameter.default is not parameter.empty, f"input {position} is missing")
        require(None not in given[len(self._inputs) :], "an input is missing")


HANDLERS: dict[tuple[str, str], dict[int, Handler]] = {}


def operator(*names: str, since: int = 1, domain: str = "", sequences: bool = False) -> Callable[[F], F]:
    """Register a function from opset `since` up to the next registration of the same operator.

    With `sequences`, inputs may be any Value, and a returned list is one output.
    """

    def register(function: F) -> F:
        for name in names:
            versions = HANDLERS.setdefault((domain, name), {})
            assert since not in versions, f"{name} is registered twice"
            versions[since] = Handler(function, sequences)
        return function

    return register


def find_handler(domain: str, name: str, opset: int) -> Handler | None:
    versions = HANDLERS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
