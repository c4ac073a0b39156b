"""What a .armnn file holds or, for a source model, what the file that `convert` writes would hold."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.api.pipeline import compile_network
from armconv.api.sources import Source
from armconv.files import read_file
from armconv.graph import Layer, Network
from armconv.serializer import schema
from armconv.serializer.codec import Decoder
from armconv.serializer.writer import Conventions, written_layers
from armconv.targets import Target


@dataclass(frozen=True)
class Contents:
    """`layers` are those that the file lists, in its order: no embedded weights, and no Reinterpret."""

    network: Network
    layers: list[Layer]
    size_bytes: int
    new_depthwise_layout: bool


def read_contents(source: Source, target: Target) -> Contents:
    network = source.build()
    if source.model is not None:
        size = len(compile_network(network, target, check=False).data)
        conventions = Conventions.choose(network, target.release)
        return Contents(network, written_layers(network, conventions), size, conventions.new_depthwise_layout)
    data = read_file(source.path)
    decoder = Decoder(memoryview(data))
    graph = decoder.table(schema.GRAPH, decoder.follow(0))
    # The reader adds the listed layers before any other.
    listed = network.layers[: len(graph["layers"])]
    return Contents(network, listed, len(data), bool((graph["features"] or {}).get("new_depthwise_layout")))
