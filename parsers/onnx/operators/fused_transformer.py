"""The embedding and attention operators of ONNX Runtime's transformer optimizer."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType, Shape
from armconv.ir.lowering import Tensor, arithmetic, indexing, matrices, reduction, shaping
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.normalization import normalize_layer
from armconv.parsers.onnx.operators.qlinear import required


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    op: OnnxOp,
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Tensor | None = None,
    positions: Tensor | None = None,
    segments: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """BERT's embeddings, summed and normalized. The other outputs are each sequence's token count, and the sum."""
    require(mask_index_type in (0, 1), f"the mask_index_type {mask_index_type} is not supported")
    require(ids.rank == 2, f"its ids must be [batch, sequence], not {list(ids.shape)}")
    position_ids = position_ids or op.builder.constant(np.arange(ids.shape[1]))
    total = indexing.gather(required(words), ids) + indexing.gather(required(positions), position_ids)
    if segment_ids:
        total = total + indexing.gather(required(segments), segment_ids)
    if mask:
        counts = reduction.reduce_sum(arithmetic.to_float(mask), [1], keep_dims=False)
    else:
        counts = op.builder.full(ids.shape[:1], 0.0)
    normalized, _, _ = normalize_layer(total, -1, epsilon, required(gamma), beta, centred=True)
    return [normalized, arithmetic.cast(counts, DataType.Signed32), total]


@operator("Attention", domain=MICROSOFT)
def attention(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Shape = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    """Multi-head self-attention, with one matrix for the queries, the keys and the values."""
    require(past is None and not op.has_output(1), "its cache of keys and values is not supported")
    require(x.rank == 3, f"its input must be [batch, sequence, features], not {list(x.shape)}")
    batch, length, _ = x.shape
    projections = shaping.split(matrices.fully_connected(x, weights.transpose([1, 0]), bias), 2, qkv_hidden_sizes or 3)
    query, key, value = (part.reshape([batch, length, num_heads, -1]).move_axis(2, 1) for part in projections)
    scores = matrices.matmul(arithmetic.linear(query, scale or query.shape[3] ** -0.5), key.move_axis(3, 2))
    if mask:
        scores = scores + arithmetic.linear(_attended(mask, batch, length), -mask_filter_value, mask_filter_value)
    if attention_bias:
        scores = scores + attention_bias
    if unidirectional:
        scores = scores + np.triu(np.full((length, length), -arithmetic.FLOAT_MAX, np.float32), 1)
    return matrices.matmul(reduction.softmax(scores), value).move_axis(1, 2).reshape([batch, length, -1])


def _attended(mask: Tensor, batch: int, length: int) -> Tensor:
    """1 for each key that counts, from the sequences' lengths or from a mask of keys or of pairs."""
    known = mask.shape in ((batch,), (batch, length), (batch, length, length))
    require(known, f"a mask of {list(mask.shape)} is not supported")
    real = arithmetic.to_float(mask)
    if mask.rank == 1:
        return arithmetic.clip(real.reshape([batch, 1, 1, 1]) - np.arange(length), 0, 1)
    return arithmetic.clip(real.reshape([batch, 1, -1, length]), 0, 1)
