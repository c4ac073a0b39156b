"""ONNX Runtime's operators for attention, against its own kernels."""

import functools

import numpy as np
import pytest
from onnx import numpy_helper

from tests.onnx.models import (
    check_model,
    describe,
    floats,
    integers,
    make_model,
    merge,
    node,
    refusal,
    run_converted,
    run_onnxruntime,
    single,
)
from tests.support.comparing import assert_close

fused = functools.partial(single, domain="com.microsoft")
i32 = np.int32
COS, SIN = floats(12, 8), floats(12, 8, seed=1)


def grouped(batch, new, past, last, total, *more, packed=False, outputs=3, live=6, **attributes):
    """Four heads of 16 features, of which two share a key."""
    q, k, v = floats(batch, new, 64), floats(batch, new, 32), floats(batch, new, 32, seed=1)
    tokens = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    caches = [floats(batch, 2, past, 16, seed=seed) if past else None for seed in (2, 3)]
    live -= sum(x is None for x in tokens + caches)
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": outputs, "live": live}
    return fused("GroupQueryAttention", *tokens, *caches, i32(last), i32(total), *more, **attributes)


def multi_head(*inputs, **attributes):
    return fused("MultiHeadAttention", *inputs, num_heads=2, **{"live": 9} | attributes)


def projected(*inputs, **attributes):
    return fused("Attention", floats(2, 3, 4), floats(4, 12), floats(12), *inputs, num_heads=2, **attributes)


def live(model_and_feeds, *names):
    """The case with these constants as inputs too."""
    model, feeds = model_and_feeds
    for tensor in [each for each in model.graph.initializer if each.name in names]:
        feeds[tensor.name] = numpy_helper.to_array(tensor)
        model.graph.input.append(describe(tensor.name, feeds[tensor.name]))
        model.graph.initializer.remove(tensor)
    return model, feeds


