"""Matches a source to a file whose bindings were changed, by the file's record."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from armconv.base.errors import MismatchError, UsageError
from armconv.base.options.groups import BindingOptions
from armconv.frontend.interface.frames import take_frame
from armconv.frontend.interface.renaming import set_names
from armconv.ir import layers
from armconv.ir.graph import Layer, Network


def bindings_as_in_source(written: Network) -> Network:
    """A network of only the file's inputs and outputs, named and shaped as the source's, without the random inputs."""
    record = written.record
    view = Network()
    for layer in written.inputs:
        if layer.name not in record.draws:
            frame = record.frames.get(layer.name)
            info = layer.bound_info.with_shape(frame.picture_shape) if frame else layer.bound_info
            view.add_input(record.input_origins.get(layer.name, layer.name), info)
    for layer in written.outputs:
        tensor = view.add(layers.StandIn(0, (layer.bound_info,)), info=layer.bound_info).output
        view.add_output(record.output_origins.get(layer.name, layer.name), tensor)
    return view


def input_values_for(written: Network, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the file's inputs were fixed to, unless they are `given` again."""
    recorded = written.record.values
    missing = [name for name, value in recorded.items() if value is None and name not in given]
    # The user may have spelled a name in another way than the record does.
    if missing and len(missing) > len(given.keys() - recorded.keys()):
        flags = " ".join(f"--input-value {shlex.quote(f'{name}=FILE')}" for name in missing)
        raise UsageError(f"the file was converted with a value that was too large to record; pass {flags} again")
    return {name: value for name, value in recorded.items() if value is not None} | dict(given)


def check_recorded(written: Network, options: BindingOptions) -> None:
    """Raise MismatchError if the user states changes that the file was not converted with."""
    record = written.record
    renamed = {(old, new) for origins in (record.input_origins, record.output_origins) for new, old in origins.items()}
    new_names = {new for _, new in renamed}
    for old, new in options.rename.items():
        if old != new and new not in new_names:
            raise MismatchError(f"the file was not converted with --rename {old}={new}")
    for name, output in options.state.items():
        if name not in record.states or record.states[name].output != output:
            raise MismatchError(f"the file was not converted with --state {name}={output}")
    if options.embed_preprocessing and not _was_embedded(written, options):
        way_out = "The file records its preprocessing, so verify needs no flags for it."
        raise MismatchError("the file was not converted with this --embed-preprocessing", way_out=way_out)


def _was_embedded(written: Network, options: BindingOptions) -> bool:
    """Whether the file has frames, and agrees with what the user stated of them."""
    frames = written.record.frames
    sizes = {_frame_size(layer) for layer in written.inputs if layer.name in frames}
    has_order = options.frame_order != "bgr" or all(frame.frame_is_bgr for frame in frames.values())
    return bool(frames) and has_order and (options.frame_size is None or sizes == {options.frame_size})


def _frame_size(layer: Layer) -> tuple[int, int]:
    if layer.bound_info.rank != 4:
        raise MismatchError(f"the file records that {layer.name!r} takes a frame, but it is {layer.bound_info}")
    _, height, width, _ = layer.bound_info.shape
    return width, height


def bind_like(parsed: Network, written: Network) -> Network:
    """A copy of a parsed source, with the file's names and frames. The source may have some of them already."""
    network = parsed.copy()
    own = parsed.record
    wanted = written.record
    set_names(
        network,
        _new_names(network.inputs, own.input_origins, wanted.input_origins),
        _new_names(network.outputs, own.output_origins, wanted.output_origins),
    )
    inputs = {layer.name: layer for layer in network.inputs}
    for layer in written.inputs:
        frame = wanted.frames.get(layer.name)
        picture = inputs.get(layer.name)
        is_new = layer.name not in network.record.frames
        if frame and picture and is_new and picture.bound_info.shape == frame.picture_shape:
            take_frame(picture, frame, _frame_size(layer))
    return network


def _new_names(bindings: Sequence[Layer], own: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """The file's name for each binding. Both mappings lead to the names in the model that all began with."""
    in_file = {origin: name for name, origin in wanted.items()}
    origins = {layer.name: own.get(layer.name, layer.name) for layer in bindings}
    return {name: in_file.get(origin, origin) for name, origin in origins.items()}
