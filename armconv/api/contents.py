"""What a .armnn file holds or, for a source model, what the file that `convert` writes would hold."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.api.pipeline import compile_network
from armconv.api.sources import Source, read_armnn
from armconv.files import read_file
from armconv.graph import Layer, Network
from armconv.serializer.quirks import Quirks
from armconv.targets import Target


@dataclass(frozen=True)
class Contents:
    """`layers` are those that the file lists, in its order: no embedded weights, and no Reinterpret."""

    network: Network
    layers: list[Layer]
    quirks: Quirks
    size_bytes: int


def read_contents(source: Source, target: Target) -> Contents:
    data, notes = (memoryview(read_file(source.path)), []) if source.model is None else _converted(source, target)
    network, listed, quirks = read_armnn(source.path, data)
    for note in notes:
        network.note(note)
    return Contents(network, listed, quirks, len(data))


def _converted(source: Source, target: Target) -> tuple[memoryview, list[str]]:
    compiled = compile_network(source.build(), target, check=False)
    return compiled.data, compiled.network.notes
