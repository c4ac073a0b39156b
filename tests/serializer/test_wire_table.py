"""The wire table against the published facts of the format: tags, slots, types, defaults and enum values."""

import json
import re
from pathlib import Path

import pytest

from armconv import DataType
from armconv.serializer import schema
from armconv.serializer.layer_table import ROWS
from armconv.serializer.schema import Scalar, Table, Vector

WIRE_FORMAT = Path(__file__).resolve().parents[3] / "shared/format/wire-format.json"
# Fields at the end of a table that Arm NN neither needs nor, but for the first, reads.
LEFT_OUT = {"TensorInfo": 2, "ViewsDescriptor": 2}


@pytest.fixture(scope="module")
def wire():
    if not WIRE_FORMAT.exists():
        pytest.skip("needs ../shared/format/wire-format.json, the facts of Arm NN's schema")
    return json.loads(WIRE_FORMAT.read_text())


def assert_table(wire, table, name):
    published = sorted(wire["tables"][name].items(), key=lambda item: item[1][0])
    slots = {slot: (field, written, default) for field, (slot, written, default, _) in published}
    fields = dict(enumerate(table.fields))
    assert set(slots) <= set(range(len(fields) + LEFT_OUT.get(name, 0))), name
    for slot, field in fields.items():
        if field.name == "payload_tag" or (name, field.name) == ("AnyLayer", "tag"):
            continue
        _, written, default = slots[slot]
        assert_type(wire, field.type, written)
        if isinstance(field.type, Scalar | type):
            assert field.default == default, (name, field.name)


def assert_type(wire, ours, written):
    if isinstance(ours, Vector):
        assert_type(wire, ours.element, re.fullmatch(r"\[(.*)\]", written)[1])
    elif isinstance(ours, Table):
        assert written in wire["unions"] or assert_table(wire, ours, written) is None
    elif isinstance(ours, type):
        assert {member.name: member.value for member in ours} == wire["enums"][written]["values"]
        assert wire["enums"][written]["bytes"] == 1
    elif isinstance(ours, Scalar):
        assert ours.name.lower() == wire["enums"].get(written, {"type": written})["type"]
    else:
        names = {
            schema.STRING: "string",
            schema.PAIRS: "[u32]",
            schema.CONNECTION: "Connection",
            schema.REFERENCE: "Layer",
        }
        assert names[ours] == written


def test_has_every_layer_with_its_tag_and_type(wire):
    assert {f"{row.kind.__name__}Layer": row.tag for row in ROWS} == wire["unions"]["Layer"]
    assert {row.kind.__name__: row.type_id for row in ROWS} == wire["enums"]["LayerType"]["values"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.kind.__name__)
def test_layer_tables(wire, row):
    assert_table(wire, row.table, f"{row.kind.__name__}Layer")


@pytest.mark.parametrize("row", [row for row in ROWS if row.grouped], ids=lambda row: row.kind.__name__)
def test_lstm_parameters_are_in_order(wire, row):
    """They all have one type, so only their names can tell."""
    published = wire["tables"][wire["tables"][f"{row.kind.__name__}Layer"]["inputParams"][1]]
    names = [
        re.sub("Weights|Gate", "", name).lower() for name in sorted(published, key=lambda name: published[name][0])
    ]
    assert [name.replace("_", "") for name in row.embedded] == names


def test_graph_and_shared_values(wire):
    assert_table(wire, schema.GRAPH, wire["root"])
    assert wire["file_identifier"] == schema.IDENTIFIER.decode()
    assert {dtype.name: dtype.value for dtype in DataType}.items() <= wire["enums"]["DataType"]["values"].items()
    payloads = [wire["unions"]["ConstTensorData"][f"{size}Data"] for size in ("Byte", "Short", "Int", "Long")]
    assert dict(zip((1, 2, 4, 8), payloads, strict=True)) == schema.PAYLOAD_TAGS


@pytest.mark.parametrize("release", ["20.08", "21.02", "23.08"])
def test_first_releases(wire, release):
    later = {f"{row.kind.__name__}Layer" for row in ROWS if row.kind.since > release}
    # 20.08 has this one in its schema, but cannot load it.
    assert later - {"ElementwiseUnaryLayer"} == set(wire["older"][release]["absent"]["union_members"]["Layer"])
