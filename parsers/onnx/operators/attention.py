"""ONNX's Attention, and ONNX Runtime's operators for attention in which each head has its own keys."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType, Shape
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, arithmetic, attention, indexing, logic, matrices, shaping
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.integer_products import DYNAMIC_NOTE
from armconv.parsers.onnx.operators.qlinear import required
from armconv.parsers.onnx.operators.quantized import dequantized


@operator("Attention", since=23)
def standard_attention(
    op: OnnxOp,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Tensor]:
    """Scaled dot-product attention. A query that may see no key gives zeros. The softmax is always float32."""
    require(0 <= qk_matmul_output_mode <= 3, f"the qk_matmul_output_mode {qk_matmul_output_mode} is not supported")
    require((past_key is None) == (past_value is None), "it has only one of past_key and past_value")
    is_flat = query.rank == 3
    if is_flat:
        query = attention.split_heads(query, q_num_heads)
        key, value = (attention.split_heads(x, kv_num_heads) for x in (key, value))
    key, value = attention.appended(past_key, key), attention.appended(past_value, value)
    queries, keys = query.shape[2], key.shape[2]
    if mask:
        mask = attention.mask_where(mask) if mask.dtype is DataType.Boolean else arithmetic.to_float(mask).with_rank(4)
        mask = shaping.pad(mask, [(0, 0), (0, 0), (0, 0), (0, max(keys - mask.shape[3], 0))], -math.inf)
    starts = op.builder.constant(past_key.shape[2] if past_key else 0)
    padding = None
    if key_counts:
        starts = starts if past_key else key_counts - queries
        padding = attention.mask_where(attention.keys_below(key_counts, keys))
    before, after = (size if size >= 0 else None for size in (left_window_size, right_window_size))
    window = attention.window_mask(starts, queries, keys, before, 0 if is_causal else after)
    output, *steps = attention.attend(
        query, key, value, [mask, window, padding], scale=scale, softcap=softcap, zero_closed_rows=True
    )
    return [attention.join_heads(output) if is_flat else output, key, value, steps[qk_matmul_output_mode]]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    op: OnnxOp,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Self- or cross-attention on projected tokens. With `past_length`, the cache has a fixed size."""
    query, key, value = _heads(query, key, value, bias, num_heads)
    require((past_key is None) == (past_value is None), "it has only one of past_key and past_value")
    queries = query.shape[2]
    starts = op.builder.constant(past_key.shape[2] if past_key else 0)
    unwritten = None
    if past_key and past_value and past_length:
        starts = past_length
        keys = past_key.shape[2]
        unwritten = attention.mask_where(attention.keys_below(starts + key.shape[2], keys))
        presents = [attention.overwritten(past_key, key, starts), attention.overwritten(past_value, value, starts)]
        key, value = attention.written(key, past_key, starts, keys), attention.written(value, past_value, starts, keys)
    else:
        key, value = attention.appended(past_key, key), attention.appended(past_value, value)
        presents = [key, value]
    keys = key.shape[2]
    if unwritten and attention_bias:
        attention_bias = shaping.pad(attention_bias, [(0, 0), (0, 0), (0, 0), (0, keys - attention_bias.shape[-1])])
    padding = mask and attention.mask_where(_attended(mask, query.shape[0], queries, keys), mask_filter_value)
    # A single query sees every key, even where the keys are another sequence's.
    causal = attention.window_mask(starts, queries, keys, None, 0) if unidirectional and queries > 1 else None
    if beams and past_length:
        key, value = _of_beams(key, beams, starts), _of_beams(value, beams, starts)
    masks = [padding, causal, unwritten, attention_bias]
    result = attention.attend(query, key, value, masks, scale=scale or None)
    return [attention.join_heads(result.output), *presents, result.scores]


