"""Frozen dataclasses that are quick to define, for the modules that every command imports.

Python compiles six methods for each frozen dataclass, and with hundreds of them that is much of a command's start.
These classes compile none, and work out their fields only when those are first used. Their methods are slower to call,
so a class that is made or hashed all the time, such as `TensorInfo`, is a plain dataclass.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING
from inspect import Parameter
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)
Fields = dict[str, dataclasses.Field[Any]]


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: Class) -> Class:
    """The same as `dataclass(frozen=True)`."""
    return make_frozen(cls, kw_only=False)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def frozen_keywords(cls: Class) -> Class:
    """The same as `dataclass(frozen=True, kw_only=True)`."""
    return make_frozen(cls, kw_only=True)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen_by_identity(cls: Class) -> Class:
    """The same as `dataclass(frozen=True, eq=False)`."""
    for name in ("__eq__", "__hash__"):
        setattr(cls, name, getattr(object, name))
    return make_frozen(cls, kw_only=False)


def make_frozen(cls: Class, kw_only: bool) -> Class:
    """The same as `dataclass(frozen=True, kw_only=kw_only)`, for other decorators to call."""
    if _inherits_every_method(cls):
        return cls
    declared = {name: getattr(cls, name) for name in inspect.get_annotations(cls) if hasattr(cls, name)}
    _leave_only_defaults(cls, declared)
    deferred: dict[str, Callable[[type], object]] = {
        "__dataclass_fields__": functools.partial(_fields, declared=declared, kw_only=kw_only),
        "__match_args__": _positional_names,
        "__init__": _make_init,
    }
    members = _SHARED | {name: _Deferred(cls, name, make) for name, make in deferred.items()}
    for name, member in members.items():
        if name not in vars(cls):
            setattr(cls, name, member)
    return cls


def _inherits_every_method(cls: type) -> bool:
    """Whether the class has one frozen base, and adds nothing that its `__init__` would have to know of."""
    has_frozen_base = len(cls.__bases__) == 1 and inspect.getattr_static(cls, "__hash__") is _hash
    return has_frozen_base and not inspect.get_annotations(cls) and "__post_init__" not in vars(cls)


def _leave_only_defaults(cls: type, declared: dict[str, object]) -> None:
    """Replace each `field(...)` in the class with its default, or remove it."""
    for name, field in declared.items():
        if isinstance(field, dataclasses.Field):
            delattr(cls, name)
            if field.default is not MISSING:
                setattr(cls, name, field.default)


class _Deferred:
    """Stands for a member of a class until it is first read."""

    def __init__(self, cls: type, name: str, make: Callable[[type], object]) -> None:
        self._cls = cls
        self._name = name
        self._make = make

    def __get__(self, instance: object, owner: type | None = None) -> object:
        member = self._make(self._cls)
        setattr(self._cls, self._name, member)
        return member.__get__(instance, owner) if inspect.isfunction(member) else member


def _fields(cls: type, declared: dict[str, object], kw_only: bool) -> Fields:
    """The inherited fields, and then the class's own. `declared` has what its body assigns to those."""
    fields: Fields = {}
    for base in reversed(cls.__mro__[1:]):
        fields |= getattr(base, "__dataclass_fields__", {})
    annotations = inspect.get_annotations(cls)
    members = {"__module__": cls.__module__, "__doc__": cls.__name__, "__annotations__": annotations, **declared}
    without_methods = dataclasses.dataclass(kw_only=kw_only, init=False, eq=False, repr=False)
    own: Fields = vars(without_methods(type(cls.__name__, (), members)))["__dataclass_fields__"]
    return fields | own


def _positional_names(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.init and not field.kw_only)


def _make_init(cls: type) -> Callable[..., None]:
    fields = [field for field in dataclasses.fields(cls) if field.init]
    positional = _positional_names(cls)
    known = {field.name for field in fields}
    required = {field.name for field in fields if field.default is field.default_factory is MISSING}
    signature = _signature_of_init(fields)

    def initialize(self: Any, /, *arguments: object, **keywords: object) -> None:
        given = dict(zip(positional, arguments, strict=False), **keywords)
        if len(given) < len(arguments) + len(keywords) or not required <= given.keys() <= known:
            # This raises the TypeError that names the mistake. It is too slow for every call.
            signature.bind(self, *arguments, **keywords)
        for field in fields:
            object.__setattr__(self, field.name, given[field.name] if field.name in given else _default(field))
        if hasattr(cls, "__post_init__"):
            self.__post_init__()

    vars(initialize)["__signature__"] = signature
    return initialize


def _signature_of_init(fields: list[dataclasses.Field[Any]]) -> inspect.Signature:
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    for field in sorted(fields, key=lambda field: field.kw_only is True):
        kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
        default = Parameter.empty if field.default is field.default_factory is MISSING else _default(field)
        parameters.append(Parameter(field.name, kind, default=default, annotation=field.type))
    return inspect.Signature(parameters, return_annotation=None)


def _default(field: dataclasses.Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _set(instance: Any, name: str, value: object) -> None:
    _refuse_field(instance, name)
    object.__setattr__(instance, name, value)


def _delete(instance: Any, name: str) -> None:
    _refuse_field(instance, name)
    object.__delattr__(instance, name)


def _refuse_field(instance: Any, name: str) -> None:
    """A plain subclass may have other attributes, which it can change."""
    if name in instance.__dataclass_fields__:
        raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


@functools.cache
def _compared_names(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.compare)


def _values(instance: Any) -> tuple[Any, ...]:
    return tuple([getattr(instance, name) for name in _compared_names(instance.__class__)])


def _equal(instance: Any, other: Any) -> Any:
    return _values(instance) == _values(other) if type(instance) is type(other) else NotImplemented


def _hash(instance: Any) -> int:
    return hash(_values(instance))


def _show(instance: Any) -> str:
    shown = (f"{field.name}={getattr(instance, field.name)!r}" for field in dataclasses.fields(instance) if field.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"


_SHARED: dict[str, object] = {
    # With these, a user's own frozen dataclass can inherit from a layer kind.
    "__dataclass_params__": vars(dataclasses.make_dataclass("Frozen", [], frozen=True))["__dataclass_params__"],
    "__setattr__": _set,
    "__delattr__": _delete,
    "__eq__": _equal,
    "__hash__": _hash,
    "__repr__": _show,
}
