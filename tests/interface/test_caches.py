"""--cache-length: a session gives, step by step, what ONNX Runtime gives with a cache that grows."""

import numpy as np
import onnx
import onnxruntime
import pytest

import armconv
from armconv.accuracy.judging import Judge, Verdict
from armconv.accuracy.limits import Precision
from armconv.accuracy.source_runs import SourceRun
from armconv.accuracy.standards import output_standards
from tests.support.networks import noise

LENGTH = 7
TOKENS = [3, 1, 4, 1, 5, 2, 6]
HEADER = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>'
CACHES = 'float[batch,1,past,8] "past_key_values.0.key", float[batch,1,past,8] "past_key_values.0.value"'
RESULTS = 'float[batch,new,8] logits, float[batch,1,all,8] "present.0.key", float[batch,1,all,8] "present.0.value"'
ATTENTION = """
    placed = Gather(places, position_ids)  x = Add(embedded, placed)  heads = Unsqueeze(x, second)
    key = MatMul(heads, for_keys)  value = MatMul(heads, for_values)
    "present.0.key" = Concat<axis=2>("past_key_values.0.key", key)
    "present.0.value" = Concat<axis=2>("past_key_values.0.value", value)
    keys = Transpose<perm=[0,1,3,2]>("present.0.key")  products = MatMul(heads, keys)
    lengths = Shape<start=2, end=3>("present.0.key")  total = Squeeze(lengths)  order = Range(zero, total, one)
    column = Unsqueeze(position_ids, last)  is_before = LessOrEqual(order, column)  is_open = And(is_before, counts)
    scores = Where(is_open, products, lowest)  weights = Softmax(scores)  mixed = MatMul(weights, "present.0.value")
    result = Squeeze(mixed, second)
"""
DECODERS = {
    "with a mask and positions": (
        "int64[batch,all] attention_mask, int64[batch,new] position_ids,",
        "counts = Cast<to=9>(attention_mask)" + ATTENTION,
    ),
    "with positions from the cache's shape": (
        "",
        """pasts = Shape<start=2, end=3>("past_key_values.0.key")  start = Squeeze(pasts)  step = Size(input_ids)
        stop = Add(start, step)  numbers = Range(start, stop, one)  position_ids = Unsqueeze(numbers, first)
        counts = Identity(true)"""
        + ATTENTION,
    ),
    "with GroupQueryAttention": (
        "int64[batch,all] attention_mask,",
        """sums = ReduceSum(attention_mask, second)  ends = Sub(sums, one)  last_places = Cast<to=6>(ends)
        sizes = Shape(attention_mask)  size = Gather(sizes, one)  total = Cast<to=6>(size)
        key = MatMul(embedded, for_keys)  value = MatMul(embedded, for_values)
        result, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
            embedded, key, value, "past_key_values.0.key", "past_key_values.0.value", last_places, total)""",
    ),
}


def write_decoder(folder, style):
    inputs, body = DECODERS[style]
    text = f"""{HEADER} decoder (int64[batch,new] input_ids, {inputs} {CACHES}) => ({RESULTS}) {{
        embedded = Gather(table, input_ids) {body} logits = MatMul(result, head) }}"""
    model = onnx.parser.parse_model(text)
    constants = {name: noise(8, 8, seed=seed) for seed, name in enumerate(("table", "for_keys", "for_values", "head"))}
    constants |= {"places": noise(10, 8), "lowest": np.finfo(np.float32).min, "true": True}
    constants |= {"zero": 0, "one": 1, "first": [0], "second": [1], "last": [-1]}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(x), name) for name, x in constants.items())
    onnx.save(model, folder / "decoder.onnx")
    return folder / "decoder.onnx"


def logits_of_the_whole(path):
    session = onnxruntime.InferenceSession(path)
    feeds = {
        "input_ids": np.array([TOKENS]),
        "attention_mask": np.ones((1, LENGTH), np.int64),
        "position_ids": np.arange(LENGTH)[None],
    }
    empty = np.zeros((1, 1, 0, 8), np.float32)
    return session.run(["logits"], {x.name: feeds.get(x.name, empty) for x in session.get_inputs()})[0][0]


@pytest.mark.parametrize("style", DECODERS)
@pytest.mark.parametrize("backends", ["CpuAcc", "GpuAcc,CpuRef"])
def test_a_token_at_a_time_up_to_the_length(tmp_path, style, backends, gpuacc):
    path = write_decoder(tmp_path, style)
    report = armconv.convert(path, cache_length=LENGTH, verify=True)
    assert report.verification.passed
    with armconv.Session(report.output, on="emulator", backends=backends) as session:
        logits = [session.run({"input_ids": np.array([[token]])})["logits"][0, 0] for token in TOKENS]
        np.testing.assert_allclose(logits, logits_of_the_whole(path), atol=1e-4)
        with pytest.raises(armconv.UsageError, match=r"'position' holds 7.*reset"):
            session.run({"input_ids": np.array([[1]])})
        session.reset()
        np.testing.assert_array_equal(session.run({"input_ids": np.array([TOKENS[:1]])})["logits"][0, 0], logits[0])


