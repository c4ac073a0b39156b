"""The Fourier transform, and complex tensors on their way to real ones."""

import numpy as np
import pytest

from tests.tflite.case import Draw, case, ints
from tests.tflite.checking import assert_like_litert, refusal
from tests.tflite.models import Model, Result

COMPLEX = Result(np.complex64)


@pytest.mark.parametrize(
    ("shape", "lengths"), [((3, 1, 16), (1, 16)), ((2, 1, 11), (1, 16)), ((2, 4, 8), (4, 8)), ((3, 9), (8, 4))]
)
def test_fourier_transform(shape, lengths, tmp_path, quick_engine):
    model = Model()
    (spectrum,) = model.add("RFFT2D", Draw().floats(*shape), ints(*lengths), out=COMPLEX)
    (flat,) = model.add("RESHAPE", spectrum, ints(-1, lengths[1] // 2 + 1), out=COMPLEX)
    model.expose(*model.add("REAL", spectrum), *model.add("IMAG", flat), *model.add("COMPLEX_ABS", flat))
    assert_like_litert(model, tmp_path, quick_engine)


def test_a_complex_output_is_refused(tmp_path):
    assert "complex" in refusal(case("RFFT2D", Draw().floats(1, 8), ints(1, 8), out=COMPLEX).model(), tmp_path)


def test_complex_arithmetic_is_refused(tmp_path):
    model = Model()
    (spectrum,) = model.add("RFFT2D", Draw().floats(1, 8), ints(1, 8), out=COMPLEX)
    model.expose(*model.add("REAL", *model.add("MUL", spectrum, spectrum, out=COMPLEX)))
    assert "no complex arithmetic" in refusal(model, tmp_path)
