"""Lengths that depend on the data: the real part is ONNX Runtime's, whatever follows it."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import armconv
from tests.advice.pasting import follow
from tests.onnx.models import as_array, check_model, floats, refusal, run_converted, run_onnxruntime
from tests.support.comparing import assert_close

ROOM = 9
# `frames` is [1, 4, n]: each of x's three columns, as often as its duration says.
REGULATOR = """
    ends = CumSum(durations, zero)  n = ReduceSum<keepdims=0>(durations)  times = Range(zero, n, one)
    stops = Unsqueeze(ends, second)  counts = Unsqueeze(durations, second)  starts = Sub(stops, counts)
    before = Less(times, stops)  after = GreaterOrEqual(times, starts)  inside = And(before, after)
    path = Cast<to=1>(inside)  product = MatMul(x, path)  frames = Add(product, half)
"""
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "three": 3,
    "first": [0],
    "second": [1],
    "last": [-1],
    "half": 0.5,
    "kernel": floats(4, 4, 3),
    "bias": floats(4),
    "gain": floats(4, seed=1),
    "window": floats(3),
    "w": floats(2, 8, 4),
    "r": floats(2, 8, 2),
    "gru_w": floats(1, 6, 4),
    "gru_r": floats(1, 6, 2),
    "pads": [0, 0, 2, 0, 0, 2],
    "up": [1.0, 1.0, 3.0],
    "down": [1.0, 1.0, 0.6],
    "thrice": [1, 1, 3],
}
TOKENS = "t = Transpose<perm=[0,2,1]>(frames)"
STEPS = "t = Transpose<perm=[2,0,1]>(frames)"
READERS = {
    "convolutions": "c = Conv<pads=[2,2], dilations=[2]>(frames, kernel, bias)  y = Conv<pads=[1,1]>(c, kernel)",
    "a stride": "y = Conv<pads=[1,2], strides=[2]>(frames, kernel, bias)",
    "transposed": "y = ConvTranspose<pads=[1,0], strides=[3], output_padding=[1]>(frames, kernel, bias)",
    "max pool": "y = MaxPool<kernel_shape=[3], pads=[1,1]>(frames)",
    "average pool": "y = AveragePool<kernel_shape=[3], pads=[1,1], strides=[2]>(frames)",
    "global pool": "y = GlobalAveragePool(frames)",
    "instance norm": "y = InstanceNormalization(frames, gain, bias)",
    "group norm": "y = GroupNormalization<num_groups=2>(frames, gain, bias)",
    "layer norm": f"{TOKENS}  y = LayerNormalization(t, gain, bias)",
    "rms norm": f"{TOKENS}  y = RMSNormalization(t, gain)",
    "lstm": f'{STEPS}  y = LSTM<hidden_size=2, direction="bidirectional">(t, w, r)',
    "gru": f"{STEPS}  y = GRU<hidden_size=2>(t, gru_w, gru_r)",
    "last state": f"{STEPS}  s, y = GRU<hidden_size=2>(t, gru_w, gru_r)",
    "attention by hand": f"{TOKENS}  s = MatMul(t, frames)  p = Softmax(s)  y = MatMul(p, t)",
    "two masks that add up to -inf": """zero = Constant<value_float=0.0>()  lowest = Constant<value_float=-3e38>()
        is_open = Greater(frames, zero)  mask = Where(is_open, zero, lowest)  twice = Add(mask, mask)
        ends = Pad(twice, pads)  y = Softmax(ends)""",
    "masks that overflow in the padding": """none = Constant<value_float=0.0>()  lowest = Constant<value_float=-3e38>()
        is_real = Less(times, n)  mask = Where(is_real, none, lowest)  twice = Add(mask, mask)
        weights = Exp(twice)  y = ReduceSum(weights)""",
    "the same by arithmetic": """lowest = Constant<value_float=-3e38>()  is_beyond = GreaterOrEqual(times, n)
        beyond = Cast<to=1>(is_beyond)  mask = Mul(beyond, lowest)  twice = Add(mask, mask)
        weights = Exp(twice)  y = ReduceSum(weights)""",
    "attention": f"{TOKENS}  y = Attention<q_num_heads=2, kv_num_heads=2>(t, t, t)",
    "triangle": f"{TOKENS}  s = MatMul(t, frames)  y = Trilu(s)",
    "a sum of products": f"{TOKENS}  y = MatMul(frames, t)",
    "stft": "s = Squeeze(frames, first)  u = Unsqueeze(s, last)  y = STFT(u, two, window, three)",
    "mirror": 'y = Pad<mode="reflect">(frames, pads)',
    "edge": 'y = Pad<mode="edge">(frames, pads)',
    "linear up": 'y = Resize<mode="linear">(frames, "", up)',
    "linear down": 'y = Resize<mode="linear">(frames, "", down)',
    "to a size": 's = Shape(frames)  m = Mul(s, thrice)  y = Resize(frames, "", "", m)',
    "fill": "s = Unsqueeze(n, first)  o = ConstantOfShape(s)  y = Add(frames, o)",
    "float range": "f = Cast<to=1>(n)  h = Mul(f, half)  y = Range(half, h, half)",
}


def model_of(nodes, outputs="y", inputs="int64[3] durations, float[1,4,3] x"):
    declared = ", ".join(f"float[] {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 23]> g ({inputs}) => ({declared}) {{{nodes}}}'
    )
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(numpy_helper.from_array(as_array(x), name) for name, x in CONSTANTS.items())
    return model


def every_reader():
    """One model with an output for each reader."""
    readers = [onnx.parser.parse_graph(f"g () => () {{{nodes}}}") for nodes in READERS.values()]
    model = model_of(REGULATOR, " ".join(f"y{index}" for index in range(len(readers))))
    for index, graph in enumerate(readers):
        own = {name for node in graph.node for name in node.output}
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [f"{name}{index}" if name in own else name for name in names]
        model.graph.node.extend(graph.node)
    return model


def feeds_for(*durations):
    return {"durations": np.int64(durations), "x": floats(1, 4, 3)}


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def assert_real_parts(found, expected):
    for name, values in expected.items():
        assert tuple(found.get(f"{name}_shape", found[name].shape)) == values.shape, name
        padded = np.pad(values, [(0, room - size) for room, size in zip(found[name].shape, values.shape, strict=True)])
        assert_close(found[name], padded, 1e-4)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return armconv.convert(saved(every_reader(), tmp_path_factory.mktemp("lengths")), max_length=ROOM).output


@pytest.mark.parametrize("durations", [(1, 0, 2), (2, 3, 1), (4, 1, 4)])
def test_padding_does_not_reach_real_values(quick_engine, converted, durations):
    feeds = feeds_for(*durations)
    found = quick_engine.run(converted, feeds)
    assert found["needed_length"] == sum(durations)
    assert_real_parts(found, run_onnxruntime(every_reader(), feeds))


def test_inner_tensors_are_verified_without_their_padding(converted):
    report = armconv.verify(converted.removesuffix(".armnn") + ".onnx", converted, inputs=feeds_for(2, 1, 2))
    assert report.passed
    assert "frames" in [layer.name for layer in report.layers]


def test_on_cpuacc(cpuacc, converted):
    feeds = feeds_for(2, 1, 2)
    assert_real_parts(cpuacc.run(converted, feeds), run_onnxruntime(every_reader(), feeds))


def test_a_result_that_did_not_fit_is_reported(tmp_path, cpuref):
    source = saved(model_of(REGULATOR + READERS["global pool"]), tmp_path)
    file = armconv.convert(source, max_length=ROOM, rename={"needed_length": "needed"}).output
    feeds = feeds_for(5, 4, 3)
    assert cpuref.run(file, feeds)["needed"] == 12
    with pytest.raises(armconv.UsageError, match=r"did not fit.*--max-length 12"):
        armconv.run(file, feeds)
    with pytest.raises(armconv.ConversionError, match=r"did not fit.*--max-length 12"):
        armconv.verify(source, file, inputs=feeds)
    assert armconv.verify(source, file, inputs=feeds_for(5, 1, 3)).passed


def test_noise_of_that_length_is_verified(tmp_path):
    source = saved(model_of(REGULATOR + "noise = RandomNormalLike(frames)  y = Add(frames, noise)"), tmp_path)
    file = armconv.convert(source, max_length=ROOM, verify=True, input_ranges={"durations": (1, 3)}).output
    assert [layer.bound_info.shape for layer in armconv.load(file).inputs if layer.name == "noise"] == [(1, 4, ROOM)]


def test_what_a_cut_drops_may_be_nan(engine):
    nodes = "cut = Slice(x, first, n, last)  y = Conv<pads=[1,1]>(cut, kernel)"
    model = model_of(nodes, inputs="int64[1] n, float[1,4,6] x")
    feeds = {"n": np.int64([4]), "x": np.where(np.arange(6) < 4, floats(1, 4, 6), np.float32(np.nan))}
    assert_real_parts(run_converted(engine, model, feeds, max_length=5), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("lengths", [(6, 2), (1, 1)])
def test_a_range_that_must_broadcast_needs_no_bound(engine, lengths):
    nodes = """n = ReduceMax<keepdims=0>(lengths)  times = Range(zero, n, one)  ends = Unsqueeze(lengths, second)
        mask = Less(times, ends)  y = Where(mask, x, half)"""
    check_model(
        engine, model_of(nodes, inputs="int64[2] lengths, float[2,6] x"), {"lengths": lengths, "x": floats(2, 6)}
    )


def test_a_range_from_a_computed_start_has_a_fixed_length(quick_engine):
    nodes = "s = Squeeze(past, first)  end = Add(s, three)  places = Range(s, end, one)  y = Cast<to=1>(places)"
    check_model(quick_engine, model_of(nodes, inputs="int64[1] past"), {"past": np.int64([70])})


def test_the_refusal_offers_the_flag_and_no_cut(tmp_path):
    error, reports = follow(saved(model_of(REGULATOR + READERS["convolutions"]), tmp_path))
    assert error["way_out"].startswith("Pass --max-length N.")
    assert "--output-name" not in error["text"]
    assert reports[0]["outputs"][0]["shape"] == [1, 4, 7]


def test_a_window_that_moves_with_the_length_is_refused():
    nodes = 'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(frames, kernel)'
    assert "SAME auto_pad" in refusal(model_of(REGULATOR + nodes), max_length=ROOM)