@pytest.mark.parametrize("style", DECODERS)
def test_steps_may_have_fewer_tokens_than_there_is_room_for(tmp_path, style, cpuacc):
    path = write_decoder(tmp_path, style)
    report = armconv.convert(path, cache_length=LENGTH, step_tokens=3, verify=True)
    assert report.verification.passed
    logits = []
    with armconv.Session(report.output, on="emulator") as session:
        for tokens in (TOKENS[:2], TOKENS[2:5], TOKENS[5:6], TOKENS[6:]):
            feeds = {"input_ids": np.array([[*tokens, 7, 7][:3]]), "token_count": np.array([len(tokens)])}
            logits.extend(session.run(feeds)["logits"][0, : len(tokens)])
    np.testing.assert_allclose(logits, logits_of_the_whole(path), atol=1e-4)


@pytest.mark.parametrize("name", ["ids.txt", "ids.npy"])
def test_samples_get_the_caches_of_the_tokens_before_them(tmp_path, name):
    path = write_decoder(tmp_path, "with a mask and positions")
    np.save(tmp_path / "ids.npy", TOKENS)
    (tmp_path / "ids.txt").write_text(", ".join(map(str, TOKENS)))
    file = armconv.convert(path, cache_length=LENGTH, rename={"input_ids": "token"}).output
    assert armconv.verify(path, file, inputs=tmp_path / name, save_case=tmp_path / "case").passed
    saved = [np.loadtxt(tmp_path / f"case/sample_{index}/expected_0.txt").ravel() for index in range(LENGTH)]
    np.testing.assert_allclose(saved, logits_of_the_whole(path), atol=1e-4)


def test_a_quantized_decoder_stays_near_over_a_whole_sequence(tmp_path, cpuacc):
    path = write_decoder(tmp_path, "with a mask and positions")
    sequences = np.random.default_rng(0).integers(0, 8, (9, LENGTH))
    report = armconv.quantize(path, cache_length=LENGTH, calibration=sequences, min_snr=25)
    with armconv.Session(report.output, on="emulator") as session:
        logits = np.array([session.run({"input_ids": np.array([[token]])})["logits"][0, 0] for token in TOKENS])
    expected = logits_of_the_whole(path)
    assert np.linalg.norm(logits - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("style", list(DECODERS)[:2])
def test_a_cache_may_not_outlast_the_table_of_positions(tmp_path, style):
    path = write_decoder(tmp_path, style)
    assert armconv.load(path, cache_length=10).record.ranges["position"].high == 9
    with pytest.raises(armconv.UsageError, match="10 at most"):
        armconv.load(path, cache_length=11)


def test_a_cache_gets_its_features_from_its_attention_if_it_only_names_them(tmp_path):
    path = write_decoder(tmp_path, "with GroupQueryAttention")
    model = onnx.load(path)
    for cache in model.graph.input[-2:]:
        cache.type.tensor_type.shape.dim[-1].dim_param = "kv_cache_dim"
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("result", 1, ["batch", "new", 8]))
    onnx.save(model, path)
    assert armconv.convert(path, cache_length=LENGTH, verify=True).inputs[-1].shape == (1, 1, LENGTH, 8)


def test_random_samples_reach_all_over_the_cache(tmp_path):
    network = armconv.load(write_decoder(tmp_path, "with positions from the cache's shape"), cache_length=LENGTH)
    positions = armconv.run(network, samples=60)["next_position"]
    assert set(positions.ravel()) == set(range(1, LENGTH + 1))


def test_a_model_without_a_cache_is_bad_usage():
    model = onnx.parser.parse_model(f"{HEADER} m (float[2] x) => (float[2] y) {{ y = Neg(x) }}")
    with pytest.raises(armconv.UsageError, match=r"needs a decoder.*The inputs are 'x'"):
        armconv.load(model, cache_length=4)


@pytest.mark.parametrize(("error", "verdict"), [(0.01, Verdict.AGREES), (1, Verdict.DIFFERS)])
def test_a_quantized_first_token_is_judged_by_the_size_of_the_other_tokens(tmp_path, error, verdict):
    network = armconv.load(write_decoder(tmp_path, "with a mask and positions"), cache_length=LENGTH)
    feeds = {x.name: noise(*x.bound_info.shape) for x in network.inputs}
    feeds |= {"input_ids": np.zeros((1, 1), np.int32), "position": np.zeros(1, np.int32)}
    name = "present.0.value"
    expected = np.full((1, 1, LENGTH, 8), 1e-3, np.float32)
    judge = Judge(network, output_standards(network, {name: Precision.APPROXIMATE}))
    judge.add(SourceRun(network, feeds, {name: expected}), {name: expected + error})
    assert judge.rulings()[name].verdict is verdict
