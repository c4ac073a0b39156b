"""A layer as a file lists it, before it joins a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.serializer.decoder import Decoder
from armconv.serializer.layer_table import ROW_OF_TAG, Row
from armconv.serializer.schema import Values


class LayerRecord(NamedTuple):
    """One listed layer: its kind's row, the values of its own table, and those of its LayerBase table."""

    row: Row
    values: Values
    base: Values

    @property
    def name(self) -> str:
        return self.base["name"] or ""

    @property
    def layer_index(self) -> int:
        """The number by which connections refer to the layer."""
        return int(self.base["index"])

    @property
    def descriptor(self) -> Values:
        """The descriptor table, which is empty for a kind that has none."""
        descriptor: Values | None = self.values.get("descriptor", {})
        if descriptor is None:
            raise ConversionError(f"the {self.row.kind.__name__} layer {self.name!r} has no descriptor")
        return descriptor

    @property
    def inputs(self) -> Sequence[Values]:
        """The table of each input slot."""
        return self.base["inputs"] or ()

    @property
    def aliases_producer(self) -> bool:
        """Whether it is an Output that has its producer's index and output slots, for the sake of old loaders."""
        return self.row.kind is layers.Output and bool(self.base["outputs"])

    @property
    def outputs(self) -> list[Values]:
        """The TensorInfo table of each output slot."""
        if self.aliases_producer:
            return []
        return [slot["info"] for slot in self.base["outputs"] or ()]

    @property
    def embedded(self) -> Values:
        """The ConstTensor table of each constant that is stored inside the layer, by the name of its input."""
        holder = self.values["parameters"] if self.row.grouped else self.values
        return {role: holder[role] for role in self.row.embedded if holder[role]}


def read_record(decoder: Decoder, entry: Values) -> LayerRecord:
    """Read the layer that an entry of the file's list points to."""
    row = ROW_OF_TAG.get(entry["tag"])
    if row is None:
        raise ConversionError(f"it has a layer of an unknown kind, number {entry['tag']}")
    values = decoder.table(row.table, entry["layer"])
    base = values["base"]["base"] if row.is_bindable else values["base"]
    return LayerRecord(row, values, base)
