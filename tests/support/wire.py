"""Reads a few facts from a .armnn file without armconv's own reader, which may refuse or repair what a test wrote."""

import struct
from pathlib import Path

WIRE_DTYPES = ["float16", "float32", "uint8", "int32", "bool", "int16", "uint8", "int16", "int8", "int8", "int64"]
INPUT_LAYER, OUTPUT_LAYER = 9, 11  # tags in the Layer union


def _field(data, table, slot):
    vtable = table - struct.unpack_from("<i", data, table)[0]
    entry = 4 + 2 * slot
    present = entry < struct.unpack_from("<H", data, vtable)[0]
    offset = struct.unpack_from("<H", data, vtable + entry)[0] if present else 0
    return offset and table + offset


def _follow(data, position):
    return position + struct.unpack_from("<I", data, position)[0]


def _child(data, table, slot):
    return _follow(data, _field(data, table, slot))


def _layers(data):
    vector = _child(data, _follow(data, 0), 0)
    for i in range(struct.unpack_from("<I", data, vector)[0]):
        entry = _follow(data, vector + 4 + 4 * i)
        yield data[_field(data, entry, 0)], _child(data, entry, 1)


def layer_tags(model):
    """The Layer union tag of every layer, in file order."""
    return [tag for tag, _ in _layers(Path(model).read_bytes())]


def _bound(data, tag):
    """By name, the binding id and the LayerBase position of the input or the output layers, in binding id order."""
    found = []
    for bindable in (_child(data, layer, 0) for kind, layer in _layers(data) if kind == tag):
        base = _child(data, bindable, 0)
        text = _child(data, base, 1)
        name = data[text + 4 : text + 4 + struct.unpack_from("<I", data, text)[0]].decode()
        id_at = _field(data, bindable, 1)
        found.append((id_at and struct.unpack_from("<i", data, id_at)[0], name, base))
    return {name: (binding_id, base) for binding_id, name, base in sorted(found)}


def bindings(model):
    """For the input and for the output layers, the binding ids by name, in their order."""
    data = Path(model).read_bytes()
    sides = (_bound(data, tag) for tag in (INPUT_LAYER, OUTPUT_LAYER))
    return [{name: binding_id for name, (binding_id, _) in side.items()} for side in sides]


def input_dtypes(model):
    """The NumPy type that each input takes."""
    data = Path(model).read_bytes()
    dtypes = {}
    for name, (_, base) in _bound(data, INPUT_LAYER).items():
        info = _child(data, _follow(data, _child(data, base, 4) + 4), 1)
        type_at = _field(data, info, 1)
        dtypes[name] = WIRE_DTYPES[type_at and data[type_at]]
    return dtypes
