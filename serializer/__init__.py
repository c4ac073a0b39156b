"""Reads and writes the .armnn format. A network is written as it is, so legalize it first."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from armconv.serializer.reader import deserialize
    from armconv.serializer.writer import serialize

__all__ = ["deserialize", "serialize"]
# They are imported on first use, as a session reads only the record and need not wait for every layer kind.
_MODULES = {"deserialize": "reader", "serialize": "writer"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
