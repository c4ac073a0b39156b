"""Whatever type a shape rule accepts, the kernel computes with."""

import contextlib

import numpy as np
import pytest

import armconv
from armconv import DataType, Network, Quantization, TensorInfo, layers
from armconv.ir.runtime import encode
from tests.layers.table import ROWS


@pytest.mark.parametrize("dtype", [DataType.Signed32, DataType.Boolean], ids=lambda dtype: dtype.name)
def test_a_valid_layer_of_integers_or_booleans_runs(dtype):
    ran = set()
    for case in (case for row in ROWS for case in row.draw(dtype, 0)):
        with contextlib.suppress(armconv.ConversionError):
            armconv.run(case.network, case.feeds)
            ran.add(case.layer.kind.name)
    assert {"Concat", "Resize", "Gather"} <= ran
    assert ran.isdisjoint({"Softmax", "Lstm", "Pooling2d", "L2Normalization", "ResizeBilinear"})


@pytest.mark.parametrize("kind", [layers.Shape(), layers.Rank()], ids=lambda kind: kind.name)
def test_a_count_has_no_scale(kind):
    network, scaled = Network(), TensorInfo([1], DataType.Signed32, Quantization(0.5))
    network.add_output("y", network.add(kind, network.add_input("x", TensorInfo([2])), info=scaled).output)
    with pytest.raises(armconv.ValidationError, match="which it cannot make"):
        network.validate()


def test_what_is_no_number_is_quantized_as_zero():
    info = TensorInfo([2], DataType.QAsymmS8, Quantization(0.5, 11))
    assert encode(np.float32([np.nan, 1]), info).tolist() == [11, 13]
