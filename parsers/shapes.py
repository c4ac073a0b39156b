"""Makes an input's shape static."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from armconv.errors import ConversionError, UsageError
from armconv.graph import Network, Shape
from armconv.parsers.source import Dimension, ParseOptions


def describe_shape(shape: Sequence[Dimension] | None) -> str:
    return "unknown" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def pin_shape(
    name: str, declared: Sequence[Dimension] | None, given: Sequence[int] | None, dims: dict[str, int], notes: Network
) -> Shape:
    """`dims` holds the named dimensions that are known."""
    if given is not None:
        if declared and len(declared) != len(given):
            raise UsageError(f"the input {name!r} has the shape {describe_shape(declared)}, unlike {list(given)}")
        return () if declared is not None and not declared and tuple(given) == (1,) else tuple(given)
    if declared is None:
        flag = shlex.quote(f"{name}=N,N,...")
        raise ConversionError(
            f"the model gives no shape for the input {name!r}; pass --input-shape {flag}, with a size for each N"
        )
    sizes = [dims.get(size, size) if isinstance(size, str) else size for size in declared]
    if len(sizes) > 1 and not isinstance(sizes[0], int):
        notes.note(f"The unknown batch size of {name!r} was set to 1; --input-shape chooses another.")
        sizes = [1 if axis == 0 or (size == sizes[0] and size is not None) else size for axis, size in enumerate(sizes)]
    if not all(isinstance(size, int) for size in sizes):
        template = ",".join(str(size) if isinstance(size, int) else "N" for size in sizes)
        flags = f"--input-shape {shlex.quote(f'{name}={template}')}"
        if None not in sizes:
            named = dict.fromkeys(size for size in sizes if isinstance(size, str))
            flags += " or " + " ".join(f"--dim {shlex.quote(f'{size}=N')}" for size in named)
        problem = f"the input {name!r} has the shape {describe_shape(declared)}, and Arm NN needs every size"
        raise ConversionError(f"{problem}; pass {flags}, with a size for each N")
    return tuple(size for size in sizes if isinstance(size, int))


def given_shapes(options: ParseOptions, inputs: Sequence[str]) -> dict[str, Sequence[int]]:
    """The user's shapes, each under the name of its input."""
    shapes = dict(options.input_shapes)
    if "" in shapes:
        if len(inputs) != 1:
            raise UsageError(f"write --input-shape as NAME=SHAPE, since the inputs are {', '.join(map(repr, inputs))}")
        shapes[inputs[0]] = shapes.pop("")
    for name, shape in shapes.items():
        if min(shape, default=1) < 1:
            raise UsageError(f"the shape {list(shape)} for {name!r} must have positive sizes")
    return shapes