Q, K, V = floats(2, 3, 8), floats(2, 4, 8), floats(2, 4, 8, seed=1)
PAST = floats(2, 2, 2, 4), floats(2, 2, 2, 4, seed=1)
CASES = {
    "a prompt": grouped(2, 3, 0, [2, 2], 3, COS, SIN, do_rotary=1),
    "a growing cache": grouped(1, 1, 4, [4], 5, scale=0.3),
    "a constant length": grouped(1, 2, 4, [5], 6, live=5),
    "sequences of two lengths": grouped(2, 1, 6, [2, 5], 6, COS, SIN, do_rotary=1, rotary_interleaved=1),
    "a later chunk": grouped(1, 3, 8, [5], 6, COS, SIN, do_rotary=1, packed=True),
    "a window and a cap": grouped(1, 3, 4, [6], 7, local_window_size=2, softcap=1.5),
    "given positions": live(grouped(2, 1, 4, [3, 1], 4, COS, SIN, np.int64([[7], [2]]), do_rotary=1), "x9"),
    "a prompt's positions": grouped(2, 3, 0, [2, 2], 3, COS, SIN, np.int64([[4, 9, 6], [1, 2, 3]]), do_rotary=1),
    "a bias": grouped(1, 2, 8, [4], 5, None, None, None, floats(1, 4, 2, 5), softcap=2.0),
    "sinks": grouped(1, 2, 3, [4], 5, None, None, None, None, floats(4)),
    "a smooth softmax": grouped(1, 2, 3, [4], 5, smooth_softmax=1),
    "both directions": grouped(1, 3, 8, [4], 5, causal=0),
    "scores": grouped(1, 2, 3, [4], 5, None, None, None, floats(1, 1, 2, 5), qk_output=1, outputs=4, softcap=2.0),
    "weights": grouped(1, 2, 3, [4], 5, qk_output=2, outputs=4),
    "a full window cache": grouped(2, 1, 3, [7, 4], 8, local_window_size=3, sliding_window_cache=1),
    "rotary": fused("RotaryEmbedding", floats(2, 3, 32), integers(2, 3, low=0), COS, SIN, live=2),
    "rotary from a start": fused("RotaryEmbedding", floats(2, 2, 3, 16), [4], COS, SIN, interleaved=1, live=2),
    "rotary in part": fused(
        "RotaryEmbedding", floats(1, 3, 40), [[3, 1, 2]], COS, SIN, num_heads=2, rotary_embedding_dim=16, scale=2.0
    ),
    "cross-attention": multi_head(Q, K, floats(2, 4, 6), floats(22), i32([[1, 1, 0, 0], [0, 1, 1, 1]]), scale=0.4),
    "keys by heads": multi_head(Q, floats(2, 2, 5, 4), floats(2, 2, 5, 4, seed=1), floats(24)),
    "key counts": multi_head(Q, K, V, None, i32([2, 4]), floats(1, 2, 3, 4), mask_filter_value=-3.0),
    "no key": multi_head(Q, K, V, None, i32([0, 4]), mask_filter_value=-8.0),
    "pairs": multi_head(Q, K, V, None, integers(2, 3, 4, low=0, high=2, dtype=i32), mask_filter_value=-5.0),
    "a past": multi_head(Q, Q + 1, Q - 1, floats(24), None, None, *PAST, unidirectional=1, outputs=3),
    "a past and a mask": live(
        projected(i32([[1, 0, 1, 1, 1], [1] * 5]), floats(2, 2, 2, 2, 2), unidirectional=1, outputs=2), "x3", "x4"
    ),
    "a decoder's token": fused(
        "DecoderMaskedMultiHeadAttention",
        *(floats(2, 1, 8, seed=seed) for seed in range(3)),
        i32([[1, 0, 1], [1, 1, 1]]),
        floats(1, 2, 1, 3),
        *(floats(2, 2, 5, 4, seed=seed) for seed in range(2)),
        i32([2]),
        None,
        None,
        floats(24),
        num_heads=2,
        past_present_share_buffer=1,
        live=8,
        outputs=3,
    ),
    "a decoder's cross-attention": fused(
        "DecoderMaskedMultiHeadAttention", floats(2, 1, 8), *PAST, num_heads=2, scale=0.7, live=3
    ),
    "a first present": projected(outputs=2),
    "ends and starts": live(projected(i32([3, 2, 1, 0])), "x3"),
    "quantized": fused(
        "QAttention",
        integers(2, 3, 4, low=0, high=256, dtype=np.uint8),
        integers(4, 12, low=-60, high=60, dtype=np.int8),
        floats(12),
        0.01,
        floats(12, low=0.01, high=0.02),
        i32([2, 3]),
        np.uint8(120),
        np.zeros(12, np.int8),
        floats(2, 2, 2, 1, 2),
        num_heads=2,
        outputs=2,
    ),
    "quantized embeddings": fused(
        "QEmbedLayerNormalization",
        *(integers(2, 3, low=0, high=high, dtype=i32) for high in (9, 2)),
        *(integers(*shape, low=0, high=256, dtype=np.uint8) for shape in [(9, 4), (5, 4), (2, 4), (4,), (4,)]),
        i32([[1, 1, 0], [1, 0, 0]]),
        *floats(5, low=0.01, high=0.02),
        *integers(5, low=100, high=150, dtype=np.uint8),
        live=2,
        outputs=2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


def test_what_a_cache_holds_beyond_its_length_is_not_read(engine):
    model, feeds = grouped(1, 1, 8, [3], 8)
    feeds["x3"][:, :, 3:] = np.nan
    feeds["x4"][:, :, 3:] = np.inf
    check_model(engine, model, feeds)


def test_the_scores_of_multi_head_attention(quick_engine):
    model, feeds = multi_head(Q, Q + 1, Q - 1, None, None, floats(2, 2, 3, 5), *PAST, outputs=4)
    # ONNX Runtime cannot infer this output's type.
    model.graph.output[3].CopyFrom(describe("y3", floats(2, 2, 3, 5)))
    check_model(quick_engine, model, feeds)


def test_a_padded_chunk(quick_engine):
    model, feeds = live(grouped(2, 3, 8, [3, 4], 8, COS, SIN, *[None] * 7, i32([2, 3]), do_rotary=1), "x16")
    found, expected = run_converted(quick_engine, model, feeds), run_onnxruntime(model, feeds)
    for sequence, (queries, keys) in enumerate([(2, 4), (3, 5)]):
        assert_close(found["y0"][sequence, :queries], expected["y0"][sequence, :queries])
        assert_close(found["y1"][sequence, :, :keys], expected["y1"][sequence, :, :keys])


@pytest.mark.parametrize(("last", "resident"), [(3, 4), (6, 4), (10, 5)])
def test_a_window_cache_with_slack(quick_engine, last, resident):
    bias = floats(1, 1, 3, last + 1)
    model, feeds = grouped(
        1, 3, 5, [last], last + 1, None, None, None, bias, local_window_size=3, sliding_window_cache=1
    )
    found, expected = run_converted(quick_engine, model, feeds), run_onnxruntime(model, feeds)
    assert_close(found["y0"], expected["y0"])
    assert_close(found["y1"][:, :, :resident], expected["y1"][:, :, :resident])


def test_an_int8_cache(quick_engine):
    scales = floats(1, 2, 1, 16, low=0.02, high=0.03)
    caches = [integers(1, 2, 3, 16, low=-99, high=99, dtype=np.int8, seed=seed) for seed in (0, 1)]
    inputs = [floats(1, 1, 64), floats(1, 1, 32), floats(1, 1, 32, seed=1), *caches, i32([3]), i32(4), *[None] * 5]
    types = {"k_quant_type": "PER_CHANNEL", "v_quant_type": "PER_CHANNEL", "kv_cache_bit_width": 8}
    case = fused(
        "GroupQueryAttention", *inputs, scales, scales, num_heads=4, kv_num_heads=2, live=6, outputs=3, **types
    )
    check_model(quick_engine, *case, tolerance=1e-4)


def test_normalized_queries_and_keys(quick_engine):
    """ONNX Runtime's CPU kernel lacks this, so the normalization is done before it."""
    gains = floats(16), floats(16, seed=1)
    model, feeds = grouped(1, 2, 3, [4], 5, COS, SIN, *[None] * 5, *gains, do_rotary=1)
    plain, normalized = grouped(1, 2, 3, [4], 5, COS, SIN, do_rotary=1)
    for name, gain in zip(("x0", "x1"), gains, strict=True):
        heads = feeds[name].reshape(-1, 16)
        normalized[name] = (heads / np.sqrt((heads**2).mean(1, keepdims=True) + 1e-6) * gain).reshape(1, 2, -1)
    assert_close(run_converted(quick_engine, model, feeds)["y0"], run_onnxruntime(plain, normalized)["y0"])


def test_packed_inputs(quick_engine):
    """ONNX Runtime's CPU kernel takes them only apart."""
    q, k, v = (floats(2, 3, 2, 4, seed=seed) for seed in range(3))
    flat = [x.reshape(2, 3, 8) for x in (q, k, v)]
    expected = run_onnxruntime(*multi_head(*flat))["y0"]
    for inputs in ([np.stack([q, k, v], 3)], [flat[0], np.stack([k, v], 3)]):
        assert_close(run_converted(quick_engine, *multi_head(*inputs))["y0"], expected)


def test_beams_in_a_cache_of_fixed_size(quick_engine):
    token = [floats(4, 1, 8, seed=seed) for seed in range(3)]
    caches = [floats(4, 2, 5, 4, seed=seed) for seed in range(2)]
    beams = integers(2, 2, 5, low=0, high=2, dtype=i32)
    found = run_converted(quick_engine, *multi_head(*token, None, None, None, *caches, i32([3]), beams))
    rows = beams.reshape(4, 1, 5, 1) + np.array([0, 0, 2, 2]).reshape(4, 1, 1, 1)
    chosen = [np.take_along_axis(cache, rows, 0)[:, :, :3] for cache in caches]
    assert_close(found["y0"], run_onnxruntime(*multi_head(*token, None, None, None, *chosen, outputs=3))["y0"])


def test_dynamically_quantized_attention_computes_in_float(quick_engine):
    feeds = {"x": floats(1, 3, 4)}
    weights = integers(4, 12, low=-60, high=60, dtype=np.int8)
    constants = {"w": weights, "b": floats(12), "step": 0.02, "real": weights * np.float32(0.02)}
    details = {"num_heads": 2, "domain": "com.microsoft"}
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("QAttention", ["q", "w", "b", "scale", "step", "", "zero"], **details),
    ]
    expected = run_onnxruntime(make_model([node("Attention", "x real b", **details)], feeds, constants), feeds)
    assert_close(run_converted(quick_engine, make_model(nodes, feeds, constants), feeds)["y"], expected["y"])


def test_a_cache_of_4_bits_is_refused():
    assert "4 bits" in refusal(grouped(1, 1, 4, [4], 5, kv_cache_bit_width=4)[0])
