"""Bytes to network, whichever release or converter wrote them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from armconv import layers
from armconv.errors import MALFORMED, ConversionError, require
from armconv.graph import DataType, Kind, Layer, Network, TensorInfo
from armconv.layers.recurrent import LstmFamily
from armconv.serializer import descriptors, quirks, schema, tensors
from armconv.serializer.codec import Decoder, Values
from armconv.serializer.layer_table import ROW_OF_TAG, WEIGHTS_MAY_BE_INPUTS, Row
from armconv.serializer.quirks import Quirk, Quirks
from armconv.serializer.reconciling import reconcile


class StoredNetwork(NamedTuple):
    """`listed` are the layers of the file's own list. The network adds embedded weights and overridden slots."""

    network: Network
    listed: list[Layer]
    quirks: Quirks


def deserialize(data: bytes | memoryview) -> Network:
    """The network in a file, not yet validated. Its weights are views of `data`, and the listed layers come first."""
    return read_stored(data).network


def read_stored(data: bytes | memoryview) -> StoredNetwork:
    try:
        return _Reader(Decoder(memoryview(data))).read()
    except MALFORMED as error:
        raise ConversionError(f"this is no .armnn file, or a damaged one ({error})") from error


class _Record(NamedTuple):
    """One listed layer: its row, its own table, and its LayerBase."""

    row: Row
    values: Values
    base: Values

    @property
    def inputs(self) -> Sequence[Values]:
        return self.base["inputs"] or ()

    @property
    def poses_as_producer(self) -> bool:
        """Whether it is an Output that bears its producer's index and output slots, for old loaders."""
        return self.row.kind is layers.Output and bool(self.base["outputs"])

    @property
    def outputs(self) -> list[Values]:
        return [] if self.poses_as_producer else [slot["info"] for slot in self.base["outputs"] or ()]

    @property
    def embedded(self) -> Values:
        holder = self.values["parameters"] if self.row.grouped else self.values
        return {role: holder[role] for role in self.row.embedded if holder[role]}


