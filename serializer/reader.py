"""Reads the network in a .armnn file, whichever release or converter wrote it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armconv.base.errors import MALFORMED, ConversionError, require
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, Network, TensorInfo
from armconv.serializer import descriptors, schema, tensors
from armconv.serializer.decoder import Decoder
from armconv.serializer.quirk_detection import find_quirks
from armconv.serializer.quirks import Quirks
from armconv.serializer.reconciling import reconcile
from armconv.serializer.record_trailer import read_record_trailer
from armconv.serializer.records import LayerRecord, read_record
from armconv.serializer.schema import Values


class StoredNetwork(NamedTuple):
    """What a file holds."""

    network: Network
    # The layers in the file's own list. The network also has one for each embedded constant and overridden slot.
    listed: list[Layer]
    quirks: Quirks


def deserialize(data: bytes | memoryview) -> Network:
    """The network in a file, not yet validated. Its weights are views of `data`, and the listed layers come first."""
    return read_stored(data).network


def read_stored(data: bytes | memoryview) -> StoredNetwork:
    """The network in a file, as `deserialize` gives it, with the file's list of layers and its quirks."""
    try:
        stored = _Reader(Decoder(memoryview(data))).read()
    except MALFORMED as error:
        raise ConversionError(f"this is not a .armnn file, or it is damaged ({error})") from error
    stored.network.record = read_record_trailer(memoryview(data), stored.network)
    return stored


class _Reader:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._network = Network()
        self._graph = decoder.table(schema.GRAPH, decoder.follow(0))
        self._features = self._graph["features"] or {}
        self._by_index: dict[int, Layer] = {}
        self._bound_names: set[tuple[type[Kind], str]] = set()

    def read(self) -> StoredNetwork:
        require(self._graph["layers"], "this is not a .armnn file: it lists no layers")
        records: dict[Layer, LayerRecord] = {}
        for entry in self._graph["layers"]:
            record = read_record(self._decoder, entry)
            records[self._add_layer(record)] = record
        for layer, record in records.items():
            self._connect(layer, record.inputs)
            self._attach_embedded(layer, record.embedded)
        self._check_listed(self._network.inputs, self._graph["input_ids"])
        self._check_listed(self._network.outputs, self._graph["output_ids"])
        scalars = {layer for layer, record in records.items() if any(map(tensors.is_scalar, record.outputs))}
        found = reconcile(self._network, scalars)
        for layer, record in records.items():
            if isinstance(layer.kind, layers.Concat):
                descriptors.check_concat_origins(layer, record.descriptor)
        found += find_quirks(records, self._features)
        return StoredNetwork(self._network, list(records), found)

    def _add_layer(self, record: LayerRecord) -> Layer:
        outputs = list(map(tensors.read_info, record.outputs))
        kind = self._kind(record, outputs)
        _check_slot_counts(kind, record)
        layer = self._network.add(kind, name=self._name(kind, record.name))
        for slot, info in zip(layer.outputs, outputs, strict=True):
            slot.info = info
        if not record.aliases_producer:
            if record.layer_index in self._by_index:
                raise ConversionError(f"two layers have the index {record.layer_index}")
            self._by_index[record.layer_index] = layer
        return layer

    def _kind(self, record: LayerRecord, outputs: Sequence[TensorInfo]) -> Kind:
        row = record.row
        if row.kind is layers.Constant:
            return self._constant(record, outputs[0])
        if row.kind is layers.Input or row.kind is layers.Output:
            return row.kind(record.values["base"]["binding_id"])
        return descriptors.make_kind(row, record.descriptor, outputs)

    def _constant(self, record: LayerRecord, output: TensorInfo) -> layers.Constant:
        constant = tensors.read_constant(self._decoder, record.values["value"])
        if constant.info.size == output.size and constant.info.dtype is output.dtype:
            # The output slot's shape and quantization are the ones that count.
            return layers.Constant(constant.value.reshape(output.shape), output)
        if output.dtype is DataType.Signed64:
            # A 64-bit bias, which was read as Signed32.
            return constant
        raise ConversionError(f"a Constant layer holds {constant.info}, but its output is {output}")

    def _name(self, kind: Kind, written: str) -> str:
        """The layer's name. Arm NN lets bindings share a name, or have none, but here they need a unique one."""
        if not isinstance(kind, layers.Input | layers.Output):
            return written
        name = written
        if not written or (type(kind), written) in self._bound_names:
            name = f"{written or kind.name.lower()}_{kind.binding_id}"
            self._network.note(f"The {kind.name} with the binding id {kind.binding_id} is now called {name!r}.")
        self._bound_names.add((type(kind), name))
        return name

    def _connect(self, layer: Layer, slots: Sequence[Values]) -> None:
        for values in slots:
            producer, index = values["connection"]
            if producer not in self._by_index:
                raise ConversionError(f"{layer} reads layer {producer}, which the file lacks")
            source = self._by_index[producer].outputs[index]
            info = tensors.read_info(values["info"]) if values["overridden"] else None
            if info is not None and info != source.info:
                source = self._network.add(layers.Reinterpret(info), source).output
            source.connect(layer.inputs[values["index"]])

    def _attach_embedded(self, layer: Layer, embedded: Values) -> None:
        """Connect each input that has no slot in the file to the constant embedded for it."""
        # The slots decide, since the feature version that should say where weights are is not reliable.
        for slot, role in zip(layer.inputs, layer.kind.input_names, strict=True):
            if slot.connection is not None:
                continue
            constant = self._embedded_constant(layer, role, embedded)
            if constant is not None:
                self._network.add(constant, name=f"{layer.name}.{role}").output.connect(slot)

    def _embedded_constant(self, layer: Layer, role: str, embedded: Values) -> layers.Constant | None:
        if role == "projection_bias" and role not in embedded:
            # The file may leave out this bias, but the kind always has it.
            rows = tensors.read_constant(self._decoder, embedded["projection"]).info.shape[:1]
            info = tensors.read_info(embedded["cell_bias"]["info"]).with_shape(rows)
            return layers.Constant(np.zeros(rows, info.dtype.numpy), info)
        if role not in embedded:
            return None
        constant = tensors.read_constant(self._decoder, embedded[role])
        is_depthwise = role == "weights" and isinstance(layer.kind, layers.DepthwiseConvolution2d)
        if is_depthwise and not self._features.get("new_depthwise_layout"):
            return tensors.from_old_depthwise_layout(constant)
        return constant

    def _check_listed(self, bound: Sequence[Layer], listed: Sequence[int] | None) -> None:
        """Refuse an Input or Output layer that the file's list of inputs or outputs lacks."""
        ids = set(listed or ())
        if not self._features.get("binding_ids"):
            # Old files list layer indexes.
            ids = {self._by_index[index].binding_id for index in ids}
        for layer in bound:
            require(layer.binding_id in ids, f"{layer} is missing from the file's list of bindings")


def _check_slot_counts(kind: Kind, record: LayerRecord) -> None:
    inputs = len(record.inputs)
    outputs = len(record.outputs)
    # A damaged count may be huge, so it is checked before `input_names` builds a tuple of that length.
    fits = _stated_input_count(kind) <= inputs <= len(kind.input_names) and outputs == kind.output_count
    if not fits:
        raise ConversionError(
            f"the {kind.name} layer {record.name!r} has the wrong number of slots: {inputs} inputs, {outputs} outputs"
        )


def _stated_input_count(kind: Kind) -> int:
    """The number of inputs in the descriptor, or 0 if it has none."""
    if isinstance(kind, layers.Concat | layers.Stack):
        return kind.count
    return kind.input_count if isinstance(kind, layers.StandIn) else 0
