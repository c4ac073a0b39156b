"""Equality of networks, as far as a file can keep it."""

import dataclasses

import numpy as np

from armconv import layers


def rounded(value):
    """A descriptor's numbers are stored as float32."""
    if isinstance(value, tuple):
        return tuple(map(rounded, value))
    return float(np.float32(value)) if isinstance(value, float) else value


def assert_same_network(actual, expected):
    """Walks back from the outputs. Embedded constants lose their names, and are not shared."""
    assert [layer.name for layer in actual.inputs] == [layer.name for layer in expected.inputs]
    pending, seen = list(zip(actual.outputs, expected.outputs, strict=True)), set()
    while pending:
        got, want = pair = pending.pop()
        if pair not in seen:
            seen.add(pair)
            assert_same_layer(got, want)
            pending += zip(got.producers, want.producers, strict=True)


def assert_same_layer(got, want):
    assert (type(got.kind), got.output_infos) == (type(want.kind), want.output_infos)
    assert [slot.source.index for slot in got.inputs] == [slot.source.index for slot in want.inputs]
    if isinstance(want.kind, layers.Constant):
        assert got.kind.value.tobytes() == want.kind.value.tobytes()
        return
    assert got.name == want.name or isinstance(want.kind, layers.Reinterpret)
    for field in dataclasses.fields(want.kind):
        assert rounded(getattr(got.kind, field.name)) == rounded(getattr(want.kind, field.name)), field.name
