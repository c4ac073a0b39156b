"""Finds a decoder's tokens, mask, positions and caches, by the names that its exporters give them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from armconv.base.errors import UsageError
from armconv.base.frozen import frozen
from armconv.base.wording import quoted
from armconv.parsers.source import Dimension, Node, SourceModel

TOKEN_INPUTS = ("decoder_input_ids", "input_ids", "inputs_embeds")
# The inputs and the output that --cache-length adds.
POSITION_INPUT = "position"
COUNT_INPUT = "token_count"
POSITION_OUTPUT = "next_position"
_POSITIONS = ("position_ids", "decoder_position_ids", "cache_position")
# Optimum's merged decoders choose by this whether they have a cache.
_HAS_CACHE = "use_cache_branch"
# From the start of a cache's name as an input to that as an output: in Transformers, then in Optimum and others.
_PREFIXES = (("input.", "output."), ("past_key_values", "present"), ("past", "present"))
_OF_CROSS_ATTENTION = re.compile("encoder|cross")
# It writes into a cache of any length, at the place that the mask gives.
_IN_PLACE = "GroupQueryAttention"


@frozen
class Cache:
    """An input that comes back longer, by a step's tokens."""

    output: str
    axis: int
    is_written_in_place: bool
    # The size of its last axis, if only the attention that reads it tells that.
    features: int | None


@frozen
class Decoder:
    """The parts that a decoder's inputs and outputs play."""

    tokens: str
    # How many tokens a step has.
    step: int
    caches: Mapping[str, Cache]
    # The inputs that follow from the position alone.
    mask: str | None
    positions: Sequence[str]
    switch: str | None
    # The outputs that only hand back the cache of cross-attention.
    echoes: Collection[str]


def find_decoder(model: SourceModel, step_tokens: int | None) -> Decoder:
    """Raise UsageError unless the model takes tokens and a cache that grows."""
    tokens = _first_of(TOKEN_INPUTS, model)
    pairs = {name: output for name in model.inputs if (output := _output_for(name, model.outputs))}
    growing = {name: output for name, output in pairs.items() if not _OF_CROSS_ATTENTION.search(name)}
    if tokens is None or not growing:
        raise UsageError(
            "--cache-length needs a decoder that takes input_ids and a cache, such as past_key_values.0.key, and gives "
            f"that back, as present.0.key. The inputs are {quoted(model.inputs)}"
        )
    writers = {name: node for node in model.nodes if node.operator.endswith(_IN_PLACE) for name in node.inputs}
    caches = {
        name: Cache(output, _growing_axis(model, name), name in writers, _head_size(model, writers.get(name)))
        for name, output in growing.items()
    }
    return Decoder(
        tokens=tokens,
        step=_step(model, tokens, step_tokens),
        caches=caches,
        mask=_first_of(["decoder_attention_mask" if tokens == "decoder_input_ids" else "attention_mask"], model),
        positions=[name for name in _POSITIONS if name in model.inputs],
        switch=_first_of([_HAS_CACHE], model),
        echoes={output for name, output in pairs.items() if name not in growing},
    )


def declared_shape(model: SourceModel, name: str) -> list[Dimension]:
    """The shape that the model declares for an input. Raises UsageError if it has none."""
    declared = model.declared(name)
    if declared is None or not declared.shape:
        raise UsageError(f"--cache-length needs the shape of {name!r}, which the model does not declare")
    return list(declared.shape)


def _first_of(names: Sequence[str], model: SourceModel) -> str | None:
    return next((name for name in names if name in model.inputs), None)


def _output_for(name: str, outputs: Collection[str]) -> str | None:
    candidates = (new + name.removeprefix(old) for old, new in _PREFIXES if name.startswith(old))
    return next((each for each in candidates if each in outputs), None)


def _step(model: SourceModel, tokens: str, step_tokens: int | None) -> int:
    shape = declared_shape(model, tokens)
    own = shape[1] if len(shape) > 1 else 1
    if not isinstance(own, int):
        return step_tokens or 1
    if step_tokens not in (None, own):
        raise UsageError(f"the model was exported for steps of {own}, so it cannot take --step-tokens {step_tokens}")
    return own


def _head_size(model: SourceModel, attention: Node | None) -> int | None:
    """The features of one head of a GroupQueryAttention, if the model declares the shape of its result."""
    if attention is None:
        return None
    declared = model.declared(attention.outputs[0])
    width = declared.shape[-1] if declared and declared.shape else None
    heads = next((each.i for each in attention.record.attribute if each.name == "num_heads"), 0)
    return width // heads if isinstance(width, int) and heads > 0 else None


def _growing_axis(model: SourceModel, name: str) -> int:
    """The axis before the features, or else the last, as some models keep their keys transposed."""
    shape = declared_shape(model, name)
    open_axes = [
        axis
        for axis in range(max(len(shape) - 2, 1), len(shape))
        if shape[axis] in (0, None) or isinstance(shape[axis], str)
    ]
    if not open_axes:
        raise UsageError(f"the cache {name!r} has the fixed shape {shape}; pair it with its output by --state instead")
    return open_axes[0]
