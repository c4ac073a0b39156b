"""Between the names that users know, from the source model or a report, and the optimized network's layers."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable

from armconv import layers
from armconv.errors import UsageError
from armconv.graph import Layer, Network, names

_MOST_LISTED = 12


def tensor_name(layer: Layer) -> str:
    """The source's tensor that the layer holds, or a name of the form of a step."""
    return names.split_transposed(layer.name)[0]


def label(layer: Layer) -> str:
    """What reports call the layer, and `Names.layers` finds it by. The steps towards one tensor share its name."""
    name = tensor_name(layer)
    return name.rpartition("#")[0] if names.is_step(name) else name


def listed(layers: Iterable[Layer], name: Callable[[Layer], str] = label) -> str:
    labels = list(dict.fromkeys(map(name, layers)))
    rest = len(labels) - _MOST_LISTED
    return ", ".join(map(repr, labels[:_MOST_LISTED])) + (f" and {rest} more" if rest > 0 else "")


def _holder(layer: Layer) -> Layer:
    """An Output layer's name stands for the tensor that it reads."""
    return layer if layer.outputs else layer.producers[0]


def _aliases(layer: Layer) -> list[str]:
    return [layer.name, tensor_name(layer), label(layer), *([layer.source.name] if layer.source else [])]


def _by_alias(network: Network) -> dict[str, list[Layer]]:
    found: dict[str, list[Layer]] = defaultdict(list)
    for layer in network.topological_order():
        if not isinstance(layer.kind, layers.Constant):
            for alias in dict.fromkeys(_aliases(layer)):
                found[alias].append(layer)
    return dict(found)


class Names:
    def __init__(self, parsed: Network, optimized: Network) -> None:
        self._parsed, self._optimized = _by_alias(parsed), _by_alias(optimized)

    def layers(self, name: str, option: str) -> list[Layer]:
        """The layers of this name or source operator or, if the optimizer folded it away, those that took it in."""
        self._check(name, option)
        if name in self._optimized:
            return list(map(_holder, self._optimized[name]))
        layer = self._parsed[name][-1]
        while layer.consumers and label(layer) not in self._optimized:
            layer = layer.consumers[0]
        return list(map(_holder, self._optimized.get(label(layer), [])))

    def holders(self, name: str, option: str) -> list[Layer]:
        """The layers whose output is the tensor of this name: none if the optimizer folded it away."""
        self._check(name, option)
        named = [layer for layer in self._optimized.get(name, []) if name in (layer.name, tensor_name(layer))]
        return list(map(_holder, named))

    def _check(self, name: str, option: str) -> None:
        if name not in self._parsed and name not in self._optimized:
            close = difflib.get_close_matches(name, self._parsed)
            hint = f"did you mean {' or '.join(map(repr, close))}?" if close else "armconv inspect --layers lists them"
            raise UsageError(f"{option}: the model has no layer or tensor named {name!r}; {hint}")
