"""The driver of all rewrites. A rule proposes a replacement; the driver checks it, rewires and counts."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from armconv import layers
from armconv.errors import Blocker, ConversionError
from armconv.graph import Kind, Layer, Network, SourceOperator, TensorInfo, names
from armconv.lowering.tensor import Builder, Tensor
from armconv.targets import Target

K = TypeVar("K", bound=Kind, covariant=True)
# One tensor for each output of the layer; None may stand for an output that nothing reads.
Replacement = Tensor | Sequence[Tensor | None] | None
# A layer that a rewrite made is one generation after the layer that it replaced. Only a loop of rules gets this far.
_MAX_GENERATIONS = 1000


class MatchContext(Generic[K]):
    """The layer that a rule looks at."""

    def __init__(self, layer: Layer, kind: K, builder: Builder, target: Target) -> None:
        self.layer = layer
        self.kind = kind
        self.builder = builder
        self.target = target
        self.inputs = [Tensor(builder, slot.source) for slot in layer.inputs]

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def info(self) -> TensorInfo:
        """Of output 0."""
        return self.layer.output.info

    def absorb(self, x: Tensor) -> list[Tensor]:
        """The inputs of x's layer. What is built from here on counts as coming from that layer's source operator."""
        self.builder.source = x.layer.source or self.builder.source
        return x.operands

    def rebuild(self, *inputs: Tensor, kind: Kind | None = None) -> Tensor:
        """A layer like this one, with its output encoded alike, on other inputs or of another kind."""
        return self.builder.add(kind or self.kind, *(inputs or self.inputs), output=self.info)


@dataclass(frozen=True)
class RewriteRule:
    name: str
    kinds: tuple[type[Kind], ...]
    propose: Callable[[MatchContext[Any]], Replacement]


def rule(*roots: type[Kind]) -> Callable[[Callable[[MatchContext[Any]], Replacement]], RewriteRule]:
    """Make a rule of a function that looks at layers of these kinds, and returns a replacement or None.

    The replacement is built from the layer's inputs, never from its outputs. A rule refuses by raising ConversionError.
    """
    return lambda propose: RewriteRule(propose.__name__, roots, propose)


def blocker(layer: Layer, reason: str) -> Blocker:
    """Blame the source operator if it is known, otherwise the layer."""
    return Blocker(*(layer.source or (layer.kind.name, layer.name)), reason)


def rewrite(
    network: Network, rules: Iterable[RewriteRule], target: Target | None = None, *, backwards: bool = False
) -> Counter[str]:
    """Apply the rules, earlier ones first, until none applies. Returns how often each fired.

    The walk starts at the inputs or, if `backwards`, at the outputs.
    """
    return _Driver(network, list(rules), target or Target(), backwards).run()


class _Driver:
    def __init__(self, network: Network, rules: list[RewriteRule], target: Target, backwards: bool) -> None:
        self._network = network
        self._rules = rules
        self._target = target
        self._builder = Builder(network)
        self._rules_by_kind: dict[type[Kind], list[RewriteRule]] = {}
        self._queue = deque(network.topological_order())
        if backwards:
            self._queue.reverse()
        self._queued = set(self._queue)
        self._blockers: dict[Blocker, None] = {}

    def run(self) -> Counter[str]:
        fired: Counter[str] = Counter()
        generations: dict[int, int] = {}
        while self._queue:
            layer = self._queue.popleft()
            self._queued.discard(layer)
            if layer in self._network and (applied := self._try_rules(layer)):
                fired[applied.name] += 1
                generation = generations.get(layer.guid, 0) + 1
                generations.update((made.guid, generation) for made in self._builder.created)
                if generation > _MAX_GENERATIONS:
                    raise ConversionError(f"rewriting {layer} does not come to an end: {fired.most_common(3)}")
        if self._blockers:
            raise ConversionError(f"the model cannot be expressed in Arm NN {self._target.release}:", self._blockers)
        return fired

    def _try_rules(self, layer: Layer) -> RewriteRule | None:
        kind, builder = type(layer.kind), self._builder
        if kind not in self._rules_by_kind:
            self._rules_by_kind[kind] = [rule for rule in self._rules if issubclass(kind, rule.kinds)]
        if not self._rules_by_kind[kind]:
            return None
        context = MatchContext(layer, layer.kind, builder, self._target)
        for candidate in self._rules_by_kind[kind]:
            builder.source, builder.created = layer.source or SourceOperator(layer.kind.name, layer.name), []
            try:
                replacement = candidate.propose(context)
            except ConversionError as error:
                self._blockers[blocker(layer, str(error))] = None
                self._network.remove_unread(builder.created)
                return None
            if replacement is not None:
                self._commit(layer, [replacement] if isinstance(replacement, Tensor) else replacement)
                return candidate
            self._network.remove_unread(builder.created)
        return None

    def _commit(self, layer: Layer, replacement: Sequence[Tensor | None]) -> None:
        created = self._builder.created
        for new_layer in created:
            new_layer.keep_float = layer.keep_float
        if isinstance(layer.kind, layers.Output):
            # An Output has nothing to replace, so its rule proposes what it should read.
            assert replacement[0] is not None
            old = layer.inputs[0].source
            old.disconnect(layer.inputs[0])
            replacement[0].slot.connect(layer.inputs[0])
            self._visit([*created, layer, *self._network.remove_unread([old.owner, *created])])
            return
        pairs = {old: new.slot for old, new in zip(layer.outputs, replacement, strict=True) if new is not None}
        readers = layer.consumers
        if len(layer.outputs) == 1:
            _pass_name_on(layer.name, pairs[layer.output].owner, set(created))
        relieved = self._network.replace_all_uses(pairs) + self._network.remove_unread(created)
        # A tensor that is down to one reader may now be absorbed by it.
        sole_readers = [
            slot.connections[0].owner
            for producer in relieved
            for slot in producer.outputs
            if slot.connection_count == 1
        ]
        self._visit([*created, *readers, *sole_readers])

    def _visit(self, layers: Sequence[Layer]) -> None:
        """Look at these next, which keeps the walk close to topological order."""
        waiting = [layer for layer in dict.fromkeys(layers) if layer not in self._queued and layer in self._network]
        self._queued.update(waiting)
        self._queue.extendleft(reversed(waiting))


def _pass_name_on(name: str, heir: Layer, created: set[Layer]) -> None:
    """Keep the promise of `graph.names`, and with it as many of the source's names as possible."""
    while len(heir.outputs) == 1 and not isinstance(heir.kind, layers.Input):
        if not names.is_step(heir.name) or (heir not in created and names.is_step(name)):
            return
        heir.name = name
        if not isinstance(heir.kind, layers.Transpose):
            return
        name, heir = names.name_before_transpose(name, heir.kind.axes), heir.producers[0]
