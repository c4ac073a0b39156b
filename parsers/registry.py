"""The registry that maps a source operator to the function that lowers it. Every format has one.

    @operator("Flatten")
    def flatten(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor: ...

A function's signature is the operator's schema. After `op`, its positional parameters are the inputs, and one that may
be left out defaults to None. Its keyword-only parameters are the attributes, with the format's defaults: strings
arrive as str, lists as tuples and tensors as constants. A node with an input or an attribute that the function does not
name is refused. A function returns its one output, or a tuple or list of outputs.

Caffe and TFLite store options as typed records with defaults of their own, so their functions read those from `op`.
TFLite's functions read their inputs from `op` too, which dequantizes each in the way that they ask for.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from armconv.base.errors import require
from armconv.base.frozen import frozen
from armconv.ir.lowering import Builder, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
FormatTraits = TypeVar("FormatTraits")


@frozen
class Op:
    """The source operator that is being lowered. Each format's subclass adds what its functions need."""

    builder: Builder
    # The operator's type as the format spells it, such as "Conv".
    type: str


class Handler(Generic[FormatTraits]):
    """A registered function, with the inputs and attributes that its signature declares.

    `traits` is whatever else the format needs to know about the operator.
    """

    def __init__(self, function: Callable[..., Any], traits: FormatTraits) -> None:
        self.function = function
        self.traits = traits

    # The signature is read at first use, as a model has few of the hundreds of operators.
    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        return parameters

    @functools.cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [each for each in self._parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]

    @functools.cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        return {each.name: each for each in self._parameters if each.kind is each.KEYWORD_ONLY}

    @functools.cached_property
    def _takes_more_inputs(self) -> bool:
        return any(each.kind is each.VAR_POSITIONAL for each in self._parameters)

    @functools.cached_property
    def _takes_any_attribute(self) -> bool:
        return any(each.kind is each.VAR_KEYWORD for each in self._parameters)

    def takes_attribute(self, name: str) -> bool:
        """Whether the function has a parameter that this attribute can be passed as."""
        return self._takes_any_attribute or name in self._attributes

    def attribute_problem(self, names: Collection[str]) -> str | None:
        """Why a node with these attributes is refused: one is unknown, or a required one is missing."""
        problems = [unknown_attribute(name) for name in names if not self.takes_attribute(name)]
        for name, parameter in self._attributes.items():
            if parameter.default is parameter.empty and name not in names:
                problems.append(f"its attribute {name} is missing")
        return "; ".join(problems) or None

    def type_problem(self, classes: Mapping[str, type]) -> str | None:
        """Why attributes that arrive as these classes do not fit the function's annotations, if they do not."""
        for name, found in classes.items():
            hint = self._hints[name]
            choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
            if not any(issubclass(found, get_origin(choice) or choice) for choice in choices):
                return f"its attribute {name} has the wrong type, {found.__name__}"
        return None

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def check_input_count(self, count: int) -> None:
        """Refuse more inputs than the function has parameters for."""
        most = len(self._inputs)
        if not self._takes_more_inputs:
            require(count <= most, f"it cannot have {count} {'input' if count == 1 else 'inputs'}: it takes {most}")

    def checked_inputs(self, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The inputs without the absent ones at the end. Refuses too many, and a required one that is absent."""
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        self.check_input_count(len(given))
        for position in range(max(len(given), len(self._inputs))):
            is_present = position < len(given) and given[position] is not None
            require(is_present or self._is_optional(position), f"its input {position} is missing")
        return given

    def _is_optional(self, position: int) -> bool:
        return position < len(self._inputs) and self._inputs[position].default is not inspect.Parameter.empty

    def __call__(self, op: Op, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Sequence[Any]:
        """Lower one node, and return its outputs."""
        result = self.function(op, *self.checked_inputs(inputs), **attributes)
        return result if isinstance(result, tuple | list) else [result]


def unknown_attribute(name: str) -> str:
    """The reason for refusing an attribute that no function takes."""
    return f"its attribute {name} is unknown, and may change what it computes"


class Registry(Generic[FormatTraits]):
    """One format's built-in operators, by domain, type and version. Only ONNX has versions.

    `modules` register them. Each is imported only once an operator is asked for that none before it has.
    """

    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._modules = modules
        self._handlers: dict[tuple[str, str], dict[int, Handler[FormatTraits]]] = {}

    def register(
        self, types: Iterable[str], traits: FormatTraits, domain: str = "", since: int = 1
    ) -> Callable[[Function], Function]:
        """A decorator that registers a function for these types, from version `since` up to their next registration."""

        def decorator(function: Function) -> Function:
            handler = Handler(function, traits)
            for operator_type in types:
                versions = self._handlers.setdefault((domain, operator_type), {})
                assert since not in versions, f"{operator_type} is registered twice"
                versions[since] = handler
            return function

        return decorator

    def find(self, operator_type: str, domain: str = "", version: int = 1) -> Handler[FormatTraits] | None:
        """The newest handler that is not newer than this version."""
        versions = self._versions(operator_type, domain)
        eligible = [since for since in versions if since <= version]
        return versions[max(eligible)] if eligible else None

    def first_version(self, operator_type: str, domain: str = "") -> int | None:
        """The oldest version that has a handler, if any has."""
        return min(self._versions(operator_type, domain), default=None)

    def operators(self) -> list[tuple[str, str]]:
        """The domain and the type of every registered operator."""
        for module in self._modules:
            importlib.import_module(module)
        return list(self._handlers)

    def _versions(self, operator_type: str, domain: str) -> Mapping[int, Handler[FormatTraits]]:
        for module in self._modules:
            if (domain, operator_type) in self._handlers:
                break
            importlib.import_module(module)
        return self._handlers.get((domain, operator_type), {})
