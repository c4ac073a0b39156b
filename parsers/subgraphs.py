"""Chooses the subgraphs of a model to offer when the whole does not convert, and the tensors to cut them at."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Node
from armconv.parsers.survey import Survey

# A cut at no more tensors than boxes and scores is not moved any further.
_FEW_TENSORS = 2
# The share of a later subgraph's work that may be left out, so that it starts at fewer tensors.
_MAX_WORK_SKIPPED = 0.2


@dataclass(frozen=True)
class Subgraph:
    """A piece of a model. `inputs` are those besides the model's own, and `work` counts multiply-accumulates."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    work: int


class Subgraphs:
    """The subgraphs of a surveyed model that avoid some nodes, and that are not cut at some tensors."""

    def __init__(self, survey: Survey, avoided: Collection[Node], unbindable: Collection[str]) -> None:
        self._survey = survey
        self._unbindable = unbindable
        self._producers = producers_of(survey.nodes)
        self._inputs = set(survey.inputs)
        self._stages = self._split({*avoided, *survey.failed})
        if any(survey.tensors[name].is_padded for name in self._ends(self._stages[0])):
            padded = {self._producers[name] for name, facts in survey.tensors.items() if facts.is_padded}
            self._stages = self._split({*avoided, *survey.failed, *padded})

    def first(self) -> Subgraph | None:
        """The subgraph from the model's inputs up to the first nodes to avoid, if that computes anything."""
        outputs = self._narrow_ends(self._stages[0])
        nodes = needed_nodes(self._producers, outputs, self._inputs)
        return Subgraph((), outputs, self._work(nodes)) if outputs else None

    def heaviest_later(self) -> Subgraph | None:
        """Of the subgraphs behind a node to avoid, the one with the most work."""
        later = [nodes for number, nodes in self._stages.items() if number]
        stage = max(later, key=lambda nodes: (self._work(nodes), len(nodes)), default=[])
        outputs = self._narrow_ends(stage)
        made = {name for node in stage for name in node.outputs}
        # A constant is computed again, as no flag could give its value.
        given = {name for name in self._survey.tensors if name not in made and not self._is_constant(name)}
        nodes = needed_nodes(self._producers, outputs, given | self._inputs)
        inputs = self._narrow_starts(nodes, outputs) if outputs else None
        if not inputs:
            return None
        return Subgraph(inputs, outputs, self._work(needed_nodes(self._producers, outputs, {*inputs, *self._inputs})))

    def _split(self, avoided: set[Node]) -> dict[int, list[Node]]:
        """The other nodes, by the number of the last break in the graph before them. Stage 0 has none."""
        survey = self._survey
        stage_of = {name: 1 for name in survey.inputs if name not in survey.tensors or name in self._unbindable}
        stages: dict[int, list[Node]] = defaultdict(list)
        for number, node in enumerate(survey.nodes, 2):
            stage = max((stage_of.get(name, 0) for name in node.inputs), default=0)
            if node not in avoided:
                stages[stage].append(node)
            for name in filter(None, node.outputs):
                is_break = node in avoided or name in survey.restarts
                stage_of[name] = number if is_break else stage
        return stages

    def _ends(self, nodes: Sequence[Node]) -> list[str]:
        """The computed tensors that these nodes make for the rest of the model."""
        inside = set(nodes)
        read = (name for node in self._survey.nodes if node not in inside for name in node.inputs)
        return self._computed_by(inside, [*self._survey.outputs, *read])

    def _narrow_ends(self, nodes: Sequence[Node]) -> list[str]:
        """The latest cut with few outputs, or else the one with the fewest. It leaves no matrix product behind."""
        inside = set(nodes)
        cut = dict.fromkeys(self._ends(nodes))

        def move_before(node: Node) -> None:
            for name in node.outputs:
                cut.pop(name, None)
            cut.update(dict.fromkeys(self._computed_by(inside, node.inputs)))

        for node in reversed(nodes):
            if any(name in cut and not self._is_bindable(name) for name in node.outputs):
                move_before(node)
        best = list(cut)
        # The model's own outputs stay.
        kept = cut.keys() & self._survey.outputs
        # So does whatever leads to a matrix product, which the application would have to compute a second time.
        products = [name for node in nodes if self._survey.work[node] for name in node.outputs]
        trunk = set(needed_nodes(self._producers, products, self._inputs))
        unbindable: set[str] = set()
        for node in reversed(nodes):
            if len(best) <= max(_FEW_TENSORS, len(kept) + 1):
                break
            if any(name in cut for name in node.outputs) and kept.isdisjoint(node.outputs) and node not in trunk:
                move_before(node)
                unbindable.difference_update(node.outputs)
                unbindable.update(name for name in node.inputs if name in cut and not self._is_bindable(name))
                if 0 < len(cut) < len(best) and not unbindable:
                    best = list(cut)
        chosen = set(best)
        in_order = [*self._survey.outputs, *(name for node in nodes for name in node.outputs)]
        return [name for name in dict.fromkeys(in_order) if name in chosen]

    def _narrow_starts(self, nodes: Sequence[Node], outputs: Sequence[str]) -> list[str] | None:
        """The earliest cut with few inputs, or else the one with the fewest. None if there is no such cut."""
        tensors = self._survey.tensors
        # What depends on no input needs no cut.
        dependent = {name for name in tensors if not tensors[name].is_constant}
        for node in nodes:
            if not dependent.isdisjoint(node.inputs):
                dependent.update(filter(None, node.outputs))
        dependent -= self._inputs
        readers = Counter(name for node in nodes for name in node.inputs if name in dependent)
        made = {name for node in nodes for name in node.outputs}
        cut = {name: None for name in readers if name not in made}
        best = None
        allowance = _MAX_WORK_SKIPPED * self._work(nodes)
        for node in nodes:
            is_fewer = best is None or len(cut) < len(best)
            if cut and is_fewer and all(self._is_bindable(name) and not self._is_constant(name) for name in cut):
                best = list(cut)
            allowance -= self._work([node])
            if (best and len(best) <= _FEW_TENSORS) or allowance < 0 or any(name in outputs for name in node.outputs):
                break
            readers.subtract(node.inputs)
            for name in node.inputs:
                if readers[name] <= 0:
                    cut.pop(name, None)
            cut.update({name: None for name in node.outputs if readers[name] > 0})
        return best

    def _computed_by(self, nodes: set[Node], names: Iterable[str]) -> list[str]:
        """Those of the tensors that these nodes make. The application has the inputs and the constants."""
        made = (name for name in names if self._producers.get(name) in nodes and name not in self._inputs)
        return [name for name in made if name in self._survey.tensors and not self._is_constant(name)]

    def _is_constant(self, name: str) -> bool:
        return name in self._survey.tensors and self._survey.tensors[name].is_constant

    def _is_bindable(self, name: str) -> bool:
        return name in self._survey.tensors and self._survey.tensors[name].is_bindable and name not in self._unbindable

    def _work(self, nodes: Iterable[Node]) -> int:
        return sum(self._survey.work[node] for node in nodes)
