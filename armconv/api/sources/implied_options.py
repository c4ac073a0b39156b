"""Works out from a converted file how its source was cut and shaped, so that verify need not be told again."""

from __future__ import annotations

import dataclasses

from armconv.api.sources.opening import ModelLike, Source, SourceOptions, open_source
from armconv.base.errors import MismatchError, UsageError
from armconv.ir.graph import Network
from armconv.parsers.padded_outputs import COUNT_OUTPUT
from armconv.parsers.source import SourceModel


def parse_like(written: Network, model: ModelLike, options: SourceOptions) -> tuple[Source, Network]:
    """Open and parse a model, cut and shaped as `written` is wherever the options do not say how."""
    source = open_source(model, **options)
    if source.model is None:
        return source, source.build()
    has_shapes = bool(options.get("input_shapes") or options.get("dims"))
    shapes = source.options.input_shapes if has_shapes else _input_shapes(written, source.model)
    cuts = SourceOptions()
    if not options.get("input_names") and (starts := _input_cuts(written, source.model)):
        cuts["input_names"] = starts
    has_count = _ends_with_count(written, source.model) or source.options.max_detections is not None
    if not options.get("output_names") and (ends := _output_cuts(written, source.model, has_count)):
        cuts["output_names"] = ends
    if cuts:
        # A reader may depend on the cuts, so the model is opened again.
        source = open_source(model, **(options | cuts | {"input_shapes": shapes}))
    else:
        source = dataclasses.replace(source, options=dataclasses.replace(source.options, input_shapes=shapes))
    try:
        if has_count and source.options.max_detections is None:
            source = _with_max_detections(source, _row_count(written, _with_max_detections(source, 1).build()))
        return source, source.build()
    except UsageError as error:
        if has_shapes or options.get("input_names") or options.get("output_names"):
            raise
        way_out = "If it was converted with --signature or --expose-state, pass the same here."
        raise MismatchError(f"the file does not fit the source: {error}", way_out=way_out) from error


def _ends_with_count(written: Network, model: SourceModel) -> bool:
    """Whether the file's last output is the one that --max-detections adds, and not a tensor of the model."""
    is_own = any(model.resolve_output(COUNT_OUTPUT) in node.outputs for node in model.nodes)
    return [layer.name for layer in written.outputs[-1:]] == [COUNT_OUTPUT] and not is_own


def _with_max_detections(source: Source, rows: int) -> Source:
    return dataclasses.replace(source, options=dataclasses.replace(source.options, max_detections=rows))


def _row_count(written: Network, with_one_row: Network) -> int:
    """The file's --max-detections: the size that differs from that of the source parsed with one row."""
    shapes = {layer.name: layer.bound_info.shape for layer in with_one_row.outputs}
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
    own_outputs = {model.binding_name(name, False) for name in model.outputs}
    return [] if set(names) == own_outputs else names
