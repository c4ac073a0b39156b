"""Computes once what a network computes twice: equal constants, and equal layers on the same inputs."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable

import numpy as np

from armconv import layers
from armconv.graph import Kind, Layer, Network

_SAMPLE = 16


def share_equal_layers(network: Network, only: type[Kind] = Kind) -> Counter[str]:
    fired: Counter[str] = Counter()
    order = [layer for layer in network.topological_order() if isinstance(layer.kind, only)]
    samples = {layer: _sample(layer.kind) for layer in order if isinstance(layer.kind, layers.Constant)}
    alike = Counter(samples.values())
    first: dict[Hashable, Layer] = {}
    for layer in order:
        kind = layer.kind
        key: Hashable
        if isinstance(kind, layers.Constant):
            # Reading all of the weights is left for the few that could be equal.
            if alike[samples[layer]] == 1:
                continue
            key = (kind.info, hashlib.blake2b(np.ascontiguousarray(kind.value).data).digest())
        elif isinstance(kind, layers.Input | layers.Output | layers.StandIn):
            continue
        else:
            key = (repr(kind), *(slot.source for slot in layer.inputs), *layer.output_infos)
        if (twin := first.setdefault(key, layer)) is not layer:
            network.replace_all_uses(dict(zip(layer.outputs, twin.outputs, strict=True)))
            fired["share_equal_constants" if layer in samples else "share_equal_siblings"] += 1
    return fired


def _sample(constant: layers.Constant) -> Hashable:
    return constant.info, constant.value.flat[:: constant.value.size // _SAMPLE + 1].tobytes()
