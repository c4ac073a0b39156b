"""armconv.load, save and run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from numpy.typing import ArrayLike

from armconv import runtime
from armconv.api.pipeline import compile_network
from armconv.api.sources import SourceOptions, open_source
from armconv.files import PathLike, write_file
from armconv.graph import Array, Network
from armconv.targets import DEFAULT_RELEASE, Target


def load(path: PathLike, **options: Unpack[SourceOptions]) -> Network:
    """The network in a .armnn file, or a source model as it is parsed, before any rewrite."""
    return open_source(path, **options).build()


def save(
    network: Network,
    path: PathLike,
    target: str = DEFAULT_RELEASE,
    *,
    backend: str | None = None,
    optimize: bool = False,
    check: bool = True,
) -> list[str]:
    """Write a file that the target runs correctly, leaving the network as it is. Returns notes on what changed."""
    goal = Target(target, backend)
    network.infer_tensor_infos()
    network.validate()
    compiled = compile_network(network.copy(), goal, optimize=optimize, check=check)
    write_file(Path(path), compiled.data)
    return compiled.network.notes


def run(network: Network, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """One inference on the reference runtime. Quantized tensors go in and come out as their stored integers."""
    network.infer_tensor_infos()
    return runtime.run(network, inputs)
