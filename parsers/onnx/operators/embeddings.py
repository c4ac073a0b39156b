"""The embedding operators of ONNX Runtime's transformer optimizer."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic, indexing, reduction
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.normalization import normalize_layer
from armconv.parsers.onnx.operators.qlinear import required
from armconv.parsers.onnx.operators.quantized import dequantized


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


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    op: OnnxOp,
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Tensor | None = None,
    positions: Tensor | None = None,
    segments: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    words_scale: Tensor | None = None,
    positions_scale: Tensor | None = None,
    segments_scale: Tensor | None = None,
    gamma_scale: Tensor | None = None,
    beta_scale: Tensor | None = None,
    words_zero: Tensor | None = None,
    positions_zero: Tensor | None = None,
    segments_zero: Tensor | None = None,
    gamma_zero: Tensor | None = None,
    beta_zero: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """EmbedLayerNormalization with quantized tables."""
    stored = [
        (words, words_scale, words_zero),
        (positions, positions_scale, positions_zero),
        (segments, segments_scale, segments_zero),
        (gamma, gamma_scale, gamma_zero),
        (beta, beta_scale, beta_zero),
    ]
    words, positions, segments, gamma, beta = (x and dequantized(x, required(scale), zero) for x, scale, zero in stored)
    return embed_layer_normalization(
        op, ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon
    )
