"""The attention and the rotary positions of onnxruntime-genai's decoders."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, arithmetic, attention, logic, reduction, shaping
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.qlinear import required
from armconv.parsers.onnx.operators.quantized import stored_values


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    op: OnnxOp,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Rotary positions. A single position is that of the first token. ONNX Runtime ignores `scale`."""
    if rotary_embedding_dim:
        cosines, sines = (shaping.along(table, 1, slice(rotary_embedding_dim // 2)) for table in (cosines, sines))
    heads = x if x.rank == 4 else attention.split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[-1]))
    if positions.rank < 2:
        positions = positions.reshape([1, 1]) + np.arange(heads.shape[2])
    turned = attention.rotate(heads, positions, cosines, sines, bool(interleaved))
    return turned if x.rank == 4 else attention.join_heads(turned)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    op: OnnxOp,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_positions: Tensor | None = None,
    total_length: Tensor | None = None,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    query_counts: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """Attention in which heads share keys. Each sequence's new tokens go into the cache where its past ends."""
    require(kv_cache_bit_width in (0, 8), f"a cache of {kv_cache_bit_width} bits is not supported")
    require((past_key is None) == (past_value is None), "it has only one of past_key and past_value")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    if query_gain or key_gain:
        query = reduction.layer_norm(query, [3], q_norm_epsilon or qk_norm_epsilon, required(query_gain), None, False)
        key = reduction.layer_norm(key, [3], k_norm_epsilon or qk_norm_epsilon, required(key_gain), None, False)
    queries = query.shape[2]
    room = _cache_length(op, past_key, required(total_length), queries, bool(sliding_window_cache))
    with op.builder.integers_of(None):
        ends = arithmetic.cast(required(last_positions), DataType.Signed32).reshape([-1, 1]) + 1
        # A first prompt may be padded on the right, and so end before its last query.
        starts = arithmetic.relu(ends - (query_counts.reshape([-1, 1]) if query_counts else queries))
        if do_rotary:
            places = _positions(positions, starts, queries, None if query_counts else total_length)
            # The position of padding may lie beyond the table.
            places = arithmetic.clip(places, 0, required(cosines).shape[0] - 1)
            query = attention.rotate(query, places, required(cosines), required(sines), bool(rotary_interleaved))
            if key.size:
                key = attention.rotate(key, places, required(cosines), required(sines), bool(rotary_interleaved))
        keys = room
        kept = None
        if sliding_window_cache:
            # The step works on the rows that the cache still has, with room for all its own.
            keys = room + queries
            first = _evicted(starts, room, local_window_size)
            kept = _evicted(ends, room, local_window_size) - first + np.arange(room)
            bias = bias and attention.take_tokens(bias, first + np.arange(keys), axis=3)
            starts, ends = starts - first, ends - first
    # A layer that shares another's cache has no keys of its own.
    written_at = starts if key.size else ends
    key, present_key = _cached(key, past_key, key_scale, k_quant_type, written_at, keys)
    value, present_value = _cached(value, past_value, value_scale, v_quant_type, written_at, keys)
    if causal:
        before = local_window_size - 1 if local_window_size > 0 else None
        mask = attention.window_mask(starts, queries, keys, before, 0)
    else:
        mask = attention.mask_where(attention.keys_below(ends, keys))
    bias = bias and shaping.pad(bias, [(0, 0), (0, 0), (0, 0), (0, keys - bias.shape[3])])
    sinks = sinks or (op.builder.constant(0.0) if smooth_softmax else None)
    result = attention.attend(query, key, value, [bias, mask], scale=scale or None, softcap=softcap, sinks=sinks)
    presents = [attention.take_tokens(x, kept) if kept else x for x in (present_key, present_value)]
    outputs = [attention.join_heads(result.output), *presents]
    if op.has_output(3):
        require(qk_output in (1, 2) and not kept, "its scores need a qk_output of 1 or 2, and a cache of all tokens")
        visible = logic.compare(mask, ComparisonOperation.Equal, 0) if mask else op.builder.constant(True)
        scores = result.capped + bias if bias else result.capped
        shown = logic.select(visible, scores, op.builder.constant(0.0)) if qk_output == 1 else result.weights
        outputs.append(shaping.along(shown, 3, slice(int(required(total_length).item()))))
    return outputs


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int) -> list[Tensor]:
    """The query, the key and the value by heads. Without a key, the query holds all three."""
    if key is None:
        return shaping.split(attention.split_heads(query, heads + 2 * shared), 1, [heads, shared, shared])
    return [attention.split_heads(query, heads), *(attention.split_heads(x, shared) for x in (key, required(value)))]


def _cache_length(op: OnnxOp, past: Tensor | None, total: Tensor, queries: int, is_window: bool) -> int:
    """The length of the cache after the step. It grows only where the total length is a constant."""
    length = past.shape[2] if past else 0
    if is_window:
        return length
    if total.has_value:
        return max(length, int(total.item()))
    if length:
        op.builder.note(
            f"GroupQueryAttention's total length is computed, so it must stay within its cache of {length}."
        )
    return length or queries


def _positions(given: Tensor | None, starts: Tensor, count: int, total: Tensor | None) -> Tensor:
    """The position of each new token. In a first prompt, which is as long as the total, only the first given counts."""
    if given is None:
        return starts + np.arange(count)
    from_first = shaping.index(given.reshape([1, -1]), ..., slice(1)) + np.arange(count)
    if given.size == 1:
        return from_first
    listed = given.reshape([-1, count])
    return logic.select(logic.compare(total, ComparisonOperation.Equal, count), from_first, listed) if total else listed


def _evicted(totals: Tensor, room: int, window: int) -> Tensor:
    """How many tokens a cache of this size has dropped. It drops as many at a time as leave the window whole."""
    require(0 < window <= room, f"its window of {window} does not fit its cache of {room}")
    step = room - window + 1
    return (arithmetic.relu(totals - room) + (step - 1)) / step * step


def _cached(
    new: Tensor, past: Tensor | None, scale: Tensor | None, quantization: str, starts: Tensor, length: int
) -> tuple[Tensor, Tensor]:
    """The cache with the new tokens in it, as real values and as it is stored."""
    if quantization == "NONE":
        cache = attention.written(new, past, starts, length)
        return cache, cache
    require(past is None or past.dtype is DataType.QAsymmS8, "its quantized cache is not int8")
    steps = required(scale).reshape([1, -1, 1, new.shape[3]] if required(scale).size > 1 else [])
    counts = arithmetic.clip(arithmetic.round_half_even(new / steps), -128, 127)
    cache = attention.written(counts, past and stored_values(past), starts, length)
    return cache * steps, arithmetic.cast(cache, DataType.QAsymmS8)
