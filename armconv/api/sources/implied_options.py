"""Opens a source as it was opened for a converted file, so that verify need not be told again.

The file's record says how. For a file without one, or for another source, its inputs and outputs show most of it.
"""

from __future__ import annotations

import contextlib
import dataclasses

from armconv.api.sources.opening import ModelLike, Source, open_source
from armconv.api.sources.parsing import parse
from armconv.base.errors import ArmconvError, MismatchError, UsageError
from armconv.base.options.groups import GraphOptions, ShapeOptions, SourceOptions
from armconv.frontend.exporting.locating import plain_file
from armconv.frontend.interface import matching
from armconv.ir.graph import Network
from armconv.ir.graph.record import Provenance
from armconv.parsers.formats import detect_format
from armconv.parsers.padded_lengths import NEEDED_OUTPUT, is_added_output
from armconv.parsers.padded_outputs import COUNT_OUTPUT
from armconv.parsers.source import SourceModel


def open_like(written: Network, model: ModelLike, options: SourceOptions) -> Source:
    """Open a model with the fixed inputs, cuts and shapes of `written`, wherever the options do not say otherwise."""
    if isinstance(model, Network):
        return open_source(model, options)
    made = written.record.provenance
    recorded = made.source if made else None
    if path := plain_file(model):
        if recorded and recorded.name == path.name:
            options = SourceOptions.of(SourceOptions(format=recorded.format), options)
        source_format = detect_format(path, options.format)
        if source_format == "armnn":
            return open_source(model, options)
        if recorded and recorded.format != source_format:
            made = None
    options = SourceOptions.of(options, input_values=matching.input_values_for(written, options.input_values))
    if made is None:
        return _open_by_bindings(written, model, options)
    # Another model may lack the tensors that the record names.
    with contextlib.suppress(ArmconvError):
        source = open_source(model, _with_recorded(options, made))
        if recorded and source.identity and source.identity.sha256 == recorded.sha256:
            return source
    hidden = {name: value for name, value in made.given(GraphOptions).items() if name not in ShapeOptions.declared()}
    return _open_by_bindings(written, model, SourceOptions.of(GraphOptions(**hidden), options))


def parse_like(source: Source, options: SourceOptions) -> Network:
    """Parse what `open_like` gave. If options that the user did not give do not suit it, the two are a mismatch."""
    try:
        return parse(source)
    except UsageError as error:
        if source.model is None or options.changed(ShapeOptions.declared()):
            raise
        way_out = "If it was converted with --signature or --expose-state, pass the same here."
        raise MismatchError(f"the file does not fit the source: {error}", way_out=way_out) from error


def _with_recorded(options: SourceOptions, made: Provenance) -> SourceOptions:
    """The options over the recorded ones. Shapes and named dimensions say the same, so either replaces both."""
    if options.input_shapes or options.dims:
        made = dataclasses.replace(made, input_shapes=None, dims=None)
    return SourceOptions.of(made, options)


def _open_by_bindings(written: Network, model: ModelLike, options: SourceOptions) -> Source:
    """Open a source model with the cuts, the shapes and the --max-detections that the file's bindings show."""
    bindings = matching.bindings_as_in_source(written)
    source = open_source(model, options)
    if source.model is None:
        return source
    has_shapes = options.input_shapes or options.dims
    shapes = options.input_shapes if has_shapes else _input_shapes(bindings, source.model)
    has_count = _ends_with_count(bindings, source.model) or options.max_detections is not None
    starts = options.input_names or tuple(_input_cuts(bindings, source.model))
    ends = options.output_names or tuple(_output_cuts(bindings, source.model, has_count))
    if (starts, ends) == (options.input_names, options.output_names):
        source = dataclasses.replace(source, options=dataclasses.replace(source.options, input_shapes=shapes))
    else:
        # A reader may depend on the cuts, so the model is opened again.
        source = open_source(
            model, SourceOptions.of(options, input_names=starts, output_names=ends, input_shapes=shapes)
        )
    if has_count and options.max_detections is None:
        with_one = parse_like(_with_max_detections(source, 1), options)
        source = _with_max_detections(source, _max_detections(bindings, with_one))
    return source


def _ends_with_count(written: Network, model: SourceModel) -> bool:
    """Whether the file's last output is the one that --max-detections adds, and not a tensor of the model."""
    is_own = any(model.resolve_output(COUNT_OUTPUT) in node.outputs for node in model.nodes)
    names = [layer.name for layer in written.outputs if layer.name != NEEDED_OUTPUT]
    return names[-1:] == [COUNT_OUTPUT] and not is_own


def _with_max_detections(source: Source, count: int) -> Source:
    return dataclasses.replace(source, options=dataclasses.replace(source.options, max_detections=count))


def _max_detections(written: Network, with_one: Network) -> int:
    """The file's --max-detections: the size that differs from that of the source parsed for one detection."""
    shapes = {layer.name: layer.bound_info.shape for layer in with_one.outputs}
    for layer in written.outputs:
        for size, parsed_size in zip(layer.bound_info.shape, shapes.get(layer.name, ()), strict=False):
            if size != parsed_size:
                return size
    return 1


def _own_inputs(model: SourceModel) -> dict[str, str]:
    """The model's inputs, by the names that a file binds them under."""
    return {model.binding_name(name, True): name for name in model.inputs}


def _input_shapes(written: Network, model: SourceModel) -> dict[str, tuple[int, ...]]:
    own_inputs = _own_inputs(model)
    shapes = {own_inputs.get(layer.name, layer.name): layer.bound_info.shape for layer in written.inputs}
    for name in model.inputs:
        declared = model.declared(name)
        rank = None if declared is None or declared.shape is None else len(declared.shape)
        # A file adds an axis to a scalar, and to some vectors.
        if rank in (0, 1) and len(shapes.get(name, ())) == rank + 1 and shapes[name][0] == 1:
            shapes[name] = shapes[name][1:]
    return shapes


def _input_cuts(written: Network, model: SourceModel) -> list[str]:
    own_inputs = _own_inputs(model)
    return [layer.name for layer in written.inputs if layer.name not in own_inputs]


def _output_cuts(written: Network, model: SourceModel, has_count: bool) -> list[str]:
    """The file's outputs, unless they are just the model's own."""
    names = [layer.name for layer in written.outputs if not (has_count and layer.name == COUNT_OUTPUT)]
    if written.record.provenance and written.record.provenance.max_length:
        names = [name for name in names if not is_added_output(name, names)]
    own_outputs = {model.binding_name(name, False) for name in model.outputs}
    return [] if set(names) == own_outputs else names
