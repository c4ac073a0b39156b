"""Common subexpression elimination: equal constants, and equal layers on the same inputs, are computed once."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Network

_FINGERPRINT_VALUES = 16


def eliminate_common_subexpressions(network: Network, only: type[Kind] = Kind) -> Counter[str]:
    """Replace each layer of the kind `only` with the first layer that computes the same."""
    fired: Counter[str] = Counter()
    order = [layer for layer in network.topological_order() if isinstance(layer.kind, only)]
    unique_constants = _certainly_unique_constants(order)
    first_with_key: dict[Hashable, Layer] = {}
    for layer in order:
        if layer in unique_constants or isinstance(layer.kind, layers.Input | layers.Output | layers.StandIn):
            continue
        first = first_with_key.setdefault(_key(layer), layer)
        if first is not layer:
            network.replace_all_uses(dict(zip(layer.outputs, first.outputs, strict=True)))
            fired["share_equal_constants" if layer.is_constant else "share_equal_siblings"] += 1
    return fired


def _key(layer: Layer) -> Hashable:
    """A value that is equal for layers that compute the same."""
    kind = layer.kind
    if isinstance(kind, layers.Constant):
        return kind.info, hashlib.blake2b(np.ascontiguousarray(kind.value).data).digest()
    # By repr, since 0.0 == -0.0.
    return repr(kind), *(slot.source for slot in layer.inputs), *layer.output_infos


def _certainly_unique_constants(order: list[Layer]) -> set[Layer]:
    """The constants that differ from all others in a few values, so that their weights need not be hashed."""
    fingerprints = {layer: _fingerprint(layer.kind) for layer in order if isinstance(layer.kind, layers.Constant)}
    counts = Counter(fingerprints.values())
    return {layer for layer, fingerprint in fingerprints.items() if counts[fingerprint] == 1}


def _fingerprint(constant: layers.Constant) -> Hashable:
    """The constant's info and a few neighbouring values. Weights may be mapped, and each page read stays in memory."""
    middle = constant.value.size // 2
    return constant.info, constant.value.flat[middle : middle + _FINGERPRINT_VALUES].tobytes()
