"""The operations that several parsers share, on constants, which fold, against NumPy."""

import numpy as np
import pytest

import armconv
from armconv.ir.lowering import Builder, Tensor, arithmetic, fourier, logic, reduction, shaping

VALUES = np.random.default_rng(0).uniform(0.5, 2, (3, 5)).astype(np.float32)


def constant(values):
    return Builder().constant(values)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_wrap_around(dtype):
    numbers = np.int32([-70000, -32769, -32768, -129, -128, -1, 0, 127, 128, 255, 256, 32768, 65535, 65536])
    assert arithmetic.wrap_around(constant(numbers), dtype).value.tolist() == numbers.astype(dtype).tolist()


def test_an_integer_mean_is_rounded_toward_zero():
    x = constant(np.int32([[1, 2], [-1, -2]]))
    assert reduction.integer_mean(x, [1, -1], keep_dims=False).value.tolist() == [1, -1]


@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
def test_scan(length, reverse, exclusive):
    values = VALUES[:, :length]
    ordered = values[:, ::-1] if reverse else values
    products = np.cumprod(ordered, 1) / (ordered if exclusive else 1)
    result = reduction.scan(constant(values), -1, Tensor.__mul__, 1, exclusive, reverse)
    np.testing.assert_allclose(result.value, products[:, ::-1] if reverse else products, rtol=1e-6)


@pytest.mark.parametrize(("inverse", "transform"), [(False, np.fft.fft), (True, np.fft.ifft)])
def test_dft_matrices(inverse, transform):
    real, imaginary = fourier.dft_matrices(4, 5, 6, inverse)
    np.testing.assert_allclose(real + 1j * imaginary, transform(np.eye(6))[:4, :5], atol=1e-7)


def test_slice_by_size():
    np.testing.assert_array_equal(shaping.slice_by_size(constant(VALUES), [1, 2], [-1, 2]).value, VALUES[1:, 2:4])
    with pytest.raises(armconv.ConversionError, match=r"a slice of \[1, 4\] at \[0, 2\] lies outside \[3, 5\]"):
        shaping.slice_by_size(constant(VALUES), [0, 2], [1, 4])


def test_a_vector_selects_rows():
    x = constant(VALUES[:, :3])
    result = logic.select_rows(x.builder.constant([True, False, True]), x, -x)
    np.testing.assert_array_equal(result.value, VALUES[:, :3] * [[1], [-1], [1]])


def test_log1p_of_tensorflow_keeps_the_digits_of_tiny_values(tmp_path, engine):
    """log(x + 1) would give 0 for the first three."""
    x = np.float32([1e-20, -1e-10, 1e-8, 1e-5, -1e-3, 3])
    (tmp_path / "graph.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
        'node { name: "y" op: "Log1p" input: "x" }'
    )
    report = armconv.convert(tmp_path / "graph.pbtxt", input_shapes=x.shape)
    np.testing.assert_allclose(engine.run(report.output, {"x": x})["y"], np.log1p(x), rtol=1e-5)
