"""Exports the models of Transformers to ONNX, with its own exporter."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from armconv.base.errors import UsageError, require
from armconv.base.options.groups import SourceOptions
from armconv.base.wording import quoted
from armconv.frontend.exporting.calling import framework_call
from armconv.frontend.exporting.origin import Origin, Original
from armconv.frontend.exporting.processors import HubProcessors
from armconv.frontend.exporting.pytorch import array_of, tensor_like
from armconv.frontend.interface.caches import too_long
from armconv.ir.graph import Array
from armconv.parsers.cutting import check_name

DEFAULT_TOKENS = 128
_DEFAULT_SECONDS = 5
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_DIMENSIONS = ("batch", "sequence")
# The exporter takes a length of 0 or 1 for a fixed one.
_EXAMPLE_CACHE_LENGTH = 3
_CACHE_AXIS = 2
_CROSS_ATTENTION = "cross_attention_cache"
_NAME_A_FILE = "If it holds an ONNX or TFLite file, name that file, as in hf://OWNER/NAME/onnx/model.onnx."


class _Part(NamedTuple):
    """One way to call a model."""

    inputs: dict[str, Any]
    # The name in the file of each tensor that the model returns, or None to leave it out.
    name_output: Callable[[str], str | None]
    # The tensors among the inputs that grow along `_CACHE_AXIS`.
    growing: tuple[Any, ...] = ()


def export_pretrained(processors: HubProcessors, name: str, stem: str, options: SourceOptions) -> Origin:
    """Export the model of a repository or a folder in float32: all of it, its encoder, or a step of its decoder."""
    with framework_call(f"Transformers cannot load {name}", _NAME_A_FILE):
        import transformers
        from transformers.exporters.utils import get_leaf_tensors

        model = _load(processors)
        folder = Path(str(processors.path_of("config.json"))).parent
    scratch = TemporaryDirectory(prefix="armconv-")
    file = Path(scratch.name, "model.onnx")
    with framework_call(f"Transformers cannot export {name}"), torch.no_grad():
        part = _chosen_part(model, _example_inputs(model, processors, options), name, options)
        outputs = _export(model, part, options, file)

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        inputs = copy.deepcopy(part.inputs)
        tensors = get_leaf_tensors(inputs)
        for input_name, values in feeds.items():
            tensor = tensors[input_name.removeprefix("input.")]
            tensor.set_(tensor_like(tensor, values))
        with torch.no_grad():
            results = get_leaf_tensors(model(**inputs))
        return {output: array_of(results[own]) for output, own in outputs.items()}

    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    original = Original(f"Transformers {transformers.__version__}", run)
    stem += f".{options.signature}" if options.signature else ""
    return Origin(file, name, stem, [folder / "config.json", *weights], original, processors, scratch=[scratch])


def _load(processors: HubProcessors) -> Any:
    """The model with the head that it was saved with. Eager attention is plain operators, and downloads no kernel."""
    import transformers

    config = processors.load(transformers.AutoConfig)
    classes = [getattr(transformers, name, None) for name in config.architectures or ()]
    known = [each for each in classes if isinstance(each, type) and issubclass(each, transformers.PreTrainedModel)]
    loader = known[0] if known else transformers.AutoModel
    model, loading = processors.load(
        loader, dtype=torch.float32, attn_implementation="eager", weights_only=True, output_loading_info=True
    )
    missing = sorted(loading["missing_keys"])
    require(not missing, f"{processors.repository} lacks the weights {quoted(missing)}, which would be random")
    return model.eval()


def _example_inputs(model: Any, processors: HubProcessors, options: SourceOptions) -> dict[str, Any]:
    """Inputs of the shapes that the user states, or else that the model's own preprocessing gives."""
    for dimension in options.dims:
        check_name(dimension, _DIMENSIONS, "dynamic dimension")
    parameters = inspect.signature(model.forward).parameters
    main = model.main_input_name
    shapes: dict[str, tuple[int, ...]] = {}
    if "pixel_values" in parameters:
        shapes["pixel_values"] = _picture_shape(model, processors)
    if main in ("input_features", "input_values"):
        shapes[main] = _sound_shape(main, processors)
    if "input_ids" in parameters:
        config = model.config.get_text_config()
        room = getattr(config, "max_position_embeddings", None) or DEFAULT_TOKENS
        known = processors.tokenizer.model_input_names if processors.tokenizer else _TEXT_INPUTS[:2]
        stated = next((shape for key, shape in options.input_shapes.items() if key in _TEXT_INPUTS), None)
        shape = stated or (1, options.dims.get("sequence", min(DEFAULT_TOKENS, room)))
        shapes |= {key: shape for key in _TEXT_INPUTS if key in known and key in parameters}
    require(main in shapes, f"armconv does not know what {type(model).__name__} takes as {main!r}")
    inputs = {}
    for key, shape in shapes.items():
        given = options.input_shapes.get(key) or (options.input_shapes.get("") if len(shapes) == 1 else None)
        sizes = given or (options.dims.get("batch", shape[0]), *shape[1:])
        inputs[key] = torch.ones(sizes, dtype=torch.int64) if key in _TEXT_INPUTS else torch.zeros(sizes)
    if "token_type_ids" in inputs:
        inputs["token_type_ids"].zero_()
    return inputs


