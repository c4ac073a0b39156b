"""Bytes to network, whichever release or converter wrote them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv import layers as kinds
from armconv.errors import MALFORMED, ConversionError, require
from armconv.graph import DataType, InputSlot, Kind, Layer, Network, OutputSlot, Quantization, TensorInfo
from armconv.serializer import descriptors, schema
from armconv.serializer.codec import Decoder, Values
from armconv.serializer.layer_table import ROW_OF_TAG, Row

_SUPERSEDED_TYPES = {2: DataType.QAsymmU8, 5: DataType.QSymmS16}


def deserialize(data: bytes | memoryview) -> Network:
    """The network in a file, not yet validated. Its weights are views of `data`."""
    try:
        return _Reader(Decoder(memoryview(data))).read()
    except MALFORMED as error:
        raise ConversionError(f"this is no .armnn file, or a damaged one ({error})") from error


def _tensor_info(values: Values) -> TensorInfo:
    dtype = _SUPERSEDED_TYPES.get(values["type"]) or DataType(values["type"])
    shape = (1,) if values["dimensionality"] == schema.SCALAR_DIMENSIONALITY else values["dimensions"]
    require(values["dimensionality"] and shape and all(shape), "a tensor has no static shape")
    if values["scales"] and (dtype.is_quantized or dtype is DataType.Signed32):
        return TensorInfo(shape, dtype, Quantization(values["scales"], axis=values["axis"]))
    # Arm NN writes a scale of 0 for a tensor that has none.
    if dtype.is_quantized or (dtype is DataType.Signed32 and values["scale"]):
        return TensorInfo(shape, dtype, Quantization(values["scale"], values["offset"]))
    return TensorInfo(shape, dtype)


class _Reader:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._network = Network()
        self._graph = decoder.table(schema.GRAPH, decoder.follow(0))
        self._features = self._graph["features"] or {}

    def read(self) -> Network:
        require(self._graph["layers"], "this is no .armnn file: it lists no layers")
        records = [self._record(entry) for entry in self._graph["layers"]]
        layers = [self._layer(position, *record) for position, record in enumerate(records)]
        for layer, (row, values, base) in zip(layers, records, strict=True):
            self._connect(layer, base["inputs"] or (), layers)
            self._attach_embedded(layer, values["parameters"] if row.grouped else values)
            if isinstance(layer.kind, kinds.Concat):
                descriptors.check_concat_origins(layer, values["descriptor"])
        self._check_listed(self._network.inputs, self._graph["input_ids"], layers)
        self._check_listed(self._network.outputs, self._graph["output_ids"], layers)
        return self._network

    def _record(self, entry: Values) -> tuple[Row, Values, Values]:
        require(entry["tag"] in ROW_OF_TAG, f"it has a layer of an unknown kind, number {entry['tag']}")
        row = ROW_OF_TAG[entry["tag"]]
        values = self._decoder.table(row.table, entry["layer"])
        return row, values, values["base"].get("base") or values["base"] if values["base"] else {}

    def _layer(self, position: int, row: Row, values: Values, base: Values) -> Layer:
        require(base["index"] == position, f"the layer at position {position} has the index {base['index']}")
        outputs = [_tensor_info(slot["info"]) for slot in base["outputs"] or ()]
        kind: Kind
        if row.kind is kinds.Constant:
            kind = self._constant(values["value"])
        elif row.kind is kinds.Input or row.kind is kinds.Output:
            kind = row.kind(values["base"]["binding_id"])
        else:
            require(values.get("descriptor", True), f"the {row.kind.__name__} layer {base['name']!r} has no descriptor")
            kind = descriptors.make_kind(row, values.get("descriptor", {}), outputs)
        stated = getattr(kind, "count", getattr(kind, "input_count", 0))
        fits = len(outputs) == kind.output_count and stated <= len(base["inputs"] or ()) <= len(kind.input_names)
        require(fits, f"the {kind.name} layer {base['name']!r} has the wrong number of slots")
        layer = self._network.add(kind, name=base["name"] or "")
        for slot, info in zip(layer.outputs, outputs, strict=True):
            slot.info = info
        return layer

    def _constant(self, values: Values) -> kinds.Constant:
        info = _tensor_info(values["info"])
        require(
            values["payload_tag"] == schema.PAYLOAD_TAGS[info.dtype.numpy.itemsize], f"{info} has the wrong payload"
        )
        stored = np.dtype("uint8") if info.dtype is DataType.Boolean else info.dtype.numpy
        value = self._decoder.array(values["payload"]["data"], stored)
        require(value.size == info.size, f"a constant of {info} holds {value.size} values")
        return kinds.Constant(value.astype(info.dtype.numpy, copy=False).reshape(info.shape), info)

    def _connect(self, layer: Layer, slots: Sequence[Values], layers: Sequence[Layer]) -> None:
        for values in slots:
            producer, index = values["connection"]
            source: OutputSlot = layers[producer].outputs[index]
            if values["overridden"] and (info := _tensor_info(values["info"])) != source.info:
                source = self._network.add(kinds.Reinterpret(info), source).output
            source.connect(layer.inputs[values["index"]])

    def _attach_embedded(self, layer: Layer, tensors: Values) -> None:
        """Weights are inputs where the file has slots for them; its feature version is not reliable."""
        for slot, role in zip(layer.inputs, layer.kind.input_names, strict=True):
            if slot.connection is None and tensors.get(role):
                constant = self._constant(tensors[role])
                if role == "weights" and not self._features.get("new_depthwise_layout"):
                    constant = _from_old_layout(constant, slot)
                self._network.add(constant, name=f"{layer.name}.{role}").output.connect(slot)

    def _check_listed(self, bound: Sequence[Layer], listed: Sequence[int] | None, layers: Sequence[Layer]) -> None:
        ids = set(listed or ())
        if not self._features.get("binding_ids"):
            ids = {layers[index].binding_id for index in ids}
        for layer in bound:
            require(layer.binding_id in ids, f"{layer} is missing from the file's list of bindings")


def _from_old_layout(weights: kinds.Constant, reader: InputSlot) -> kinds.Constant:
    """Depthwise weights were [M, I, H, W]."""
    if not isinstance(reader.owner.kind, kinds.DepthwiseConvolution2d):
        return weights
    value = weights.value.transpose(2, 3, 1, 0).reshape(1, *weights.value.shape[2:], -1)
    quantization = weights.info.quantization
    if quantization.axis is not None:
        quantization = Quantization(quantization.scales, axis=3)
    return kinds.Constant(value, TensorInfo(value.shape, weights.info.dtype, quantization))
