"""Writes files that the serializer never would, by changing the tables of one that it did."""

from armconv.serializer import schema, serialize
from armconv.serializer.decoder import Decoder
from armconv.serializer.encoder import Encoder
from armconv.serializer.layer_table import ROW_OF_TAG
from armconv.serializer.tensors import read_constant, write_constant


class Tables:
    """A file as dictionaries: `graph`, and `layers` by name."""

    def __init__(self, network, release="23.08"):
        self._decoder = Decoder(serialize(network, release))
        self.graph = self._decoder.table(schema.GRAPH, self._decoder.follow(0))
        self._rows = [ROW_OF_TAG[entry["tag"]] for entry in self.graph["layers"]]
        positions = [entry["layer"] for entry in self.graph["layers"]]
        tables = [self._decoder.table(row.table, at) for row, at in zip(self._rows, positions, strict=True)]
        self.layers = {table["base"].get("base", table["base"])["name"]: table for table in tables}

    def base(self, name):
        return self.layers[name]["base"].get("base", self.layers[name]["base"])

    def output_info(self, name):
        return self.base(name)["outputs"][0]["info"]

    def to_bytes(self):
        encoder, entries = Encoder(), []
        for row, table in zip(self._rows, self.layers.values(), strict=True):
            holder = table["parameters"] if row.grouped else table
            moved = {role: self._moved(encoder, holder[role]) for role in row.embedded if holder[role]}
            entries.append({"tag": row.tag, "layer": encoder.table(row.table, table | moved | {"parameters": moved})})
        return bytes(encoder.finish(encoder.table(schema.GRAPH, self.graph | {"layers": entries})).joined())

    def _moved(self, encoder, tensor):
        return tensor | {"payload": write_constant(encoder, read_constant(self._decoder, tensor))["payload"]}
