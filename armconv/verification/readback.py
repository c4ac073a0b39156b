"""convert's own check: the file, read back, against the graph as it was parsed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armconv.errors import MismatchError
from armconv.graph import Network
from armconv.runtime import decode, encode, run


@dataclass(frozen=True)
class ReadBackCheck:
    compared: str


def check_read_back(original: Network, written: Network) -> ReadBackCheck:
    generator = np.random.default_rng(0)
    feeds = {
        layer.name: encode(generator.uniform(0, 1, layer.bound_info.shape or 1), layer.bound_info)
        for layer in original.inputs
    }
    expected, actual = run(original, feeds), run(written, feeds)
    quantized = any(info.is_scaled for layer in original for info in layer.output_infos)
    for layer in original.outputs:
        want, got = (np.nan_to_num(decode(side[layer.name], layer.bound_info) * 1.0) for side in (expected, actual))
        if np.abs(want.ravel() - got.ravel()).max() > (0.25 if quantized else 2e-3) * np.abs(want).max() + 1e-6:
            raise MismatchError(f"the output {layer.name!r} of the file differs from that of the parsed graph")
    return ReadBackCheck("the file, read back, against the graph as parsed, both on the reference runtime")
