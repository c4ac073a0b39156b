"""Damages a model: its bytes, or one of its values, so that it still parses and reaches the later stages."""

import copy
import enum
import functools
import json
import math
import struct

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from armconv.serializer import deserialize

RECORD_MARK = b"armconv:record:1"
SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 16]
LARGE = [127, 255, -128, 1000, 4096, 65536, 10**6, 10**8, 2**31 - 1, -(2**31), 2**32 - 1, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    6.0,
    1e-3,
    1e-20,
    1e-45,
    1e4,
    1e20,
    3e38,
    -3e38,
    math.inf,
    -math.inf,
    math.nan,
]


def mutate(reader, data, other, chance):
    """`other` is a second model, which lends its parts. `chance` is a random.Random."""
    if chance.random() < 0.8:
        try:
            return _change_values(_OPENERS[reader], data, other, chance)
        except Exception:
            # The model was damaged already, or the new value does not fit its field.
            pass
    return _change_bytes(data, chance)


def _integer(old, chance):
    return chance.choice([chance.choice(SMALL), chance.choice(SMALL), old + 1, old - 1, chance.choice(LARGE)])


def _change_bytes(data, chance):
    at = chance.randrange(len(data) + 1)
    word = chance.choice(
        [
            struct.pack("<I", _integer(0, chance) % 2**32),
            struct.pack("<Q", _integer(0, chance) % 2**64),
            struct.pack("<f", chance.choice(FLOATS)),
            bytes([_integer(0, chance) % 256]),
        ]
    )
    at -= at % len(word)
    return (data[:at] + word + data[at + len(word) :])[: at if chance.random() < 0.05 else len(data)]


def _change_values(open_model, data, other, chance):
    root, pack = open_model(data)
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        places = list(_places(root))
        # By field first, or else the long lists of weights would get every change.
        weights = {label: 4 if isinstance(_get(*place), int | float | bytes) else 1 for label, *place in places}
        (label,) = chance.choices(list(weights), weights.values())
        _, holder, key = chance.choice([place for place in places if place[0] == label])
        lenders = list(_places(open_model(other)[0])) if chance.random() < 0.15 else places
        alike = [_get(*place[1:]) for place in lenders if place[0] == label]
        _change(holder, key, alike, chance)
    return pack()


def _get(holder, key):
    return getattr(holder, key) if isinstance(holder, Message) else holder[key]


def _is_list(value):
    return hasattr(value, "append") and not isinstance(value, bytearray)


def _places(node, label=""):
    """Each value in a tree of messages, objects, dictionaries and lists, as its field's name, its holder and key."""
    if isinstance(node, Message):
        present = [field for field, _ in node.ListFields()]
        # Small messages are options, where a field that is absent matters as much.
        absent = node.DESCRIPTOR.fields if node.DESCRIPTOR.name.endswith("Parameter") else ()
        keys = [field.name for field in (*present, *(field for field in absent if not field.message_type))]
    elif _is_list(node):
        keys = range(len(node))
    else:
        node = node if isinstance(node, dict) else {} if isinstance(node, enum.Enum) else getattr(node, "__dict__", {})
        keys = [key for key in node if node[key] is not None]
    for key in keys:
        value = _get(node, key)
        if isinstance(value, tuple) or (isinstance(value, np.ndarray) and value.dtype != np.uint8):
            node[key] = np.asarray(value).tolist()
        name = f"{label}[]" if isinstance(key, int) else key
        yield name, node, key
        yield from _places(_get(node, key), name)


def _change(holder, key, alike, chance):
    old = _get(holder, key)
    if _is_list(old):
        _change_list(old, [entry for entries in alike for entry in entries], chance)
    elif isinstance(old, Message):
        old.CopyFrom(copy.deepcopy(chance.choice(alike))) if chance.random() < 0.8 else old.Clear()
    elif isinstance(holder, Message):
        setattr(holder, key, _changed(old, alike, chance))
    else:
        holder[key] = _changed(old, alike, chance)


def _change_list(entries, alike, chance):
    match chance.randrange(5) if entries else 0:
        case 0 | 1:
            entries.insert(chance.randrange(len(entries) + 1), copy.deepcopy(chance.choice(alike or SMALL)))
        case 2 | 3:
            del entries[chance.randrange(len(entries))]
        case 4:
            del entries[:]


def _changed(old, alike, chance):
    match old:
        case bool():
            return not old
        case enum.Enum():
            return chance.choice(list(type(old)))
        case int():
            return _integer(old, chance)
        case float():
            return chance.choice([*FLOATS, -old, old * 1000, old / 1000])
        case bytes() if chance.random() < 0.8:
            return _change_bytes(old, chance)
        case np.ndarray():
            return np.frombuffer(_change_bytes(old.tobytes(), chance), np.uint8)
        case str() if chance.random() < 0.2:
            return chance.choice(["", "x", "x0", "y", "y0", "y:1", "^x0", old + "\x1b"])
    return copy.deepcopy(chance.choice(alike))


def _open_tflite(data):
    from tests.tflite.models import Model, schema

    model = Model()
    model.file.table = schema.ModelT.InitFromPackedBuf(data)
    return model.file.table, model.pack


def _open_message(make, data):
    message = make()
    if b"\0" not in data and data.startswith((b"layer", b"node")):
        text_format.Parse(data, message)
        return message, lambda: text_format.MessageToBytes(message)
    message.ParseFromString(data)
    return message, message.SerializeToString


@functools.cache
def _message_class(reader):
    if reader == "onnx":
        from onnx import ModelProto

        return ModelProto
    from armconv.parsers.caffe.schema import NET
    from armconv.parsers.tensorflow.graph_def import GRAPH

    return type((NET if reader == "caffe" else GRAPH).root(text=True))


def _open_armnn(data):
    from tests.serializer.rewriting import Tables

    if data.endswith(RECORD_MARK):
        # Other seeds have the same layers, so only the record is changed.
        flatbuffer, record = split_trailer(data)
        return record, lambda: with_trailer(flatbuffer, record)
    tables = Tables(deserialize(data))
    return [*tables.layers.values()], tables.to_bytes


def split_trailer(data):
    """The FlatBuffer of a file that has a record, and the record's JSON, parsed."""
    end = len(data) - len(RECORD_MARK) - 4
    start = end - struct.unpack_from("<I", data, end)[0]
    return data[:start], json.loads(data[start:end])


def with_trailer(data, record):
    """A FlatBuffer followed by any JSON as its record."""
    text = json.dumps(record).encode()
    return data + text + struct.pack("<I", len(text)) + RECORD_MARK


_OPENERS = {
    "tflite": _open_tflite,
    "armnn": _open_armnn,
    **{
        reader: lambda data, reader=reader: _open_message(_message_class(reader), data)
        for reader in ("onnx", "caffe", "tensorflow")
    },
}
