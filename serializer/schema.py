"""A small language for FlatBuffer schemas, and the tables of the .armnn format that all layers share."""

from __future__ import annotations

import struct
from enum import Enum, IntEnum
from functools import cached_property
from typing import Any

from armconv.base.frozen import frozen, frozen_by_identity

IDENTIFIER = b"ARMN"
# The limits of the FlatBuffers verifier, which Arm NN runs first.
MAX_BYTES = 2**31 - 1
MAX_TABLES = 1_000_000
# Offsets, and the lengths of vectors, are 32-bit.
OFFSET_BYTES = 4
# A vtable is 16-bit numbers: its own size, the table's size, and then the offset of each field.
VTABLE_HEADER_BYTES = 4
VTABLE_ENTRY_BYTES = 2

# The contents of a table, by field name.
Values = dict[str, Any]


class Scalar(Enum):
    """A FlatBuffer scalar type. Its `code` is its format character in the struct module."""

    BOOL = "?"
    U8 = "B"
    I8 = "b"
    U32 = "I"
    I32 = "i"
    F32 = "f"

    def __init__(self, code: str) -> None:
        self.code = code
        self.size = struct.calcsize(f"<{code}")


class Special(Enum):
    """The field types that the encoder and the decoder handle one by one."""

    STRING = "string"
    PAIRS = "a vector of u32, taken two at a time"
    CONNECTION = "an inline struct of two u32"
    REFERENCE = "the position of something that the caller writes or reads"


@frozen
class Vector:
    """A FlatBuffer vector of one type."""

    element: Scalar | Table


@frozen_by_identity
class Field:
    """A field of a table. An IntEnum type is stored as an I8, and a scalar that equals `default` is left out.

    In a descriptor, `name` is a field of the kind, with any indexes after dots: pads.1.0 is kind.pads[1][0].
    """

    name: str
    type: FieldType
    default: Any = 0

    @cached_property
    def scalar(self) -> Scalar | None:
        """The scalar type that it is stored as, or None if it is not a scalar or an enum."""
        if isinstance(self.type, Scalar):
            return self.type
        return I8 if isinstance(self.type, type) else None


class Table:
    """A FlatBuffer table. A field's position is its slot in the vtable."""

    def __init__(self, *fields: Field) -> None:
        self.fields = fields


FieldType = Scalar | type[IntEnum] | Special | Vector | Table

BOOL = Scalar.BOOL
U8 = Scalar.U8
I8 = Scalar.I8
U32 = Scalar.U32
I32 = Scalar.I32
F32 = Scalar.F32
STRING = Special.STRING
PAIRS = Special.PAIRS
CONNECTION = Special.CONNECTION
REFERENCE = Special.REFERENCE

TENSOR_INFO = Table(
    Field("dimensions", Vector(U32)),
    Field("type", I8),
    Field("scale", F32, 1.0),
    Field("offset", I32),
    Field("scales", Vector(F32)),
    Field("axis", U32),
    Field("dimensionality", U32, 1),
)
# The other values are 0 for an unknown shape, and 1 for a shape with dimensions.
SCALAR_DIMENSIONALITY = 2
PAYLOAD = Table(Field("data", REFERENCE))
# The union tag of a constant's data, by the bytes per element.
PAYLOAD_TAGS = {1: 1, 2: 2, 4: 3, 8: 4}
CONST_TENSOR = Table(Field("info", TENSOR_INFO), Field("payload_tag", U8), Field("payload", PAYLOAD))
INPUT_SLOT = Table(
    Field("index", U32), Field("connection", CONNECTION), Field("overridden", BOOL), Field("info", TENSOR_INFO)
)
OUTPUT_SLOT = Table(Field("index", U32), Field("info", TENSOR_INFO))
LAYER_BASE = Table(
    Field("index", U32),
    Field("name", STRING),
    Field("type_id", U32),
    Field("inputs", Vector(INPUT_SLOT)),
    Field("outputs", Vector(OUTPUT_SLOT)),
)
BINDABLE_BASE = Table(Field("base", LAYER_BASE), Field("binding_id", I32))
ANY_LAYER = Table(Field("tag", U8), Field("layer", REFERENCE))
FEATURES = Table(Field("binding_ids", U32), Field("new_depthwise_layout", U32), Field("weights_as_inputs", U32))
GRAPH = Table(
    Field("layers", Vector(ANY_LAYER)),
    Field("input_ids", Vector(I32)),
    Field("output_ids", Vector(I32)),
    Field("features", FEATURES),
)
