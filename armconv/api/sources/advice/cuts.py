"""The ways out that convert a subgraph of the model."""

from __future__ import annotations

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from armconv.api.sources.advice.trials import Trials
from armconv.base.errors import ArmconvError, Blocker, ConversionError, UsageError
from armconv.base.targets import Target
from armconv.base.wording import quoted
from armconv.ir.graph import Network
from armconv.parsers.shapes import shape_flag
from armconv.parsers.source import Node, ParseOptions
from armconv.parsers.subgraphs import Subgraph, Subgraphs
from armconv.parsers.survey import Blocked, Survey

# How often a subgraph is tried, each time without the nodes that stopped it before.
_MAX_TRIALS = 4
# Nobody would bind more tensors than this by hand.
_MAX_TENSORS = 6


class CutFinder:
    """Finds cuts that convert. `further_blockers` collects what else the target refuses on the way."""

    def __init__(self, trials: Trials, options: ParseOptions, survey: Survey, flags: Sequence[str]) -> None:
        self._trials = trials
        self._options = options
        self._survey = survey
        # The --input-shape flags of `options`, if those are not the user's.
        self._flags = flags
        self._nodes: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in survey.nodes:
            self._nodes[node.operator, node.name].append(node)
        self._avoided: set[Node] = set()
        self._unbindable: set[str] = set()
        self.further_blockers: list[Blocker] = []

    def avoid(self, blockers: Iterable[Blocker]) -> bool:
        """Keep these out of every subgraph. Returns whether any of them is new."""
        model = self._trials.source.model
        assert model is not None
        known = len(self._avoided) + len(self._unbindable)
        for blocker in blockers:
            if nodes := self._nodes.get((blocker.operator, blocker.node)):
                self._avoided.update(nodes)
            elif blocker.operator == "Input":
                self._unbindable.add(model.resolve(blocker.node))
            elif blocker.operator == "Output":
                self._unbindable.add(model.resolve_output(blocker.node))
        return len(self._avoided) + len(self._unbindable) > known

    def ways_out(self) -> list[str]:
        """A sentence for the subgraph before the blockers, and one for a later one if that has more of the work."""
        first, first_way = self._find(Subgraphs.first)

        def is_wanted(subgraph: Subgraph) -> bool:
            return first is None or subgraph.work > first.work

        # An old release or a named backend may refuse more behind the blockers, which only a trial shows.
        may_hide_blockers = self._trials.goal is not None and self._trials.goal.target != Target()

        def choose_later(subgraphs: Subgraphs) -> Subgraph | None:
            subgraph = subgraphs.heaviest_later()
            return subgraph if subgraph and (may_hide_blockers or is_wanted(subgraph)) else None

        later, later_way = self._find(choose_later)
        if later is None or not is_wanted(later):
            return [first_way] if first else []
        return [first_way, later_way] if first and first.work else [later_way]

    def _find(self, choose: Callable[[Subgraphs], Subgraph | None]) -> tuple[Subgraph | None, str]:
        """The chosen subgraph, made smaller until it converts, and the sentence that offers it."""
        for _ in range(_MAX_TRIALS):
            subgraph = choose(Subgraphs(self._survey, self._avoided, self._unbindable))
            if subgraph is None or self._tensors_to_name(subgraph) > _MAX_TENSORS:
                break
            refusal, keeps_bindings = self._try(subgraph)
            if refusal is None:
                return subgraph, self._sentence(subgraph, keeps_bindings)
            if not isinstance(refusal, Blocked):
                self.further_blockers += filter(self._is_new, refusal.blockers)
            if not self.avoid(refusal.blockers):
                break
        return None, ""

    def _tensors_to_name(self, subgraph: Subgraph) -> int:
        return len(subgraph.inputs) + (0 if self._is_the_end(subgraph) else len(subgraph.outputs))

    def _is_new(self, blocker: Blocker) -> bool:
        nodes = self._nodes.get((blocker.operator, blocker.node), [])
        return bool(nodes) and self._avoided.isdisjoint(nodes)

    def _try(self, subgraph: Subgraph) -> tuple[ConversionError | None, bool]:
        """Why the subgraph does not convert, if so, and whether the changes to the bindings still fit it."""
        try:
            options = dataclasses.replace(
                self._options,
                input_names=(*self._options.input_names, *subgraph.inputs),
                input_shapes={**self._options.input_shapes, **self._shapes(subgraph)},
                output_names=self._options.output_names if self._is_the_end(subgraph) else tuple(subgraph.outputs),
            )
        except UsageError as error:
            # No flag can name an empty tensor.
            return ConversionError(str(error)), True
        network = self._trials.parse(options)
        if not isinstance(network, Network):
            return network, True
        try:
            changed = self._trials.with_bindings_changed(network)
        except ArmconvError:
            return self._trials.refusal(network), False
        return self._trials.refusal(changed), True

    def _shapes(self, subgraph: Subgraph) -> dict[str, tuple[int, ...]]:
        # The command line cannot spell the shape of a scalar.
        return {name: self._survey.tensors[name].shape or (1,) for name in subgraph.inputs}

    def _is_the_end(self, subgraph: Subgraph) -> bool:
        return bool(subgraph.inputs) and set(subgraph.outputs) == set(self._survey.outputs)

    def _sentence(self, subgraph: Subgraph, keeps_bindings: bool) -> str:
        flags = list(self._flags)
        for name, shape in self._shapes(subgraph).items():
            flags += [f"--input-name {shlex.quote(name)}", shape_flag(name, shape)]
        dropped = ["--input-shape"] if self._flags else []
        dropped += [] if keeps_bindings else ["--embed-preprocessing", "--rename", "--state"]
        if self._is_the_end(subgraph):
            which = "the subgraph after"
        else:
            which = "the subgraph between" if subgraph.inputs else "the subgraph before"
            flags += [f"--output-name {shlex.quote(name)}" for name in subgraph.outputs]
            dropped += ["--output-name"] if self._options.output_names else []
        leave_out = f"leave out your {' and '.join(dropped)}, and " if dropped else ""
        guessed = [name for name in subgraph.inputs if self._survey.tensors[name].is_guessed]
        caveat = f"The shape of {quoted(guessed)} is a guess, so put in your own sizes. " if guessed else ""
        return f"{caveat}To convert {which}, and do the rest in your application, {leave_out}pass: {' '.join(flags)}"