@operator("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def decoder_attention(
    op: OnnxOp,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
) -> list[Tensor]:
    """MultiHeadAttention for one token, as in ONNX Runtime's Whisper decoder."""
    if key is None:
        query, key, value = shaping.split(query, 2, 3)
    if mask and past_key and past_length:
        # It covers only the tokens so far.
        mask = shaping.pad(mask, [(0, 0), (0, past_key.shape[2] - mask.shape[-1])])
    inputs = query, key, value, bias, mask, attention_bias, past_key, past_value, past_length, beams
    return multi_head_attention(op, *inputs, num_heads=num_heads, mask_filter_value=mask_filter_value, scale=scale)


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int) -> list[Tensor]:
    """The query, the key and the value by heads, however they are packed. Those that come by heads have their bias."""
    if query.rank == 5:
        parts = shaping.unstack(query, 3)
    elif required(key).rank == 5:
        parts = [query, *shaping.unstack(required(key), 3)]
    else:
        parts = [query, required(key), required(value)]
    require(len(parts) == 3, "its packed input does not hold a query, a key and a value")
    is_packed = query.rank == 5 or required(key).rank == 5
    parts = [x.reshape([*x.shape[:2], -1]) if is_packed else x for x in parts]
    if bias:
        width = parts[0].shape[-1]
        biases = shaping.split(bias, 0, [width, width, -1])
        parts = [x + each if x.rank == 3 else x for x, each in zip(parts, biases, strict=True)]
    return [x if x.rank == 4 else attention.split_heads(x, heads) for x in parts]


def _attended(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Which keys count: from each sequence's end and perhaps its start, or from a mask of keys or of pairs."""
    if mask.rank == 1:
        require(mask.size in (batch, 2 * batch, 3 * batch + 2), f"{mask.size} positions do not fit a batch of {batch}")
        counts = attention.keys_below(shaping.along(mask, 0, slice(batch)), keys)
        if mask.size == 2 * batch:
            skipped = attention.keys_below(shaping.along(mask, 0, slice(batch, None)), keys)
            counts = logic.logical_and(counts, logic.logical_not(skipped))
        return counts
    if mask.rank == 4:
        # Megatron's mask is a square for the longest sequence.
        mask = shaping.index(mask, slice(None), 0, slice(keys - queries, keys), slice(keys))
    fits = mask.shape in ((batch, keys), (batch, queries, keys), (batch, 1), (1, 1))
    require(fits, f"a mask of {list(mask.shape)} does not fit {queries} queries and {keys} keys")
    return logic.compare(mask.reshape([mask.shape[0], 1, -1, mask.shape[-1]]), ComparisonOperation.Greater, 0)


def _of_beams(cache: Tensor, beams: Tensor, starts: Tensor) -> Tensor:
    """The cache with each old token taken from the beam that `beams` [batch, width, tokens] names."""
    batch, width, length = beams.shape
    own = np.arange(width).reshape(-1, 1)
    is_old = attention.keys_below(starts, length).reshape([1, 1, length])
    chosen = arithmetic.clip(logic.select(is_old, beams, beams.constant_like(own)), 0, width - 1)
    rows = (chosen + np.arange(batch).reshape(-1, 1, 1) * width) * length + np.arange(length)
    tokens = attention.join_heads(cache).reshape([batch * width * length, -1])
    return attention.split_heads(indexing.gather(tokens, rows.reshape([-1, length])), cache.shape[1])


@operator("Attention", domain=MICROSOFT)
def projected_attention(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Shape = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Self-attention, with one matrix for the queries, the keys and the values, and one tensor for the cache."""
    require(not do_rotary, "do_rotary is defined only by ONNX Runtime's CUDA kernel; export the model for the CPU")
    require(x.rank == 3, f"its input must be [batch, sequence, features], not {list(x.shape)}")
    projected = matrices.fully_connected(x, weights.transpose([1, 0]), bias)
    query, key, value = shaping.split(projected, 2, qkv_hidden_sizes or 3)
    past_key, past_value = shaping.unstack(past, 0) if past else (None, None)
    output, key, value, _ = multi_head_attention(
        op,
        query,
        key,
        value,
        mask=mask,
        attention_bias=attention_bias,
        past_key=past_key,
        past_value=past_value,
        past_length=required(past_length) if past_present_share_buffer else None,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [output, shaping.stack([key, value], 0)] if op.has_output(1) else [output]


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weights_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Attention whose input and weights are quantized."""
    if x.dtype.is_float:
        op.builder.note(DYNAMIC_NOTE)
    return projected_attention(
        op,
        dequantized(x, x_scale, x_zero),
        dequantized(weights, weights_scale, weights_zero),
        bias,
        mask,
        past,
        num_heads=num_heads,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        past_present_share_buffer=past_present_share_buffer,
        scale=scale,
        unidirectional=unidirectional,
    )
