"""Gives outputs the room of --max-length, and adds the outputs that say what is real and whether it fitted."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from armconv.base.errors import Blocker, UsageError, require
from armconv.base.wording import quoted
from armconv.ir.graph import Array, Network
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.ir.lowering.padded import Padded, Size, shaping, sizes, slicing
from armconv.ir.lowering.padded.lengths import Lengths
from armconv.ir.lowering.padded.tensor import filled, sizes_of, variable_axes

NEEDED_OUTPUT = "needed_length"
# After the name of a padded output.
SHAPE_SUFFIX = "_shape"


def unbounded_lengths(builder: Builder) -> list[Blocker]:
    """A blocker for each length that only --max-length can bound."""
    lengths = Lengths.of(builder)
    operators = [length.key[0] for length in lengths.found if length.may_overflow and lengths.limit is None]
    reason = "the length of its result depends on the data"
    return [Blocker(operator.type, operator.name, reason) for operator in dict.fromkeys(operators) if operator]


def fix_lengths(builder: Builder, outputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The outputs as ordinary tensors with zeros as their padding, and the outputs to add."""
    lengths = Lengths.of(builder)
    assert lengths.limit is not None
    wanted = [length.wanted for length in lengths.found]
    padded = {name: x for name, x in outputs.items() if isinstance(x, Padded)}
    if not wanted and not padded:
        builder.note("--max-length has no effect, as no length depends on the data.")
        return dict(outputs), {}
    fixed = dict(outputs)
    added = {}
    for name in padded:
        x = outputs[name]
        # Without such lengths, the outputs' own are those that are bounded.
        for axis in () if lengths.found else variable_axes(x):
            wanted.append(sizes_of(x)[axis])
            x = slicing.slice_axis(x, axis, None, Size(lengths.limit))
        fixed[name] = filled(x, 0)
        added[name + SHAPE_SUFFIX] = shaping.shape_tensor(builder, [sizes.maximum(n, Size(0)) for n in sizes_of(x)])
    if padded:
        builder.note(
            f"The real part of {quoted(list(padded))} has the sizes in {quoted(list(added))}. Zeros follow it."
        )
    needed = [size.tensor(builder) for size in dict.fromkeys(wanted)]
    added[NEEDED_OUTPUT] = arithmetic.relu(functools.reduce(arithmetic.maximum, needed))
    builder.note(
        f"Where {NEEDED_OUTPUT!r} is above {lengths.limit}, the result did not fit, and the outputs are wrong."
    )
    clashes = sorted(added.keys() & outputs.keys())
    require(
        not clashes, f"--max-length adds the output {quoted(clashes)}; leave out the model's own with --output-name"
    )
    return fixed, added


def is_added_output(name: str, names: Collection[str]) -> bool:
    """Whether --max-length would have added an output of this name to these."""
    return name == NEEDED_OUTPUT or (name.endswith(SHAPE_SUFFIX) and name.removesuffix(SHAPE_SUFFIX) in names)


def misfit(needed: int, limit: int) -> str:
    """What is said of a run that wanted more than the limit."""
    return (
        f"the result did not fit: these inputs need a length of {needed:,}, and the file has room for {limit:,}. "
        f"Give it shorter inputs, or convert with --max-length {needed} or more"
    )


def check_fit(network: Network, outputs: Mapping[str, Array]) -> None:
    """Raise UsageError if these outputs of a network that was made with --max-length say that they did not fit."""
    record = network.record
    limit = record.provenance and record.provenance.max_length
    for name, values in outputs.items():
        if limit and record.output_origins.get(name, name) == NEEDED_OUTPUT and values.max() > limit:
            raise UsageError(misfit(int(values.max()), limit))
