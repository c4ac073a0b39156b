"""Frozen dataclasses that are quick to define, for the modules that every command imports.

Python compiles six methods for each frozen dataclass, and with hundreds of them that is much of a command's start.
These classes share three of the six. The shared ones are slower to call, so a class that is compared or hashed all the
time, such as `TensorInfo`, is a plain dataclass.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: Class) -> Class:
    """The same as `dataclass(frozen=True)`."""
    return make_frozen(cls, kw_only=False)


def make_frozen(cls: Class, kw_only: bool) -> Class:
    """The same as `dataclass(frozen=True, kw_only=kw_only)`, for other decorators to call."""
    if _inherits_every_method(cls):
        return cls
    dataclasses.dataclass(frozen=True, kw_only=kw_only, eq=False, repr=False)(cls)
    for name, method in (("__eq__", _equal), ("__hash__", _hash), ("__repr__", _show)):
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


def _inherits_every_method(cls: type) -> bool:
    """Whether the class has one frozen base, and adds nothing that its `__init__` would have to know of."""
    has_frozen_base = len(cls.__bases__) == 1 and inspect.getattr_static(cls, "__hash__") is _hash
    return has_frozen_base and not inspect.get_annotations(cls) and "__post_init__" not in vars(cls)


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
