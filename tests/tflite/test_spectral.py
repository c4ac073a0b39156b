"""The Fourier transform, and complex tensors on their way to real ones."""

import pytest

from tests.tflite.case import Draw, case, ints
from tests.tflite.graph_cases import COMPLEX, fourier_transform
from tests.tflite.models import Model, assert_like_litert, refusal


@pytest.mark.parametrize(
    ("shape", "lengths"), [((3, 1, 16), (1, 16)), ((2, 1, 11), (1, 16)), ((2, 4, 8), (4, 8)), ((3, 9), (8, 4))]
)
def test_fourier_transform(shape, lengths, tmp_path, quick_engine):
    assert_like_litert(fourier_transform(shape, lengths), tmp_path, quick_engine)


def test_a_complex_output_is_refused(tmp_path):
    assert "complex" in refusal(case("RFFT2D", Draw().floats(1, 8), ints(1, 8), out=COMPLEX).model(), tmp_path)


def test_complex_arithmetic_is_refused(tmp_path):
    model = Model()
    (spectrum,) = model.add("RFFT2D", Draw().floats(1, 8), ints(1, 8), out=COMPLEX)
    model.expose(*model.add("REAL", *model.add("MUL", spectrum, spectrum, out=COMPLEX)))
    assert "no complex arithmetic" in refusal(model, tmp_path)
