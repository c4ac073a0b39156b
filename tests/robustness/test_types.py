"""Whatever type a shape rule accepts, the kernel computes with."""

import contextlib

import pytest

import armconv
from armconv import DataType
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
