"""Operators on tensors whose size depends on the data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from tests.detectors.scenes import assert_files_agree, convert_onnx, with_rows
from tests.onnx.models import floats, refusal, run_onnxruntime
from tests.support.engines import RUNTIME

ROWS = 30
CONSTANTS = {"zero": 0, "one": 1, "two": 2, "three": 3, "nine": 9, "last": -1, "end": 2**63 - 1, "start": -(2**63) + 1}
# `rows` and `keys` are those of x and s where s is positive, `n` is their number, and `others` the rows where t is.
PRELUDE = """
    nought = Constant<value = float {0}>()  column = Constant<value = int64 {1}>()
    mask = Greater(s, nought)  found = NonZero(mask)  at = Transpose(found)
    rows = GatherND(x, at)  keys = GatherND(s, at)  n = Shape(keys)  scalar_n = Squeeze(n)
    other_mask = Greater(t, nought)  others = Compress<axis = 0>(x, other_mask)
"""
# These give a y whose first size varies.
OPEN = {
    "rows": "y = Identity(rows)",
    "coordinates": "m = Greater(x, nought)  c = NonZero(m)  y = Transpose(c)",
    "flat_compress": "m = Less(x, nought)  f = Reshape(m, last)  y = Compress(x, f)",
    "mask_of_rows": "k = Gather<axis = 1>(rows, column)  m = Greater(k, nought)  y = Compress<axis = 0>(rows, m)",
    "nonzero_of_rows": "r = Relu(rows)  c = NonZero(r)  y = Transpose(c)",
    "arithmetic": "k = Unsqueeze(keys, one)  l = Log(k)  q = Div(rows, k)  p = Pow(k, q)  y = Add(l, p)",
    "integer_division": "c = Cast<to = 7>(keys)  d = Add(c, one)  y = Div(nine, d)",
    "unrelated_counts": "m = Less(nought, s)  same = Compress<axis = 0>(x, m)  y = Mul(rows, same)",
    "outer": "a = Unsqueeze(keys, one)  b = Unsqueeze(keys, zero)  d = Sub(a, b)  y = ReduceSum<keepdims = 0>(d, one)",
    "join": "y = Concat<axis = 0>(rows, x, others, rows)",
    "join_columns": "k = Unsqueeze(keys, last)  y = Concat<axis = 1>(k, rows)",
    "split": "a, y = Split<axis = 1, num_outputs = 2>(rows)",
    "split_rows": "j = Concat<axis = 0>(rows, others)  m = Shape<end = 1>(others)  l = Concat<axis = 0>(n, m)"
    "  a, y = Split(j, l)",
    "flatten": "y = Reshape(rows, last)",
    "regroup": "shape = Concat<axis = 0>(last, two)  y = Reshape(rows, shape)",
    "reverse": "y = Slice(rows, last, start, zero, last)",
    "by_count": "y = Slice(x, n, end)",
    "pad": "p = Concat<axis = 0>(n, one, two, zero)  y = Pad(rows, p)",
    "range": "z = Squeeze(zero)  d = Squeeze(two)  y = Range(z, scalar_n, d)",
    "fill": "y = ConstantOfShape<value = float[1] {7}>(n)",
    "tile": "r = Concat<axis = 0>(n, two)  y = Tile(x, r)",
    "best": "k = Min(n, three)  v, i = TopK(keys, k)  y = Gather(rows, i)",
    "worst": "w = Floor(keys)  v, y = TopK<largest = 0>(w, n)",
    "best_of_columns": "k = Min(n, three)  y, i = TopK<axis = 0>(rows, k)",
    "best_of_row": "v, i = TopK(rows, two)  y = GatherElements<axis = 1>(rows, i)",
    "inverse_order": "v, i = TopK(keys, n)  y = ScatterElements(keys, i, v)",
    "softmax": "y = Softmax<axis = 0>(rows)",
    "running": "z = Squeeze(zero)  y = CumSum<reverse = 1>(rows, z)",
    "product": "w = Constant<value = float[4, 1] {1, 2, 3, 4}>()  y = MatMul(rows, w)",
    "branch": """few = Less(scalar_n, three)  y = If(few) <
        then_branch = a () => (r) { r = Identity(others) },
        else_branch = b () => (r) { e = Gather(rows, two)  q = Div(nine, n)  f = Cast<to = 1>(q)  r = Mul(e, f) }>""",
}
# These give a y of a fixed shape.
FIXED = {
    "assign": "u = Neg(rows)  y = ScatterND(x, at, u)",
    "add_at": 'h = Div(at, two)  y = ScatterND<reduction = "add">(x, h, rows)',
    "last_wins": "h = Div(at, nine)  y = ScatterND(t, h, keys)",
    "sum": "y = ReduceSum(rows, zero)",
    "extremes": "j = Concat<axis = 0>(keys, t)  a = ReduceMin(j)  b = ReduceMean(j)  y = Concat<axis = 0>(a, b)",
    "argmin": "o = Slice(t, zero, one)  j = Concat<axis = 0>(keys, o)  y = ArgMin(j)",
    "size": "y = Size(rows)",
    "pad_to_nine": "h = Slice(rows, zero, nine)  m = Shape<end = 1>(h)  d = Sub(nine, m)"
    "  p = Concat<axis = 0>(zero, zero, d, zero)  y = Pad(h, p)",
    "zeros_to_nine": "h = Slice(keys, zero, nine)  m = Shape(h)  d = Sub(nine, m)  z = ConstantOfShape(d)"
    "  y = Concat<axis = 0>(h, z)",
    "last_row": "j = Concat<axis = 0>(t, keys)  y = Gather(j, last)",
}


def model_of(body, **constants):
    stored = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in (CONSTANTS | constants).items())
    signature = f"(float[12, 4] x, float[12] s, float[12] t) => (y) <{stored}>"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {PRELUDE} {body} }}')


def samples(poisoned=False):
    """None, one, some and all of the rows are chosen. If `poisoned`, those that are not hold NaN and infinities."""
    signs = [np.full(12, -1), np.where(np.arange(12) == 7, 1, -1), np.sign(floats(12, seed=3)), np.ones(12)]
    for seed, sign in enumerate(signs):
        x = floats(12, 4, seed=seed)
        if poisoned:
            x[sign < 0] = np.nan, np.inf, -np.inf, np.nan
        yield {"x": x, "s": np.float32(floats(12, low=0.5, high=4, seed=seed) * sign), "t": floats(12, seed=seed + 9)}


def case(path, body, is_open, poisoned=False, **constants):
    model = model_of(body, **constants)
    output = convert_onnx(model, path, max_detections=ROWS if is_open else None).output
    results = [(feeds, run_onnxruntime(model, feeds)) for feeds in samples(poisoned)]
    return {output: [(feeds, with_rows(outputs, ROWS) if is_open else outputs) for feeds, outputs in results]}


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("padded")
    found = {}
    for name, body in (OPEN | FIXED).items():
        found |= case(folder / name, body, name in OPEN)
    for name in ("rows", "arithmetic", "outer", "best_of_columns", "softmax", "running", "product", "sum", "assign"):
        found |= case(folder / f"{name}_poisoned", (OPEN | FIXED)[name], name in OPEN, poisoned=True)
    return found


def test_operators(cases, cpuref):
    assert_files_agree(cpuref, cases)


def test_operators_on_cpuacc(cases, cpuacc):
    assert_files_agree(cpuacc, cases)


@settings(max_examples=12)
@given(st.integers(-14, 14), st.integers(-14, 14), st.sampled_from([-3, -1, 1, 2]))
def test_slices(tmp_path_factory, first, stop, step):
    body = "h = Slice(rows, first, stop, zero, step)  y = Concat<axis = 0>(h, others)"
    path = tmp_path_factory.mktemp("slices") / "m"
    assert_files_agree(RUNTIME, case(path, body, True, first=first, stop=stop, step=step))


def test_a_long_mask_needs_no_cpuref(tmp_path, cpuacc):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[70, 90] x) => (y) { y = NonZero(x) }'
    model = onnx.parser.parse_model(text)
    output = convert_onnx(model, tmp_path / "m", max_detections=4000, backend="CpuAcc").output
    feeds = {"x": np.maximum(floats(70, 90), 0)}
    expected = with_rows(run_onnxruntime(model, feeds), 4000, axis=1)
    assert {name: values.tolist() for name, values in cpuacc.run(output, feeds).items()} == {
        name: values.tolist() for name, values in expected.items()
    }


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Hardmax(rows)", "only supported on fixed shapes"),
        ("y = LayerNormalization<axis = 0>(rows, s)", "only supported on fixed shapes"),
        ("r = Transpose(rows)  y = Reshape(r, last)", "would mix an axis"),
        ("y = Squeeze(rows)", "rank of its result would depend on the data"),
        ("a = Unsqueeze(keys, one)  y = Mul(a, keys)", "only one axis"),
    ],
)
def test_what_is_not_known_to_be_right_is_refused_with_a_cut(body, reason, tmp_path):
    message = refusal(model_of(body), max_detections=5)
    assert reason in message
    convert_onnx(model_of(body), tmp_path / "m", output_names=message.partition("pass: ")[2].split()[1::2])


def test_outputs_of_different_lengths_are_refused():
    assert "only one count" in refusal(model_of(OPEN["rows"]), max_detections=5, output_names=["rows", "others"])


def test_the_count_is_the_last_output(tmp_path):
    report = convert_onnx(model_of(OPEN["rows"]), tmp_path / "m", max_detections=5, output_names=["rows", "n"])
    described = [(output.name, list(output.shape), output.binding_id) for output in report.outputs]
    assert described == [("rows", [5, 4], 0), ("n", [1], 1), ("num_detections", [1], 2)]


@pytest.mark.parametrize("rows", [0, -1, 2.5, True, 2**40])
def test_a_wrong_number_of_rows_is_bad_usage(rows, tmp_path):
    with pytest.raises(armconv.UsageError, match="--max-detections"):
        convert_onnx(model_of(OPEN["rows"]), tmp_path / "m", max_detections=rows)


@pytest.mark.parametrize("rows", [1, 4, 20])
def test_verify_finds_the_number_of_rows_in_the_file(rows, tmp_path):
    output = convert_onnx(model_of(OPEN["rows"]), tmp_path / "m", max_detections=rows).output
    report = armconv.verify(
        tmp_path / "m.onnx", output, inputs={name: [feeds[name] for feeds in samples()] for name in "xs"}
    )
    assert report.passed
    assert [result.name for result in report.results] == ["y", "num_detections"]


def test_verify_sees_a_wrong_count(tmp_path):
    # The row that the source lacks is zeros, so only the count differs.
    body = "z = Constant<value = float[1] {0}>()  y = Concat<axis = 0>(keys, z)"
    output = convert_onnx(model_of(body), tmp_path / "longer", max_detections=20).output
    convert_onnx(model_of("y = Identity(keys)"), tmp_path / "m", max_detections=20)
    report = armconv.verify(tmp_path / "m.onnx", output)
    assert [(result.name, result.passed) for result in report.results] == [("y", True), ("num_detections", False)]


def test_a_manifest_gives_the_number_of_rows(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_of(OPEN["rows"]).SerializeToString())
    (tmp_path / "models.toml").write_text('[[model]]\npath = "m.onnx"\nmax_detections = 7\n')
    armconv.batch([tmp_path / "models.toml"], tmp_path / "out", jobs=1)
    assert armconv.load(tmp_path / "out/m.armnn").outputs[0].bound_info.shape == (7, 4)
