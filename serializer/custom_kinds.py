"""Refuses the kinds that users define themselves, which no file can hold."""

from __future__ import annotations

from armconv.base.errors import Blocker, ConversionError
from armconv.ir import layers
from armconv.ir.graph import Kind, Network

_EXPORTED = {getattr(layers, name) for name in layers.__all__}


def is_custom(kind: Kind) -> bool:
    """Whether the kind's class is not exactly one of `armconv.layers`."""
    return type(kind) not in _EXPORTED


def refuse_custom_kinds(network: Network) -> None:
    """Raise ConversionError if a layer has a custom kind.

    Call it before any rewrite but constant folding. Rewrites take a subclass for its base class,
    and would drop what it overrides.
    """
    blockers = [Blocker(layer.kind.name, layer.name, _reason(layer.kind)) for layer in network if is_custom(layer.kind)]
    if blockers:
        way_out = "Build each from the kinds in armconv.layers, or use layers.StandIn if your own backend runs it."
        raise ConversionError("a .armnn file cannot hold a custom kind of layer:", blockers, way_out)


def _reason(kind: Kind) -> str:
    base = next((base for base in type(kind).__mro__ if base in _EXPORTED), Kind)
    return f"its class is a subclass of {base.__name__} that is not in armconv.layers"
