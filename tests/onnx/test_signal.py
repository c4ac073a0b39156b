import numpy as np
import pytest

from tests.onnx.models import check, check_model, floats, make_model, merge, node, refusal, run_converted, single
from tests.support.comparing import assert_close

CASES = {
    "real": single("DFT", floats(2, 8, 1)),
    "one side": single("DFT", floats(2, 8, 3, 1), None, 1, onesided=1),
    "complex inverse": single("DFT", floats(2, 2, 2, 2), None, -3, inverse=1),
    "padded": single("DFT", floats(2, 5, 2), 8),
    "cut": single("DFT", floats(2, 11, 1), 8),
    "frames": single("STFT", floats(2, 30, 1), 5, None, 8),
    "windowed frames": single("STFT", floats(2, 30, 1), 3, floats(8), onesided=0),
}


@pytest.mark.parametrize("name", CASES)
def test_transform(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_transforms_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


def test_axis_as_an_attribute(cpuref):
    check(cpuref, "DFT", floats(2, 4, 8, 2), opset=17)
    check(cpuref, "DFT", floats(2, 4, 8, 2), axis=2, opset=17)


@pytest.mark.parametrize("length", [None, 7, 12])
def test_inverse_to_a_real_signal(cpuref, length):
    x = floats(2, 5, 2)
    actual = run_converted(cpuref, *single("DFT", x, length, inverse=1, onesided=1))["y0"]
    assert_close(actual[..., 0], np.fft.irfft(x[..., 0] + 1j * x[..., 1], length))


def test_mel_bands(cpuref):
    nodes = [node("MelWeightMatrix", "bands length rate low high", "mel"), node("MatMul", "x mel")]
    feeds = {"x": floats(3, 65)}
    constants = {"bands": 20, "length": 128, "rate": 16000, "low": 20.0, "high": 7600.0}
    check_model(cpuref, make_model(nodes, feeds, constants), feeds)


def test_long_transform_is_refused():
    assert "1 to 4096" in refusal(single("DFT", floats(1, 4, 1), 2**40)[0])
