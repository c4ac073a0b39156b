"""Whatever is written reads back the same, and damage gives ConversionError."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from armconv import ConversionError, DataType, Network, Quantization, TensorInfo, layers
from armconv.serializer import deserialize, serialize
from tests.layers.table import ROWS
from tests.serializer.rewriting import Tables
from tests.support.comparing import assert_same_network

RELEASES = st.sampled_from(["20.08", "21.08", "23.08"])
COMMON_TYPES = [DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8, DataType.Boolean]


@st.composite
def infos(draw):
    shape, dtype = draw(arrays.array_shapes(max_dims=5, max_side=3)), draw(st.sampled_from(DataType))
    if not dtype.is_quantized:
        return TensorInfo(shape, dtype)
    scales, axis = st.floats(2**-30, 2**30, width=32), draw(st.none() | st.integers(0, len(shape) - 1))
    if axis is not None:
        return TensorInfo(shape, dtype, Quantization([draw(scales) for _ in range(shape[axis])], axis=axis))
    offset = draw(arrays.from_dtype(dtype.numpy)) if dtype.name.startswith("QAsymm") else 0
    return TensorInfo(shape, dtype, Quantization(draw(scales), offset))


@settings(max_examples=150)
@given(st.data(), infos(), st.text(min_size=1), st.integers(-(2**31), 2**31 - 1), RELEASES)
def test_constants_names_and_binding_ids(data, info, name, binding_id, release):
    network = Network()
    values = data.draw(arrays.arrays(info.dtype.numpy, info.shape))
    network.add_output(name, network.add_constant(np.asfortranarray(values), info), binding_id)
    network.add_output(name + "'", network.add_input(name, info, binding_id), binding_id ^ 1)
    assert_same_network(deserialize(serialize(network, release)), network)


@settings(max_examples=150)
@given(st.sampled_from(ROWS), st.sampled_from(COMMON_TYPES), st.integers(100, 10**6), RELEASES)
def test_layers(row, dtype, seed, release):
    for case in row.draw(dtype, seed):
        if release == "23.08" or len(case.feeds) == 1:
            data = serialize(case.network, release)
            assert_same_network(deserialize(data), case.network)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=1, max_size=40))
def test_graphs_with_overridden_slots(links):
    network, info = Network(), TensorInfo([2, 3], DataType.Signed32)
    tensors = [network.add_input("x", info), network.add_input("bits", TensorInfo([6]))]
    tensors[1] = network.add(layers.Reinterpret(info), tensors[1]).output
    for a, b, bound in links:
        tensors.append(network.add(layers.Addition(), tensors[a % len(tensors)], tensors[b % len(tensors)]).output)
        if bound or len(tensors) == len(links) + 2:
            network.add_output(f"y{len(tensors)}", tensors[-1])
    assert_same_network(deserialize(serialize(network)), network)


def one_file(row):
    cases = (case for dtype in COMMON_TYPES for seed in range(5) for case in row.draw(dtype, seed))
    return bytes(serialize(next(cases).network))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.kind.__name__)
def test_damage_gives_conversion_error(row):
    data, chance, refused = one_file(row), random.Random(0), 0
    for _ in range(60):
        damaged, at = bytearray(data), chance.randrange(len(data) // 2) * 2
        damaged[at : at + 4] = chance.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\1\0\0\0", chance.randbytes(4)])
        refused += 1
        with contextlib.suppress(ConversionError):
            deserialize(damaged).validate()
            refused -= 1
    assert refused


def test_every_truncation_is_refused():
    data = one_file(next(row for row in ROWS if row.kind is layers.Constant))
    for length in range(len(data) - 3):
        with pytest.raises(ConversionError):
            deserialize(data[:length])


@pytest.mark.parametrize("kind", [layers.Stack(0, 1), layers.StandIn(1, (TensorInfo([2]),))], ids=["Stack", "StandIn"])
def test_a_huge_count_allocates_nothing(kind):
    network = Network()
    network.add_output("y", network.add(kind, network.add_input("x", TensorInfo([2])), name="layer").output)
    tables = Tables(network)
    tables.layers["layer"]["descriptor"] |= {"count": 2**32 - 1, "input_count": 2**32 - 1}
    with pytest.raises(ConversionError, match="wrong number of slots"):
        deserialize(tables.to_bytes())
