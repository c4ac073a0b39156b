import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armconv.compiler.quantizer.histogram import METHODS, Histogram, _clipping_errors
from armconv.compiler.quantizer.schemes import SCHEMES
from armconv.ir.runtime import decode, encode

INT8 = SCHEMES["int8"]


def histogram_of(*parts):
    histogram = Histogram()
    for part in parts:
        histogram.add(np.asarray(part, np.float32))
    return histogram


def squared_error(values, bounds):
    info = INT8.encoding(bounds).with_shape(values.shape)
    return np.square(decode(encode(values, info), info) - values).sum()


def test_percentiles_are_numpys_though_later_samples_are_larger():
    parts = [np.random.default_rng(0).normal(0, scale, 100_000) for scale in (0.001, 1, 5)]
    expected = np.percentile(np.concatenate(parts), [0.01, 99.99])
    assert METHODS["percentile"](histogram_of(*parts), INT8) == pytest.approx(expected, rel=0.005)


def test_least_squares_beats_the_extremes_on_a_long_tail():
    values = np.random.default_rng(0).laplace(0, 1, 400_000).astype("f")
    errors = {name: squared_error(values, method(histogram_of(values), INT8)) for name, method in METHODS.items()}
    assert errors["mse"] == min(errors.values())
    assert errors["mse"] < 0.9 * errors["minmax"]


def test_least_squares_leaves_headroom_unless_the_samples_stop_at_a_bound():
    assert METHODS["mse"](histogram_of([-1, 5], [-1, 7], [0, 9]), INT8) == (-1, pytest.approx(11, abs=0.6))


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(list(SCHEMES)))
def test_any_values_give_a_valid_encoding_with_an_exact_zero(values, scheme):
    for method in METHODS.values():
        info = SCHEMES[scheme].encoding(method(histogram_of(values), SCHEMES[scheme])).with_shape([1])
        info.check()
        assert decode(encode(np.zeros(1), info), info) == 0


@given(st.lists(st.tuples(st.floats(-8, 8), st.integers(1, 1000)), max_size=20))
def test_clipping_errors_are_the_sums_of_squares(bins):
    values, counts = np.reshape(bins, (-1, 2)).T
    ends = np.linspace(9, 0.5, 18)
    expected = np.square(np.maximum(values - ends[:, None], 0)) @ counts
    np.testing.assert_allclose(_clipping_errors(values, counts, ends), expected, atol=1e-8)
