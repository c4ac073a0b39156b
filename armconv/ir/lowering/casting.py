"""Conversions between Signed32 and Float32 without a Cast layer, for whole numbers with known bounds."""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.lowering import arithmetic, reduction
from armconv.ir.lowering.tensor import Tensor
from armconv.ir.lowering.value_ranges import value_range

_MAX_TABLE_LENGTH = 2**20
_MAX_PAIRS = 2**24


def cast_by_table(x: Tensor, dtype: DataType) -> Tensor | None:
    """Look x up in a table of all the numbers that it can hold. None if those are too many, or not whole."""
    bounds = value_range(x.slot)
    is_index = {x.dtype, dtype} == {DataType.Signed32, DataType.Float32} and not x.info.is_scaled
    if not is_index or not bounds.is_whole or bounds.magnitude > _MAX_TABLE_LENGTH:
        return None
    low = int(bounds.low)
    table = x.builder.constant(np.arange(low, int(bounds.high) + 1, dtype=np.float32))
    if dtype is DataType.Float32:
        return table.apply(layers.Gather(0), (x - low if low else x).reshape([-1])).reshape(x.shape)
    if x.size * table.size > _MAX_PAIRS:
        return None
    distances = arithmetic.absolute(x.reshape([-1, 1]) - table)
    found = reduction.arg_extreme(distances, layers.ArgMinMaxFunction.Min, 1).reshape(x.shape)
    return found + low if low else found
