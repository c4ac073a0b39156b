"""Assertions on tensors."""

import numpy as np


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
