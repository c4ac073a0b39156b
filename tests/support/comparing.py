"""Assertions on tensors and on networks."""

import dataclasses

import numpy as np

from armconv import layers


def assert_close(actual, expected, tolerance=1e-5, steps=0, name=""):
    """Floats agree to `tolerance` of the expected peak, with the same NaNs and infinities; integers to `steps`."""
    actual, expected = np.atleast_1d(actual), np.atleast_1d(expected)
    assert actual.shape == expected.shape, name
    limit = steps
    if expected.dtype.kind == "f":
        sizes = np.abs(expected.astype(float))
        limit = tolerance * sizes[sizes < 1e30].max(initial=1e-3)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-7, atol=limit, err_msg=name)


def assert_all_close(actual, expected, tolerance=1e-5, steps=0):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        assert_close(actual[name], value, tolerance, steps, name)


def first_difference(actual, expected, tolerance=1e-5, steps=0):
    """In words, how the first output that `assert_close` rejects differs, or None if there is none."""
    for name, value in expected.items():
        try:
            assert_close(actual[name], value, tolerance, steps, name)
        except AssertionError as error:
            return " ".join(str(error).split())[:300]
    return None


def assert_same_network(actual, expected):
    """Equality as far as a file keeps it: embedded constants lose their names, and are not shared."""
    assert [layer.name for layer in actual.inputs] == [layer.name for layer in expected.inputs]
    pending = list(zip(actual.outputs, expected.outputs, strict=True))
    seen = set()
    while pending:
        got, want = pending.pop()
        if (got, want) not in seen:
            seen.add((got, want))
            _assert_same_layer(got, want)
            pending += zip(got.producers, want.producers, strict=True)


def _assert_same_layer(got, want):
    assert (type(got.kind), got.output_infos) == (type(want.kind), want.output_infos)
    assert [slot.source.index for slot in got.inputs] == [slot.source.index for slot in want.inputs]
    if isinstance(want.kind, layers.Constant):
        assert got.kind.value.tobytes() == want.kind.value.tobytes()
        return
    assert got.name == want.name or isinstance(want.kind, layers.Reinterpret)
    for field in dataclasses.fields(want.kind):
        assert _as_stored(getattr(got.kind, field.name)) == _as_stored(getattr(want.kind, field.name)), field.name


def _as_stored(value):
    """A descriptor's numbers are stored as float32."""
    if isinstance(value, tuple):
        return tuple(map(_as_stored, value))
    return float(np.float32(value)) if isinstance(value, float) else value
