"""Gives outputs whose size depends on the data a fixed number of rows, and adds the output that counts them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from armconv.base.errors import Blocker
from armconv.base.wording import quoted
from armconv.ir.graph import Layer
from armconv.ir.layers.ordering import Listing
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Padded, slicing
from armconv.ir.lowering.padded.tensor import describe, variable_axes

COUNT_OUTPUT = "num_detections"


def fix_sizes(outputs: Mapping[str, Tensor], max_detections: int | None) -> tuple[dict[str, Tensor], Tensor | None]:
    """The outputs as ordinary tensors, and the count of real rows if any was padded. They have no `size_problems`."""
    padded = {name: x for name, x in outputs.items() if isinstance(x, Padded)}
    if not padded:
        if max_detections is not None:
            builder = next(iter(outputs.values())).builder
            builder.note("--max-detections has no effect, as every output has a fixed shape.")
        return dict(outputs), None
    assert max_detections is not None
    fixed = dict(outputs)
    for name, x in padded.items():
        fixed[name], count = slicing.first_rows(x, variable_axes(x)[0], max_detections)
    x.builder.note(
        f"The source's first {max_detections} rows, and then zeros, are in {quoted(list(padded))}. "
        f"{COUNT_OUTPUT!r} says how many are real."
    )
    return fixed, count.tensor(x.builder)


def size_problems(outputs: Mapping[str, Tensor]) -> tuple[list[Blocker], str]:
    """A blocker for each output whose size varies, and why --max-detections cannot bind them, or "" if it can."""
    padded = {name: x for name, x in outputs.items() if isinstance(x, Padded)}
    return [_blocker(name, x) for name, x in padded.items()], _problem(padded, outputs) if padded else ""


def _problem(padded: Mapping[str, Padded], outputs: Mapping[str, Tensor]) -> str:
    counts = {x.sizes[axis] for x in padded.values() for axis in variable_axes(x)}
    if any(len(variable_axes(x)) > 1 for x in padded.values()):
        return "--max-detections fixes only one axis of an output."
    if len(counts) > 1:
        return "--max-detections gives only one count, so choose outputs of one length with --output-name."
    if COUNT_OUTPUT in outputs:
        return f"--max-detections adds the output {COUNT_OUTPUT!r}, so leave out the model's own with --output-name."
    return ""


def _blocker(name: str, x: Padded) -> Blocker:
    """Names the operator that decides the output's size."""
    counts = [size.tensor(x.builder).layer for size in x.sizes if not size.is_fixed]
    source = _latest_listing(counts).source
    assert source is not None
    reason = f"the shape of its result depends on the data, so that of {name!r} is [{describe(x.sizes)}]"
    return Blocker(source.type, source.name, reason)


def _latest_listing(ends: Sequence[Layer]) -> Layer:
    """The last layer before these that lists positions, and so decides their sizes."""
    pending = list(ends)
    seen = set(pending)
    while pending:
        layer = pending.pop()
        if not isinstance(layer.kind, Listing):
            pending += [producer for producer in layer.producers if producer not in seen]
            seen.update(layer.producers)
    return max(seen, key=lambda layer: (isinstance(layer.kind, Listing), layer.guid))
