"""Makes an input's shape static."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from armconv.base.errors import ConversionError, UsageError
from armconv.base.wording import quoted
from armconv.ir.graph import Network, Shape
from armconv.parsers.source import Dimension, ParseOptions, SourceModel


class UnknownSizeError(ConversionError):
    """An input has a size that the user must give."""


def shape_flag(name: str, sizes: Iterable[int | str]) -> str:
    """The flag that gives an input this shape, ready for a shell. The name "" stands for the only input."""
    shape = ",".join(map(str, sizes))
    return f"--input-shape {shlex.quote(f'{name}={shape}' if name else shape)}"


def ask_for_sizes(name: str, sizes: Sequence[Dimension] | None) -> str:
    """The words that ask the user for an input's unknown sizes."""
    template = ["N", "N", "..."] if sizes is None else [size if isinstance(size, int) else "N" for size in sizes]
    return f"pass {shape_flag(name, template)}, with a size for each N"


def describe_shape(shape: Sequence[Dimension] | None) -> str:
    """A declared shape as text, with "?" for a size that has no name either."""
    return "unknown" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def pin_shape(
    name: str,
    declared: Sequence[Dimension] | None,
    given: Sequence[int] | None,
    dims: dict[str, int],
    network: Network,
    batches: Collection[str] = (),
) -> Shape:
    """The static shape of an input: the one that the user gave, or else the declared one with `dims` filled in.

    An unknown batch size becomes 1, with a note in `network`, and so does a size whose name is in `batches`.
    Any other unknown size is refused.
    """
    if given is not None:
        if declared and len(declared) != len(given):
            raise UsageError(f"the input {name!r} has the shape {describe_shape(declared)}, unlike {list(given)}")
        _note_other_layout(name, declared, tuple(given), network)
        # The command line cannot spell the shape of a scalar, so [1] stands for it.
        is_scalar = declared is not None and len(declared) == 0
        return () if is_scalar and tuple(given) == (1,) else tuple(given)
    if declared is None:
        raise UnknownSizeError(f"the model gives no shape for the input {name!r}; {ask_for_sizes(name, None)}")
    sizes = [dims.get(size, size) if isinstance(size, str) else size for size in declared]
    if len(sizes) > 1 and not isinstance(sizes[0], int):
        network.note(f"The unknown batch size of {name!r} was set to 1; --input-shape chooses another.")
        batch, *rest = sizes
        sizes = [1, *(1 if size is not None and size == batch else size for size in rest)]
    sizes = [1 if size in batches else size for size in sizes]
    if not all(isinstance(size, int) for size in sizes):
        problem = f"the input {name!r} has the shape {describe_shape(declared)}, and Arm NN needs every size"
        raise UnknownSizeError(f"{problem}; pass {_flags_that_pin(name, sizes)}, with a size for each N")
    return tuple(size for size in sizes if isinstance(size, int))


def channels_first(shape: Shape) -> Shape:
    """An NHWC shape as NCHW, for any number of spatial axes."""
    return (shape[0], shape[-1], *shape[1:-1])


def channels_last(shape: Shape) -> Shape:
    """An NCHW shape as NHWC, for any number of spatial axes."""
    return (shape[0], *shape[2:], shape[1])


def _note_other_layout(name: str, declared: Sequence[Dimension] | None, given: Shape, network: Network) -> None:
    """Add a note if the given shape fits the declared one only in the other layout.

    Some models take a shape in the wrong layout without an error, and then compute nonsense.
    """
    if len(given) > 2 and not fits_declared(given, declared):
        for shape in (channels_first(given), channels_last(given)):
            if fits_declared(shape, declared):
                problem = f"The model declares {name!r} as {describe_shape(declared)}, and was given {list(given)}."
                network.note(f"{problem} For its own layout, pass {shape_flag(name, shape)} instead.")
                return


def batch_names(shapes: Iterable[Sequence[Dimension] | None]) -> set[str]:
    """The names that these declared shapes give their batch sizes. The one size of a vector may be anything."""
    return {shape[0] for shape in shapes if shape and len(shape) > 1 and isinstance(shape[0], str)}


def _flags_that_pin(name: str, sizes: Sequence[Dimension]) -> str:
    flags = shape_flag(name, [size if isinstance(size, int) else "N" for size in sizes])
    if None not in sizes:
        named = dict.fromkeys(size for size in sizes if isinstance(size, str))
        flags += " or " + " ".join(f"--dim {shlex.quote(f'{size}=N')}" for size in named)
    return flags


def fits_declared(shape: Shape, declared: Sequence[Dimension] | None) -> bool:
    """Whether a shape has the declared rank, and every size that is declared as a number."""
    if declared is None:
        return True
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(size == stated for size, stated in pairs if isinstance(stated, int))


def given_shapes(options: ParseOptions, inputs: Sequence[str], model: SourceModel) -> Mapping[str, Sequence[int]]:
    """The user's shapes, each under the name of its input."""
    shapes = dict(options.input_shapes)
    if "" in shapes:
        shape = shapes.pop("")
        shapes[_owner_of_bare_shape(inputs, set(map(model.resolve, shapes)), model, shape)] = shape
    return shapes


def _owner_of_bare_shape(
    inputs: Sequence[str], named: Collection[str], model: SourceModel, shape: Sequence[int]
) -> str:
    """The input that a shape without a name is for: the only one that has no shape by name."""
    candidates = [name for name in inputs if name not in named]
    # A cut may have replaced the input that the shape was given for.
    candidates = candidates or [name for name in model.inputs if name not in named]
    if len(candidates) == 1:
        return candidates[0]
    if not inputs:
        raise UsageError("--input-shape has no input to apply to, as each is fixed or unread. Leave out --input-shape.")
    way_out = f"Pass {shape_flag((candidates or inputs)[0], shape)} instead, or name another."
    raise UsageError(f"write --input-shape as NAME=SHAPE, since the inputs are {quoted(inputs)}. {way_out}")