def _picture_shape(model: Any, processors: HubProcessors) -> tuple[int, ...]:
    if processors.picture_processor is not None:
        return processors.pictures_of(0).shape
    config = getattr(model.config, "vision_config", model.config)
    height, width = np.broadcast_to(getattr(config, "image_size", 224), 2).tolist()
    return (1, getattr(config, "num_channels", 3), height, width)


def _sound_shape(name: str, processors: HubProcessors) -> tuple[int, ...]:
    from transformers import AutoFeatureExtractor

    extractor = processors.load(AutoFeatureExtractor)
    silence = np.zeros(_DEFAULT_SECONDS * extractor.sampling_rate, np.float32)
    return tuple(extractor(silence, sampling_rate=extractor.sampling_rate, return_tensors="np")[name].shape)


def _chosen_part(model: Any, inputs: dict[str, Any], name: str, options: SourceOptions) -> _Part:
    if not (model.config.is_encoder_decoder and model.can_generate()):
        options.refuse(["signature"], f"on {name}, which has no encoder and decoder")
        if options.cache_length is None:
            uses_cache = "use_cache" in inspect.signature(model.forward).parameters
            return _Part(inputs | ({"use_cache": False} if uses_cache else {}), lambda own: own)
        if not model.can_generate():
            options.refuse(["cache_length"], f"on {name}, which is no decoder")
        return _decoder_step(model, {}, "input_ids", options)
    if options.signature is not None:
        check_name(options.signature, ("encoder", "decoder"), "signature")
    if (options.signature == "encoder") == (options.cache_length is not None):
        raise UsageError(
            f"{name} has an encoder and a decoder, which are a file each. "
            "Convert one with --signature encoder, and the other with --cache-length N"
        )
    if options.signature == "encoder":
        first_token = {"decoder_input_ids": torch.zeros((1, 1), dtype=torch.int64), "use_cache": True}
        # Named as the decoder's inputs, which they are for.
        return _Part(inputs | first_token, lambda own: f"input.{own}" if _CROSS_ATTENTION in own else None)
    masks = {key: value for key, value in inputs.items() if key == "attention_mask"}
    return _decoder_step(
        model, {"encoder_outputs": model.get_encoder()(**inputs), **masks}, "decoder_input_ids", options
    )


def _decoder_step(model: Any, context: dict[str, Any], token_input: str, options: SourceOptions) -> _Part:
    """A step after some tokens, with the cache that the model itself has made of those."""
    from transformers import Cache
    from transformers.exporters.utils import get_leaf_tensors

    def tokens(count: int) -> dict[str, Any]:
        return {token_input: torch.ones((1, count), dtype=torch.int64), "use_cache": True}

    assert options.cache_length is not None
    config = model.config.get_text_config(decoder=True)
    positions = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    if positions and options.cache_length + options.step_tokens - 1 > positions:
        raise too_long(positions - options.step_tokens + 1)
    results = model(**context, **tokens(_EXAMPLE_CACHE_LENGTH))
    caches = {key: value for key, value in results.items() if isinstance(value, Cache)}
    require(caches, f"{type(model).__name__} returns no cache of keys and values")
    growing = [tensor for own, tensor in get_leaf_tensors(caches).items() if _CROSS_ATTENTION not in own]
    are_keys = all(tensor.ndim == 4 and tensor.shape[_CACHE_AXIS] == _EXAMPLE_CACHE_LENGTH for tensor in growing)
    require(are_keys, f"the cache of {type(model).__name__} holds more than keys and values")

    def name_output(own: str) -> str | None:
        if own.partition(".")[0] in caches:
            return None if _CROSS_ATTENTION in own else f"output.{own}"
        return None if own.startswith("encoder_") else own

    return _Part(tokens(options.step_tokens) | context | caches, name_output, tuple(growing))


def _export(model: Any, part: _Part, options: SourceOptions, file: Path) -> dict[str, str]:
    """Write the part as ONNX. Returns the model's own name for each of its outputs."""
    from transformers.exporters import OnnxConfig, OnnxExporter

    config = OnnxConfig(dynamic_shapes=_dynamic_shapes(model, part) if part.growing else None)
    program = OnnxExporter().export(model, copy.deepcopy(part.inputs), config).program
    graph = program.graph
    outputs = {}
    for value in list(graph.outputs):
        own = value.name.removeprefix("output.")
        if name := part.name_output(own):
            value.name = name
            outputs[name] = own
        else:
            graph.outputs.remove(value)
    # The sizes that the user named keep those names, so that the parser takes the same options.
    for value in graph.inputs:
        for axis, dimension in enumerate(_DIMENSIONS):
            if dimension in options.dims and (axis == 0 or value.name in _TEXT_INPUTS):
                value.shape = value.shape.copy()
                value.shape[axis] = dimension
    OnnxExporter.save_program(program, file)
    return outputs


def _dynamic_shapes(model: Any, part: _Part) -> Any:
    """For each tensor among the inputs, its axes whose size is open."""
    from torch.export.dynamic_shapes import _tree_map_with_path
    from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model

    register_cache_pytrees_for_model(model)
    growing = set(map(id, part.growing))
    inputs = {key: value for key, value in part.inputs.items() if key != "use_cache"}
    return _tree_map_with_path(
        lambda path, leaf: {_CACHE_AXIS: torch.export.Dim.AUTO} if id(leaf) in growing else None, inputs
    )
