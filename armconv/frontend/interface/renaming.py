"""Gives inputs and outputs other names."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from armconv.base.errors import UsageError
from armconv.ir.graph import Layer, Network
from armconv.parsers.cutting import check_name


def rename_bindings(network: Network, new_names: Mapping[str, str]) -> None:
    """Rename all at once, so that two may swap. An input and an output that share the old name are both renamed."""
    known = dict.fromkeys(layer.name for layer in (*network.inputs, *network.outputs))
    for old in new_names:
        check_name(old, known, "input or output")
    counts = Counter(new_names.get(name, name) for name in known)
    for name, count in counts.items():
        if count > 1:
            raise UsageError(f"--rename would give {count} inputs or outputs the name {name!r}")
    set_names(network, new_names, new_names)
    for old, new in new_names.items():
        if old != new:
            network.note(f"{old!r} was renamed to {new!r}.")


def set_names(network: Network, for_inputs: Mapping[str, str], for_outputs: Mapping[str, str]) -> None:
    """Give the bindings these new names, and keep the network's record true."""
    record = network.record
    network.record = dataclasses.replace(
        record,
        frames={for_inputs.get(name, name): frame for name, frame in record.frames.items()},
        draws={for_inputs.get(name, name): draw for name, draw in record.draws.items()},
        ranges={for_inputs.get(name, name): each for name, each in record.ranges.items()},
        states={
            for_inputs.get(name, name): dataclasses.replace(each, output=for_outputs.get(each.output, each.output))
            for name, each in record.states.items()
        },
        input_origins=_rename(network.inputs, for_inputs, record.input_origins),
        output_origins=_rename(network.outputs, for_outputs, record.output_origins),
    )


def _rename(bindings: Sequence[Layer], new_names: Mapping[str, str], origins: Mapping[str, str]) -> dict[str, str]:
    """Rename the layers, and return the source's name for each that now has another."""
    new_origins = {}
    for layer in bindings:
        origin = origins.get(layer.name, layer.name)
        layer.name = new_names.get(layer.name, layer.name)
        if layer.name != origin:
            new_origins[layer.name] = origin
    return new_origins
