"""What a .armnn file holds or, for any other model, what the file that `convert` writes would hold.

The compiler is imported only for the other models.
"""

from __future__ import annotations

from dataclasses import dataclass

from armconv.api.sources.opening import Source, read_armnn
from armconv.api.sources.parsing import advising, parse, parse_for_file
from armconv.base.files import read_file
from armconv.compiler.goal import Goal
from armconv.ir.graph import Layer, Network
from armconv.serializer.quirks import Quirks
from armconv.serializer.reader import StoredNetwork
from armconv.serializer.writer import Conventions, written_layers

# The reason for `Options.refuse`.
ON_A_CONVERTED_FILE = "on a .armnn file, which is taken as it is"


@dataclass(frozen=True)
class Contents:
    """A file, read. `layers` are those that it lists, in its order: no embedded weights, and no Reinterpret."""

    network: Network
    layers: list[Layer]
    quirks: Quirks
    data: memoryview

    @property
    def size_bytes(self) -> int:
        """The size of the file."""
        return len(self.data)


def read_contents(source: Source, goal: Goal) -> Contents:
    """Read a .armnn file, or convert any other model in memory and read the result, with the conversion's notes."""
    if source.armnn_file:
        data = memoryview(read_file(source.armnn_file))
        notes = []
    else:
        from armconv.compiler.compiling import compile_network

        built = parse_for_file(source, goal)
        with advising(source, goal):
            compiled = compile_network(built, goal, check=False)
        data = compiled.data
        notes = compiled.network.notes
    network, listed, quirks = read_armnn(source.name, data)
    for note in notes:
        network.note(note)
    return Contents(network, listed, quirks, data)


def legalized(source: Source, goal: Goal) -> StoredNetwork:
    """Read a .armnn file, or rewrite any other model for the goal without writing it."""
    if source.armnn_file:
        stored = read_armnn(source.armnn_file)
        goal.change_bindings(stored.network)
        return stored
    from armconv.compiler.pipeline import prepare

    target = goal.target
    network = goal.change_bindings(parse(source, goal))
    with advising(source, goal):
        prepare(network, goal)
    return StoredNetwork(network, written_layers(network, Conventions.choose(network, target.release)), [])
