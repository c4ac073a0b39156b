"""The driver of all rewrites. A rule proposes a replacement; the driver checks it, rewires and counts."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from armconv.base.errors import Blocker, ConversionError
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import Holding, Kind, Layer, Network, SourceOperator
from armconv.ir.lowering.sensitivity import keeps_source_rounding
from armconv.ir.lowering.tensor import Builder, Tensor
from armconv.ir.rewrite.rules import MatchContext, RewriteRule

# A layer that a rewrite made is one generation after the layer that it replaced. Only a loop of rules gets this far.
_MAX_GENERATIONS = 1000
_MAX_OPTIONAL_GENERATIONS = 8


def blocker(layer: Layer, reason: str) -> Blocker:
    """A reason for refusal, attributed to the layer's source operator or, if that is unknown, to the layer."""
    operator = _source_of(layer)
    return Blocker(operator.type, operator.name, reason)


def rewrite(
    network: Network,
    rules: Iterable[RewriteRule],
    target: Target,
    *,
    backwards: bool = False,
    optional: bool = False,
) -> Counter[str]:
    """Apply the rules, earlier ones first, until none applies. Returns how often each fired.

    The walk starts at the inputs or, if `backwards`, at the outputs. `optional` rules choose by estimates, which may
    contradict each other, so they leave alone a layer that several successive rewrites have made.
    """
    return _Driver(network, list(rules), target, backwards).run(optional)


class _Driver:
    """A worklist of the layers that a rule may still apply to."""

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

    def run(self, optional: bool) -> Counter[str]:
        fired: Counter[str] = Counter()
        generations: dict[int, int] = {}
        while self._queue:
            layer = self._queue.popleft()
            self._queued.discard(layer)
            is_settled = optional and generations.get(layer.guid, 0) >= _MAX_OPTIONAL_GENERATIONS
            rules = self._rules_for(type(layer.kind))
            if not rules or is_settled or layer not in self._network:
                continue
            applied = self._try_rules(layer, rules)
            if applied is None:
                continue
            fired[applied.name] += 1
            generation = generations.get(layer.guid, 0) + 1
            generations.update((new_layer.guid, generation) for new_layer in self._builder.created)
            if generation > _MAX_GENERATIONS:
                raise ConversionError(f"rewriting {layer} does not come to an end: {fired.most_common(3)}")
        if self._blockers:
            raise ConversionError(f"the model cannot be expressed in Arm NN {self._target.release}:", self._blockers)
        return fired

    def _rules_for(self, kind: type[Kind]) -> list[RewriteRule]:
        if kind not in self._rules_by_kind:
            self._rules_by_kind[kind] = [rule for rule in self._rules if rule.concerns(kind)]
        return self._rules_by_kind[kind]

    def _try_rules(self, layer: Layer, rules: Sequence[RewriteRule]) -> RewriteRule | None:
        """Apply the first rule that proposes a replacement for the layer, and return that rule."""
        builder = self._builder
        context = MatchContext(layer, layer.kind, builder, self._target)
        source = _source_of(layer)
        for rule in rules:
            builder.source = source
            builder.created = []
            try:
                replacement = rule.propose(context)
            except ConversionError as error:
                self._blockers[blocker(layer, str(error))] = None
                self._network.remove_unread(builder.created)
                return None
            if replacement is not None and not _is_held_back(rule, layer):
                self._commit(layer, [replacement] if isinstance(replacement, Tensor) else replacement)
                return rule
            if builder.created:
                self._network.remove_unread(builder.created)
        return None

    def _commit(self, layer: Layer, replacement: Sequence[Tensor | None]) -> None:
        for new_layer in self._builder.created:
            new_layer.marks = layer.marks
        if isinstance(layer.kind, layers.Output):
            # An Output has nothing to replace, so its rule proposes what it should read.
            assert replacement[0] is not None
            self._rebind_output(layer, replacement[0])
        else:
            self._replace(layer, replacement)

    def _rebind_output(self, output: Layer, tensor: Tensor) -> None:
        created = self._builder.created
        old_producer = output.producers[0]
        output.inputs[0].reconnect(tensor.slot)
        lost_a_reader = self._network.remove_unread([old_producer, *created])
        self._visit_next([*created, output, *lost_a_reader])

    def _replace(self, layer: Layer, replacement: Sequence[Tensor | None]) -> None:
        created = self._builder.created
        new_slots = {old: new.slot for old, new in zip(layer.outputs, replacement, strict=True) if new is not None}
        readers = layer.consumers
        if len(layer.outputs) == 1:
            _pass_on(layer.holds, new_slots[layer.output].owner, set(created))
        lost_a_reader = self._network.replace_all_uses(new_slots)
        lost_a_reader += self._network.remove_unread(created)
        # A tensor that is down to one reader may now be absorbed by it.
        only_readers = [
            slot.connections[0].owner
            for producer in lost_a_reader
            for slot in producer.outputs
            if slot.connection_count == 1
        ]
        self._visit_next([*created, *readers, *only_readers])

    def _visit_next(self, changed: Sequence[Layer]) -> None:
        """Put layers at the front of the worklist, which keeps the walk close to topological order."""
        waiting = [layer for layer in dict.fromkeys(changed) if layer not in self._queued and layer in self._network]
        self._queued.update(waiting)
        self._queue.extendleft(reversed(waiting))


def _is_held_back(rule: RewriteRule, layer: Layer) -> bool:
    """Whether the proposal would round otherwise where that shows: in the result, or in an input that it absorbs."""
    if not rule.changes_rounding:
        return False
    # The proposal is wired already, so an input that it reads too has a second reader.
    computed = [slot.source for slot in layer.inputs if not slot.source.owner.is_constant]
    absorbed = [tensor for tensor in computed if tensor.connection_count == 1]
    return any(map(keeps_source_rounding, [*layer.outputs, *absorbed]))


def _source_of(layer: Layer) -> SourceOperator:
    return layer.source or SourceOperator(layer.kind.name, layer.name)


def _pass_on(holds: Holding, successor: Layer, created: set[Layer]) -> None:
    """Record that the successor holds a replaced layer's tensor, unless it holds one of the source's already.

    If it is a Transpose, the layer before it holds that tensor too, in another layout.
    """
    while len(successor.outputs) == 1 and not isinstance(successor.kind, layers.Input):
        if not successor.holds.is_intermediate:
            return
        if successor not in created and holds.is_intermediate:
            return
        successor.holds = holds
        if not isinstance(successor.kind, layers.Transpose):
            return
        holds = holds.before_transpose(successor.kind.axes)
        successor = successor.producers[0]
