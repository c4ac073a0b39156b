"""Maps between the names that users know, from the source model or a report, and the optimized network's layers."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable

from armconv.base.errors import UsageError
from armconv.base.wording import quoted
from armconv.ir.graph import Layer, Network

_MAX_LISTED = 12


def tensor_name(layer: Layer) -> str:
    """The name of the tensor that the layer computes, without the suffix that marks a transposed layout."""
    return layer.holds.name_in_any_layout


def label(layer: Layer) -> str:
    """The name by which reports and options refer to the layer. All layers on the way to one tensor share it."""
    return layer.holds.tensor


def list_names(layers: Iterable[Layer], name: Callable[[Layer], str] = label) -> str:
    """The names of the first few layers, for a message."""
    labels = list(dict.fromkeys(map(name, layers)))
    rest = len(labels) - _MAX_LISTED
    shown = quoted(labels[:_MAX_LISTED])
    return f"{shown} and {rest} more" if rest > 0 else shown


def _producing_layer(layer: Layer) -> Layer:
    """The layer itself or, for an Output, the layer that it reads."""
    return layer if layer.outputs else layer.producers[0]


def _aliases(layer: Layer) -> list[str]:
    aliases = [layer.name, tensor_name(layer), label(layer)]
    if layer.source:
        aliases.append(layer.source.name)
    return aliases


def _by_alias(network: Network) -> dict[str, list[Layer]]:
    """The layers, in topological order, that each name can mean."""
    found: dict[str, list[Layer]] = defaultdict(list)
    for layer in network.topological_order():
        if not layer.is_constant:
            for alias in dict.fromkeys(_aliases(layer)):
                found[alias].append(layer)
    return dict(found)


class NameResolver:
    """Finds layers of the optimized network by name. An unknown name is a UsageError that blames `option`."""

    def __init__(self, parsed: Network, optimized: Network) -> None:
        self._parsed = _by_alias(parsed)
        self._optimized = _by_alias(optimized)

    def layers(self, name: str, option: str) -> list[Layer]:
        """The layers with this name or source operator or, if the optimizer fused it, those that it went into."""
        self._check(name, option)
        if name in self._optimized:
            return list(map(_producing_layer, self._optimized[name]))
        layer = self._parsed[name][-1]
        while layer.consumers and label(layer) not in self._optimized:
            layer = layer.consumers[0]
        return list(map(_producing_layer, self._optimized.get(label(layer), [])))

    def producers(self, name: str, option: str) -> list[Layer]:
        """The layers whose output is the tensor of this name: none if the optimizer folded it away."""
        self._check(name, option)
        named = [layer for layer in self._optimized.get(name, []) if name in (layer.name, tensor_name(layer))]
        return list(map(_producing_layer, named))

    def _check(self, name: str, option: str) -> None:
        if name not in self._parsed and name not in self._optimized:
            close = difflib.get_close_matches(name, self._parsed)
            hint = f"did you mean {' or '.join(map(repr, close))}?" if close else "armconv inspect --layers lists them"
            raise UsageError(f"{option}: the model has no layer or tensor named {name!r}; {hint}")