class _Reader:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._network = Network()
        self._graph = decoder.table(schema.GRAPH, decoder.follow(0))
        self._features = self._graph["features"] or {}
        self._by_index: dict[int, Layer] = {}
        self._bound_names: set[tuple[type[Kind], str]] = set()

    def read(self) -> StoredNetwork:
        require(self._graph["layers"], "this is no .armnn file: it lists no layers")
        records = {self._add_layer(record): record for record in map(self._record, self._graph["layers"])}
        for layer, record in records.items():
            self._connect(layer, record.inputs)
            self._attach_embedded(layer, record.embedded)
        self._check_listed(self._network.inputs, self._graph["input_ids"])
        self._check_listed(self._network.outputs, self._graph["output_ids"])
        scalars = {layer for layer, record in records.items() if any(map(tensors.is_scalar, record.outputs))}
        found = reconcile(self._network, scalars)
        for position, (layer, record) in enumerate(records.items()):
            if isinstance(layer.kind, layers.Concat):
                descriptors.check_concat_origins(layer, record.values["descriptor"])
            found += [(layer, quirk) for quirk in self._quirks(position, layer, record)]
        found += [(layer, quirks.OUTPUT_SLOT) for layer in self._mistyped_outputs(records)]
        return StoredNetwork(self._network, list(records), found)

    def _record(self, entry: Values) -> _Record:
        require(entry["tag"] in ROW_OF_TAG, f"it has a layer of an unknown kind, number {entry['tag']}")
        row = ROW_OF_TAG[entry["tag"]]
        values = self._decoder.table(row.table, entry["layer"])
        return _Record(row, values, values["base"]["base"] if row.is_bindable else values["base"])

    def _add_layer(self, record: _Record) -> Layer:
        outputs = list(map(tensors.read_info, record.outputs))
        kind = self._kind(record, outputs)
        # A count is checked before anything is made that many times.
        stated = getattr(kind, "count", getattr(kind, "input_count", 0))
        fits = len(outputs) == kind.output_count and stated <= len(record.inputs) <= len(kind.input_names)
        require(fits, f"the {kind.name} layer {record.base['name']!r} has the wrong number of slots")
        layer = self._network.add(kind, name=self._name(kind, record.base["name"] or ""))
        for slot, info in zip(layer.outputs, outputs, strict=True):
            slot.info = info
        index = record.base["index"]
        if not record.poses_as_producer:
            require(self._by_index.setdefault(index, layer) is layer, f"two layers have the index {index}")
        return layer

    def _kind(self, record: _Record, outputs: Sequence[TensorInfo]) -> Kind:
        row, values, base = record
        if row.kind is layers.Constant:
            constant = tensors.read_constant(self._decoder, values["value"])
            # The output slot's quantization is the one that counts.
            same = (constant.info.size, constant.info.dtype) == (outputs[0].size, outputs[0].dtype)
            require(same or outputs[0].dtype is DataType.Signed64, f"a constant of {constant.info} gives {outputs[0]}")
            return layers.Constant(constant.value.reshape(outputs[0].shape), outputs[0]) if same else constant
        if row.kind is layers.Input or row.kind is layers.Output:
            return row.kind(values["base"]["binding_id"])
        descriptor = values.get("descriptor", {})
        require(descriptor is not None, f"the {row.kind.__name__} layer {base['name']!r} has no descriptor")
        return descriptors.make_kind(row, descriptor, outputs)

    def _name(self, kind: Kind, written: str) -> str:
        """Arm NN lets bindings share a name, or have none, but here they are fed and fetched by it."""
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
            require(producer in self._by_index, f"{layer} reads layer {producer}, which the file lacks")
            source = self._by_index[producer].outputs[index]
            if values["overridden"] and (info := tensors.read_info(values["info"])) != source.info:
                source = self._network.add(layers.Reinterpret(info), source).output
            source.connect(layer.inputs[values["index"]])

    def _attach_embedded(self, layer: Layer, embedded: Values) -> None:
        """Weights are inputs where the file has slots for them; its feature version is not reliable."""
        for slot, role in zip(layer.inputs, layer.kind.input_names, strict=True):
            if slot.connection is None and (constant := self._embedded_constant(layer, role, embedded)):
                self._network.add(constant, name=f"{layer.name}.{role}").output.connect(slot)

    def _embedded_constant(self, layer: Layer, role: str, embedded: Values) -> layers.Constant | None:
        if role == "projection_bias" and role not in embedded:
            rows = tensors.read_constant(self._decoder, embedded["projection"]).info.shape[:1]
            info = tensors.read_info(embedded["cell_bias"]["info"]).with_shape(rows)
            return layers.Constant(np.zeros(rows, info.dtype.numpy), info)
        if role not in embedded:
            return None
        constant = tensors.read_constant(self._decoder, embedded[role])
        depthwise = role == "weights" and isinstance(layer.kind, layers.DepthwiseConvolution2d)
        old = depthwise and not self._features.get("new_depthwise_layout")
        return tensors.from_old_depthwise_layout(constant) if old else constant

    def _check_listed(self, bound: Sequence[Layer], listed: Sequence[int] | None) -> None:
        ids = set(listed or ())
        if not self._features.get("binding_ids"):
            ids = {self._by_index[index].binding_id for index in ids}
        for layer in bound:
            require(layer.binding_id in ids, f"{layer} is missing from the file's list of bindings")

    def _mistyped_outputs(self, records: Mapping[Layer, _Record]) -> list[Layer]:
        """The Outputs whose type is not in slot k of the first layer with their producer's index."""
        first_with_index = {record.base["index"]: record for record in reversed(list(records.values()))}
        mistyped = []
        for position, layer in enumerate(self._network.outputs):
            producer, slot = records[layer].inputs[0]["connection"]
            slots = first_with_index[producer].base["outputs"]
            if max(position, slot) >= len(slots) or slots[position]["info"] != slots[slot]["info"]:
                mistyped.append(layer)
        return mistyped

    def _quirks(self, position: int, layer: Layer, record: _Record) -> list[Quirk]:
        kind, descriptor, embedded = layer.kind, record.values.get("descriptor", {}), record.embedded
        is_new_layout = self._features.get("new_depthwise_layout")
        has_weights, has_weight_slots = isinstance(kind, WEIGHTS_MAY_BE_INPUTS), len(record.inputs) > 1
        declares_weight_slots = bool(self._features.get("weights_as_inputs"))
        is_constant = isinstance(kind, layers.Constant)
        present = {
            quirks.INDEX_IS_NOT_POSITION: record.base["index"] != position and not record.poses_as_producer,
            quirks.UNTAGGED_PAYLOAD: not all(tensor["payload_tag"] for tensor in embedded.values()),
            quirks.CONSTANT_IN_OLD_LAYOUT: is_constant and not is_new_layout and not _survives_permuting(layer),
            quirks.WIDE_BIAS: is_constant and layer.output.info.dtype is not tensors.read_info(record.outputs[0]).dtype,
            quirks.NEW_DEPTHWISE_LAYOUT: isinstance(kind, layers.DepthwiseConvolution2d) and is_new_layout,
            quirks.WEIGHTS_AS_INPUTS: has_weights and has_weight_slots,
            quirks.WEIGHTS_MISDECLARED: has_weights and has_weight_slots != declares_weight_slots,
            quirks.CONCAT_AXIS: isinstance(kind, layers.Concat) and descriptor["_axis"] != kind.axis,
            quirks.NEGATIVE_STACK_AXIS: isinstance(kind, layers.Stack) and descriptor["_axis"] != kind.axis,
            quirks.MISSING_LSTM_PARAMETER: isinstance(kind, LstmFamily) and not _demanded(kind) <= embedded.keys(),
        }
        return [quirk for quirk, is_present in present.items() if is_present]


def _survives_permuting(constant: Layer) -> bool:
    """Whether its readers get the same values after the loader has permuted it as old depthwise weights."""
    is_flat = constant.output.info.shape[:-1] == (1, 1, 1)
    return is_flat and all(isinstance(reader.kind, layers.Reshape) for reader in constant.consumers)


def _demanded(kind: LstmFamily) -> set[str]:
    return {*kind.parameter_names, *descriptors.unused_parameters(kind)}
