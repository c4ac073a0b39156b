"""The shrinker, against judges that fail a known pattern."""

import onnx
import pytest

from tests.random_graphs.graphs import generate
from tests.random_graphs.judging import FLOAT32_ROUNDING, Outcome, Verdict, compare
from tests.random_graphs.reference import open_session
from tests.random_graphs.shrinking import shrink

WRONG = Verdict(Outcome.WRONG)
PASS = Verdict(Outcome.PASS)


def operators(graph):
    return [node.op_type for node in graph.nodes]


def reads(graph, reader, producer):
    produced = {name for node in graph.nodes if node.op_type == producer for name in node.output}
    return any(produced.intersection(node.input) for node in graph.nodes if node.op_type == reader)


def first_graph(fails, qdq=False):
    """The first seed's graph that fails, and that leaves much to remove."""
    graphs = (generate(seed, "qdq" if qdq else "float", FLOAT32_ROUNDING) for seed in range(200))
    return next(graph for graph in graphs if len(graph.nodes) >= 15 and fails(graph))


def shrunk(graph, fails):
    smallest, verdict = shrink(graph, WRONG, lambda parts: [WRONG if fails(part) else PASS for part in parts])
    assert verdict == WRONG
    return smallest


@pytest.mark.parametrize(
    ("producer", "reader", "qdq"), [("Relu", "Concat", False), ("Conv", "QuantizeLinear", True)], ids=["float", "qdq"]
)
def test_a_failing_pair_is_all_that_remains(producer, reader, qdq):
    def fails(graph):
        return reads(graph, reader, producer)

    smallest = shrunk(first_graph(fails, qdq), fails)
    assert operators(smallest) == [producer, reader]
    assert smallest.outputs == list(smallest.nodes[-1].output)


def test_a_fault_that_needs_two_outputs_keeps_two():
    def fails(graph):
        return len(graph.outputs) >= 2 and "Conv" in operators(graph)

    smallest = shrunk(first_graph(fails), fails)
    assert len(smallest.outputs) == 2
    assert len(smallest.nodes) == 2


def test_a_part_that_fails_in_another_way_is_not_taken():
    def verdict_on(graph):
        return WRONG if reads(graph, "Concat", "Relu") else Verdict(Outcome.REJECTED)

    graph = first_graph(lambda graph: verdict_on(graph) == WRONG)
    smallest, verdict = shrink(graph, WRONG, lambda parts: list(map(verdict_on, parts)))
    assert verdict == WRONG
    assert operators(smallest) == ["Relu", "Concat"]


@pytest.mark.parametrize("qdq", [False, True], ids=["float", "qdq"])
def test_every_part_is_a_valid_model_that_gives_the_recorded_values(qdq):
    graph = first_graph(lambda graph: "Split" in operators(graph), qdq)
    parts = []

    def record_and_pass(batch):
        parts.extend(batch)
        return [PASS] * len(batch)

    assert shrink(graph, WRONG, record_and_pass) == (graph, WRONG)
    assert len(parts) > len(graph.nodes)
    for part in parts:
        model = part.to_onnx()
        onnx.checker.check_model(model, full_check=True)
        outputs = dict(zip(part.outputs, open_session(model).run(part.outputs, part.feeds), strict=True))
        recorded = {name: graph.values[name] for name in part.outputs}
        assert compare(outputs, recorded, part.tolerances) == PASS
