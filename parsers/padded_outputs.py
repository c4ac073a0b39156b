"""Gives outputs whose size depends on the data a fixed number of rows, and adds the output that counts them."""

from __future__ import annotations

from collections.abc import Mapping

from armconv.errors import Blocker, ConversionError
from armconv.graph import OutputSlot
from armconv.lowering import Tensor
from armconv.lowering.padded import Padded, data_of, slicing
from armconv.lowering.padded.cutting import advise_cut, latest_listing
from armconv.lowering.padded.tensor import describe, variable_axes
from armconv.wording import quoted

COUNT_OUTPUT = "num_detections"


def fix_sizes(outputs: Mapping[str, Tensor], max_detections: int | None) -> tuple[dict[str, Tensor], Tensor | None]:
    """The outputs as ordinary tensors, and the count of real rows if any was padded. Refuses what cannot be bound."""
    padded = {name: x for name, x in outputs.items() if isinstance(x, Padded)}
    if not padded:
        if max_detections is not None:
            builder = next(iter(outputs.values())).builder
            builder.note("--max-detections has no effect, as every output has a fixed shape.")
        return dict(outputs), None
    problem = _problem(padded, outputs)
    if problem or max_detections is None:
        raise _refusal(padded, outputs, problem)
    fixed = dict(outputs)
    for name, x in padded.items():
        fixed[name], count = slicing.first_rows(x, variable_axes(x)[0], max_detections)
    x.builder.note(
        f"The source's first {max_detections} rows, and then zeros, are in {quoted(list(padded))}. "
        f"{COUNT_OUTPUT!r} says how many are real."
    )
    return fixed, count.tensor(x.builder)


def _problem(padded: Mapping[str, Padded], outputs: Mapping[str, Tensor]) -> str:
    """Why --max-detections cannot bind these outputs, or "" if it can."""
    counts = {x.sizes[axis] for x in padded.values() for axis in variable_axes(x)}
    if any(len(variable_axes(x)) > 1 for x in padded.values()):
        return "--max-detections fixes only one axis of an output."
    if len(counts) > 1:
        return "--max-detections gives only one count, so choose outputs of one length with --output-name."
    if COUNT_OUTPUT in outputs:
        return f"--max-detections adds the output {COUNT_OUTPUT!r}, so leave out the model's own with --output-name."
    return ""


def _refusal(padded: Mapping[str, Padded], outputs: Mapping[str, Tensor], problem: str) -> ConversionError:
    blockers = [_blocker(name, x) for name, x in padded.items()]
    flag = f"Pass --max-detections K to get the first K rows and then zeros, and their number as {COUNT_OUTPUT!r}."
    cut = advise_cut([slot for x in outputs.values() for slot in slots_of(x)])
    message = "Arm NN's shapes are fixed, and this model's are not:"
    return ConversionError(message, blockers, f"{problem or flag} {cut}".strip())


def _blocker(name: str, x: Padded) -> Blocker:
    """Names the operator that decides the output's size."""
    _, *counts = slots_of(x)
    source = latest_listing(counts).source
    assert source is not None
    reason = f"the shape of its result depends on the data, so that of {name!r} is [{describe(x.sizes)}]"
    return Blocker(source.type, source.name, reason)


def slots_of(x: Tensor) -> list[OutputSlot]:
    """The tensors that hold x: its data, and its sizes if they vary."""
    counts = [size.tensor(x.builder) for size in x.sizes if not size.is_fixed] if isinstance(x, Padded) else []
    return [tensor.slot for tensor in (data_of(x), *counts)]
