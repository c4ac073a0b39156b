import pytest

from tests.onnx.models import check_model, refusal
from tests.onnx.text_models import LOCAL, X, model


def branch(condition):
    return model(f"""
        a = Relu(x)  one = Constant<value_float=1.0>()  {condition}
        y = If(c) <then_branch = t () => (float[] r) {{ r = Add(a, one) }}, else_branch = e () => (float[] s) {{
            s = If(c) <then_branch = u () => (float[] p) {{ p = Neg(x) }},
                       else_branch = v () => (float[] q) <float k = {{3}}> {{ q = Mul(a, k) }}> }}>""")


def loop(count, condition):
    return model(
        f"""n = Constant<value_int={count}>()  two = Constant<value_int=2>()  go = Constant<value=bool {{1}}>()
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[3,3] s) => (bool more, float[] t, float[] u) {{
            {condition}  f = Cast<to=1>(i)  t = Add(s, f)  u = Mul(t, x) }}>""",
        "float[] y, float[] all",
    )


@pytest.mark.parametrize("size", [9, 4])
def test_if_on_a_shape_is_inlined(quick_engine, size):
    check_model(quick_engine, branch(f"n = Size(x)  m = Constant<value_int={size}>()  c = Equal(n, m)"), X)


@pytest.mark.parametrize("limit", [-9.0, 9.0])
def test_if_on_data_runs_both_branches(engine, limit):
    check_model(engine, branch(f"m = ReduceMax<keepdims=0>(x)  l = Constant<value_float={limit}>()  c = Less(m, l)"), X)


def on_the_sign(then_nodes, else_nodes):
    return model(f"""m = ReduceMin<keepdims=0>(x)  zero = Constant<value_float=0.0>()  c = Greater(m, zero)
        y = If(c) <then_branch = t () => (float[] r) {{ {then_nodes} }},
                   else_branch = e () => (float[] s) {{ {else_nodes} }}>""")


def test_the_branch_not_taken_spreads_no_nan_or_infinity(engine):
    spoiled = "l = Log(x)  d = Div(l, zero)  i = Cast<to=6>(d)  g = GatherElements(x, i)  r = Add(d, g)"
    check_model(engine, on_the_sign(spoiled, "s = Neg(x)"), X)


def test_branches_of_two_shapes_are_refused():
    assert "its branches give [3, 3] and [1, 1]" in refusal(on_the_sign("r = Neg(x)", "s = ReduceSum(x)"))


@pytest.mark.parametrize(("count", "condition"), [(4, "more = Identity(c)"), (2**63 - 1, "more = Less(i, two)")])
def test_loops_unroll(quick_engine, count, condition):
    check_model(quick_engine, loop(count, condition), X)


def test_loops_that_do_not_unroll():
    on_data = "m = ReduceMax<keepdims=0>(s)  more = IsNaN(m)"
    assert "condition depends on the model's input" in refusal(loop(4, on_data))
    endless = 'y = Loop("", "", x) <body = b (int64 i, bool c, float[] s) => (bool c, float[] s) { }>'
    assert "up to 4,096 iterations" in refusal(model(endless))


@pytest.mark.parametrize(
    "settings",
    ["", ", scan_input_axes=[1], scan_output_directions=[1]", ", scan_input_directions=[1], scan_output_axes=[-1]"],
)
def test_scan(quick_engine, settings):
    body = f"""start = Constant<value_floats=[1.0, 2.0, 3.0]>()
        y, all = Scan(start, x) <num_scan_inputs=1{settings},
            body = b (float[3] s, float[3] e) => (float[3] t, float[3] u) {{ t = Sub(e, s)  u = Mul(t, e) }}>"""
    check_model(quick_engine, model(body, "float[] y, float[] all"), X)


def test_sequences(quick_engine):
    body = """one = Constant<value_int=1>()  back = Constant<value_int=-1>()  two = Constant<value_int=2>()
        rows = SplitToSequence<axis=1, keepdims=0>(x)
        last = SequenceAt(rows, back)  negated = Neg(last)
        longer = SequenceInsert(rows, negated, back)  shorter = SequenceErase(longer, one)
        mapped = SequenceMap(shorter) <body = b (float[3] e) => (float[3] r) { r = Exp(e) }>
        y = ConcatFromSequence<axis=-1, new_axis=1>(mapped)
        parts = SplitToSequence(x, two)  n = SequenceLength(parts)  tail = SequenceAt(parts, one)
        pair = SequenceConstruct(tail, x)  z = ConcatFromSequence<axis=0>(pair)"""
    check_model(quick_engine, model(body, "float[] y, float[] z, int64 n"), X)


def test_optionals(quick_engine):
    body = """full = Optional(x)  empty = Optional<type=float[3]>()
        y = OptionalGetElement(full)  a = OptionalHasElement(full)  b = OptionalHasElement(empty)"""
    check_model(quick_engine, model(body, "float[] y, bool a, bool b"), X)


def test_a_sequence_is_no_tensor():
    assert "binds only tensors" in refusal(model("y = SplitToSequence(x)", "seq(float[]) y"))
    assert "not a sequence" in refusal(model("s = SplitToSequence(x)  y = Relu(s)"))


def test_local_functions(quick_engine):
    functions = f"""
        {LOCAL} Leaky <slope: float = 0.25> (a, top) => (b) {{
            c = LeakyRelu<alpha: float = @slope>(a)  b = Clip(c, "", top) }}
        {LOCAL} Twice <first> (a) => (b) {{ c = local.Leaky<slope: float = @first>(a)  b = local.Leaky(c) }}"""
    check_model(quick_engine, model("a = local.Twice<first=0.5>(x)  y = local.Twice(a)", functions=functions), X)


def test_a_function_that_calls_itself():
    functions = f"{LOCAL} F (a) => (b) {{ b = local.F(a) }}"
    assert "more than 32 deep" in refusal(model("y = local.F(x)", functions=functions))


def test_functions_that_multiply(monkeypatch):
    monkeypatch.setattr("armconv.parsers.onnx.graphs.MAX_EXPANDED_NODES", 1000)
    levels = [f"{LOCAL} F{n} (a) => (b) {{ c = local.F{n + 1}(a)  b = local.F{n + 1}(c) }}" for n in range(30)]
    functions = " ".join([*levels, f"{LOCAL} F30 (a) => (b) {{ b = Identity(a) }}"])
    assert "more than 1,000 operators" in refusal(model("y = local.F0(x)", functions=functions))


def test_constants_fold_through_operators_without_layers(quick_engine):
    body = """k = Constant<value=float[3] {2, 0, 2}>()  at = NonZero(k)  y = Gather(x, at)
        distinct = Unique(k)  z = Mul(y, y)"""
    check_model(quick_engine, model(body, "float[] z, float[] distinct"), X)
