"""The operators that users have registered through `armconv.plugins`, as the parsers see them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from armconv.base.frozen import frozen
from armconv.ir.graph import Array
from armconv.ir.lowering import Builder, Tensor
from armconv.parsers.registry import Handler

PLUGIN_HINT = "a plugin can define it (--plugin FILE.py, see docs/custom-operators.md)"


@frozen
class CustomCall:
    """One node for a user's function, described in the same way for every format."""

    builder: Builder
    type: str
    name: str
    inputs: Sequence[Tensor | None]
    attributes: Mapping[str, Any]
    output_count: int
    # Whether armconv has a lowering of its own for the type.
    replaces_builtin: bool
    opset: int | None = None
    custom_options: bytes = b""
    blobs: Sequence[Array] = field(default_factory=tuple)


@frozen
class CustomOperator:
    """A user's function for one source operator."""

    # The function's signature. Parsers ask it which attributes are taken.
    handler: Handler[None]
    # The file and line that define the function, for messages.
    location: str
    # Calls the function. Whatever goes wrong in it is a ConversionError.
    lower: Callable[[CustomCall], list[Tensor]]


# By format, domain and type. Only ONNX has domains. Each takes the place of any built-in operator.
CustomOperators = Mapping[tuple[str, str, str], CustomOperator]
