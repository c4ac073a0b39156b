"""Reduces a failing graph to a small part of it that fails in the same way."""

from dataclasses import replace

from tests.random_graphs.builder import MAX_BOUND_RANK

BATCH_SIZE = 16  # candidates for each call of the judge, as each call starts Arm NN


def shrink(graph, verdict, judge):
    """A part of the graph with the same outcome that no single step reduces further, and the verdict on it.

    `judge` takes a list of graphs and returns their verdicts. The search is greedy, and tries the smallest parts first.
    """
    while smaller := _first_with_outcome(_candidates(graph), verdict.outcome, judge):
        graph, verdict = smaller
    return graph, verdict


def _first_with_outcome(candidates, outcome, judge):
    for start in range(0, len(candidates), BATCH_SIZE):
        batch = candidates[start : start + BATCH_SIZE]
        for candidate, verdict in zip(batch, judge(batch), strict=True):
            if verdict.outcome == outcome:
                return candidate, verdict
    return None


def _candidates(graph):
    """The distinct graphs that one step makes smaller, from the smallest up."""
    distinct = {}
    for part in _steps(graph):
        if _size(part) < _size(graph) and _can_be_bound(part):
            distinct.setdefault((frozenset(part.inputs), frozenset(part.outputs)), part)
    return sorted(distinct.values(), key=_size)


def _size(graph):
    return len(graph.nodes), len(graph.outputs)


def _can_be_bound(graph):
    ranks = [graph.values[name].ndim for name in graph.inputs + graph.outputs]
    return graph.inputs and graph.outputs and max(ranks) <= MAX_BOUND_RANK


def _steps(graph):
    producers = {name: node for node in graph.nodes for name in node.output}

    # Make any result the only output.
    for name in producers:
        yield _part(graph, graph.nodes, [name])

    # Drop an output, or put the results that its node reads in its place.
    for output in graph.outputs:
        others = [name for name in graph.outputs if name != output]
        operands = [name for name in producers[output].input if name in producers]
        yield _part(graph, graph.nodes, others)
        yield _part(graph, graph.nodes, list(dict.fromkeys(others + operands)))

    # Cut a node out, which turns its results into inputs.
    for cut in graph.nodes:
        if set(cut.output).isdisjoint(graph.outputs):
            yield _part(graph, [node for node in graph.nodes if node is not cut], graph.outputs)


def _part(graph, nodes, outputs):
    """Those of `nodes` that `outputs` need. What they read and do not compute is fed with its recorded value."""
    needed = set(outputs)
    live = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            live.insert(0, node)
            needed.update(node.input)
    computed = {name for node in live for name in node.output}
    constants = [name for name in graph.constants if name in needed]
    inputs = [name for name in graph.values if name in needed and name not in computed and name not in constants]
    return replace(graph, nodes=live, inputs=inputs, constants=constants, outputs=outputs)
