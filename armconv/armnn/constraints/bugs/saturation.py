"""Quantized results that wrap round instead of saturating.

CpuAcc and GpuAcc count a quantized result's steps in 32 bits before they saturate it, so a large one wraps round.
"""

from __future__ import annotations

import numpy as np

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, workaround_for
from armconv.armnn.equivalents import in_float
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import arithmetic, intervals
from armconv.ir.lowering.value_ranges import unsaturated_range
from armconv.ir.rewrite import MatchContext, Replacement

# Half of what 32 bits hold, which leaves room for the offset and for rounding.
_MAX_STEPS = 2.0**30


def _may_wrap(view: LayerView) -> bool:
    if not view.output.dtype.is_quantized:
        return False
    # GpuAcc divides by the scale in the input's type.
    limit = float(np.finfo(np.float16).max) if view.input.dtype is DataType.Float16 else _MAX_STEPS
    return unsaturated_range(view.layer).magnitude > limit * max(view.output.quantization.scales)


@workaround_for(
    "Quantize wraps round for a value of more than 2**31 steps, such as a mask of -1e9, instead of saturating.",
    layers.Quantize,
    when=_may_wrap,
    backends=ACCELERATED,
)
def quantize_wraps(context: MatchContext[layers.Quantize]) -> Replacement:
    """Clamp to the output's range first. A clamp that is there already gets the narrower bounds."""
    x = arithmetic.to_float(context.x) if context.x.dtype.is_quantized else context.x
    representable = intervals.of_type(context.info)
    low = representable.low
    high = representable.high
    clamp = x.single_use_producer(layers.Activation)
    if clamp and clamp.bounds:
        low, high = np.clip(clamp.bounds, low, high).tolist()
        (x,) = x.operands
    return context.rebuild(arithmetic.clip(x, low, high))


@workaround_for(
    "A quantized layer wraps round for a result of more than 2**31 steps, instead of saturating.",
    Weighted,
    Pooling,
    layers.Activation,
    layers.BatchMatMul,
    layers.Concat,
    layers.ElementwiseBinary,
    layers.ElementwiseUnary,
    layers.Prelu,
    layers.Reduce,
    layers.Resize,
    when=_may_wrap,
    backends=ACCELERATED,
)
def quantized_result_wraps(context: MatchContext[Kind]) -> Replacement:
    """Compute in float, and so end in a Quantize that can be clamped."""
    return in_float(context)


CONSTRAINTS = (quantize_wraps, quantized_result_wraps)
