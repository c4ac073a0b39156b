"""Limits on unrolling and folding are met by counting, before the work is done."""

import tracemalloc

import numpy as np
import pytest

import armconv
from armconv.ir.lowering import Builder, tensor
from tests.onnx.models import check_model, floats, node, refusal
from tests.onnx.text_models import X, model
from tests.robustness.models import doubling_constants, onnx_file
from tests.tflite import models as tflite
from tests.tflite.case import fed


@pytest.fixture
def tanh_layers(monkeypatch):
    """Gathers the Tanh layers that are built, which the loops here have in their innermost body."""
    built, place = [], Builder._place

    def watch(builder, kind, *inputs, **details):
        if isinstance(kind, armconv.layers.Activation):
            built.append(kind)
        return place(builder, kind, *inputs, **details)

    monkeypatch.setattr(Builder, "_place", watch)
    return built


def counted_loop(name, steps, source, body):
    return f"""{name}_n = Constant<value_int={steps}>()
        {name} = Loop({name}_n, "", {source}) <body = {name}_g (int64 {name}_i, bool {name}_c, float[3,3] {name}_x)
            => (bool {name}_more, float[3,3] {name}_y) {{ {name}_more = Identity({name}_c)  {body} }}>"""


def while_loop(name, steps, source, body):
    return f"""{name}_n = Constant<value_int={steps}>()  {name}_one = Constant<value_int=1>()
        {name}_go = Constant<value=bool {{1}}>()
        {name}_end, {name} = Loop("", {name}_go, {name}_n, {source})
            <body = {name}_g (int64 {name}_i, bool {name}_c, int64 {name}_k, float[3,3] {name}_x)
            => (bool {name}_more, int64 {name}_left, float[3,3] {name}_y) {{
            {name}_left = Sub({name}_k, {name}_one)  {name}_more = Greater({name}_k, {name}_one)  {body} }}>"""


def scan(name, steps, source, body):
    return f"""{name}_n = Constant<value_ints=[{steps}]>()  {name}_rows = ConstantOfShape({name}_n)
        {name} = Scan({source}, {name}_rows) <num_scan_inputs=1,
            body = {name}_g (float[3,3] {name}_x, float {name}_e) => (float[3,3] {name}_y) {{ {body} }}>"""


def nested_onnx(outer, inner, steps):
    return model(outer("y", steps, "x", inner("y_y", steps, "y_x", "y_y_y = Tanh(y_y_x)")))


NESTS = [(counted_loop, counted_loop), (while_loop, scan), (scan, while_loop)]


@pytest.mark.parametrize(("outer", "inner"), NESTS)
def test_nested_onnx_loops_are_refused_before_a_step_is_built(outer, inner, tanh_layers):
    assert "more than 200,000 operators" in refusal(nested_onnx(outer, inner, 500))
    assert not tanh_layers


@pytest.mark.parametrize(("outer", "inner"), NESTS)
def test_nested_onnx_loops_within_the_limit(outer, inner, quick_engine):
    check_model(quick_engine, nested_onnx(outer, inner, 3), X)


def test_a_loop_in_a_branch_counts_only_where_it_is_taken(quick_engine, monkeypatch):
    monkeypatch.setattr("armconv.parsers.onnx.graphs.MAX_EXPANDED_NODES", 500)
    inner = counted_loop("z", 30, "y_x", "z_y = Tanh(z_x)")
    body = f"""zero = Constant<value_int=0>()  first = Equal(y_i, zero)
        y_y = If(first) <then_branch = t () => (float[] z) {{ {inner} }},
                         else_branch = e () => (float[] r) {{ r = Neg(y_x) }}>"""
    check_model(quick_engine, model(counted_loop("y", 30, "x", body)), X)


def add_while(root, graph, x, steps, depth):
    condition, body = root.subgraph(), root.subgraph()
    carried = [fed(np.int32(0)), fed(floats(2))]
    time, _ = map(condition.tensor, carried)
    condition.expose(*condition.add("LESS", time, np.int32(steps), out=tflite.Result(np.bool_)))
    time, state = map(body.tensor, carried)
    result = add_while(root, body, state, steps, depth - 1) if depth > 1 else body.add("TANH", state)[0]
    body.expose(*body.add("ADD", time, np.int32(1), out=tflite.Result(np.int32)), result)
    graphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    return graph.add("WHILE", np.int32(0), x, out=[tflite.Result(np.int32), tflite.Result()], **graphs)[1]


def nested_tflite(steps):
    root = tflite.Model()
    root.expose(add_while(root, root, fed(floats(2)), steps, 3))
    return root


def test_nested_tflite_loops(tmp_path, tanh_layers, quick_engine):
    assert "more than 100,000 operators" in tflite.refusal(nested_tflite(50), tmp_path)
    assert not tanh_layers
    tflite.assert_like_litert(nested_tflite(2), tmp_path, quick_engine)


def long_chain_of_constants(folder):
    steps = [("Add", "Mul", "Sub", "Div")[n % 4] for n in range(300)]
    nodes = [node(operator, f"c{n} k", f"c{n + 1}") for n, operator in enumerate(steps)]
    nodes = [node("Range", "k count k", "c0"), *nodes, node("Add", "x c300")]
    return onnx_file(folder, nodes, {"k": 2.0, "count": 8e6})


@pytest.mark.parametrize("write", [doubling_constants, long_chain_of_constants])
def test_too_much_folding_is_refused_in_little_memory(write, tmp_path):
    source = write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(armconv.ConversionError, match="more than 2 GiB of constants"):
            armconv.convert(source)
        assert tracemalloc.get_traced_memory()[1] < 256 << 20
    finally:
        tracemalloc.stop()


def test_deferred_constants_give_the_same_file(tmp_path, monkeypatch):
    nodes = [node("DequantizeLinear", "q scale", "c0"), *(node("Sin", f"c{n}", f"c{n + 1}") for n in range(1200))]
    nodes += [node("Split", "c1200", "a b", num_outputs=2), node("Mul", "a b", "p"), node("Transpose", "p", "w")]
    nodes += [node("Add", "one one", "two"), node("Reshape", "x two", "row"), node("MatMul", "row w")]
    constants = {"q": np.arange(12, dtype=np.int8).reshape(6, 2), "scale": 0.1, "one": [1]}
    source = onnx_file(tmp_path, nodes, constants, shape=[1, 2])
    armconv.convert(source, tmp_path / "at_once.armnn")
    monkeypatch.setattr(tensor, "_FOLD_AT_ONCE_BYTES", 0)
    assert armconv.convert(source, tmp_path / "deferred.armnn", verify=True).verification.passed
    assert (tmp_path / "deferred.armnn").read_bytes() == (tmp_path / "at_once.armnn").read_bytes()
