"""Loops, lists and functions, against the outputs that TensorFlow gave."""

import numpy as np
import pytest

import armconv
from tests.support.comparing import assert_all_close
from tests.support.engines import RUNTIME
from tests.tensorflow.loop_cases import BOOL, F32, LOOP_CASES, dynamic_rnn, graph_case, keras_rnn, nested

FORMS = pytest.mark.parametrize("functional", [False, True], ids=["frames", "While"])


def refusal(case, folder, **options):
    with pytest.raises(armconv.ConversionError) as caught:
        armconv.convert(case.graph.write(folder), **options)
    assert not list(folder.glob("*.armnn"))
    return str(caught.value)


def check(case, folder, engine):
    expected = case.expected()
    report = armconv.convert(case.graph.write(folder), output_names=list(expected))
    assert_all_close(engine.run(report.output, case.feeds()), expected)


@pytest.mark.parametrize("case", LOOP_CASES, ids=lambda case: case.op)
def test_graph(case, tmp_path, quick_engine):
    check(case, tmp_path, quick_engine)


def test_a_loop_that_an_input_ends_on_cpuacc(tmp_path, cpuacc):
    check(graph_case(dynamic_rnn, False, np.int32(2)), tmp_path, cpuacc)


@FORMS
def test_a_loop_in_text(functional, tmp_path):
    case = graph_case(keras_rnn, functional)
    report = armconv.convert(case.graph.write(tmp_path, text=True), output_names=["y", "y:1"])
    assert_all_close(RUNTIME.run(report.output, case.feeds()), case.expected())


@FORMS
def test_a_loop_holds_its_weights_once(functional, tmp_path):
    report = armconv.convert(graph_case(keras_rnn, functional).graph.write(tmp_path), output_names=["y"])
    network = armconv.load(report.output)
    assert sum(layer.is_constant and layer.output.info.shape == (3, 3) for layer in network) == 1


@FORMS
@pytest.mark.parametrize(
    ("outer", "inner", "reason"), [(2**31 - 1, 1, "at most 2,048 times"), (300, 300, "more than 200,000 operators")]
)
def test_too_many_steps_are_refused_before_any_is_built(functional, outer, inner, reason, tmp_path, monkeypatch):
    monkeypatch.setattr("armconv.ir.lowering.arithmetic.activation", lambda *_: pytest.fail("it built a step"))
    assert reason in refusal(graph_case(lambda s, x: nested(s, x, outer, inner), functional), tmp_path)


@FORMS
def test_a_loop_that_only_an_input_ends_is_refused(functional, tmp_path):
    def build(s, x, going):
        return s.loop(lambda s, x, going: going, lambda s, x, going: [s.op("Neg", x), going], [x, going])

    assert "give it a maximum_iterations" in refusal(graph_case(build, functional, BOOL(True)), tmp_path)


@FORMS
def test_a_refusal_names_the_node_inside_the_loop(functional, tmp_path):
    def build(s, x):
        return s.counted(2, lambda s, _, y: [s.op("Lgamma", y)], [x])

    assert "it contains Lgamma 'Lgamma_" in refusal(graph_case(build, functional), tmp_path)


@pytest.mark.parametrize(("op", "reason"), [("Identity", "is a list of tensors"), ("Neg", "cannot take a list")])
def test_a_list_is_no_tensor(op, reason, tmp_path):
    def build(s, x):
        return [x, s.op(op, s.list_op("TensorListFromTensor", x, s.constant(-1)))]

    assert reason in refusal(graph_case(build, False), tmp_path, output_names=["y", "y:1"])


@pytest.mark.parametrize(("name", "reason"), [("function_0", "nest more than 32"), ("absent", "does not define")])
def test_a_function_that_calls_itself_or_none(name, reason, tmp_path):
    def call(s, x, function):
        return s.op("PartitionedCall", x, gives=[F32], f=function)

    def build(s, x):
        return call(s, x, s.function(lambda s, x: call(s, x, {"function": name}), [np.float32]))

    assert reason in refusal(graph_case(build, True), tmp_path)
