"""Computes a layer that reads only constants. Weights that were quantized keep their steps through it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, Constant, DataType, Kind, TensorInfo
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering import matching
from armconv.ir.runtime import evaluate


def fold(kind: Kind, inputs: Sequence[Constant], results: Sequence[TensorInfo]) -> list[Constant]:
    """The outputs of a layer of this kind."""
    values = evaluate(kind, [x.value for x in inputs], [x.info for x in inputs], results)
    steps = _steps_after(kind, inputs, results[0]) if len(results) == 1 else None
    return [
        Constant(value.astype(info.dtype.numpy, copy=False), info, steps=steps)
        for value, info in zip(values, results, strict=True)
    ]


def steps_or_zeros(constant: Constant) -> Array:
    """The constant's steps, which are 0 if it has none."""
    return np.broadcast_to(np.float32(0), constant.info.shape) if constant.steps is None else constant.steps


def without_repeats(steps: Array) -> Array:
    """A broadcast array with size 1 along each axis that it is broadcast along."""
    return steps[tuple(slice(None) if stride else slice(1) for stride in steps.strides)]


def varies_by_input(weights: Kind, output_axis: int) -> bool:
    """Whether these are weights whose step changes within an output channel, as it does from block to block."""
    if not isinstance(weights, Constant) or weights.steps is None:
        return False
    channels = np.moveaxis(without_repeats(weights.steps), output_axis, 0)
    channels = channels.reshape(len(channels), -1)
    return bool(((channels != channels.max(1, keepdims=True)) & (channels > 0)).any())


@np.errstate(all="ignore")
def _steps_after(kind: Kind, inputs: Sequence[Constant], result: TensorInfo) -> Array | None:
    """The steps of the result, if the layer dequantizes, moves, scales or shifts values."""
    if result.dtype is not DataType.Float32:
        return None
    if isinstance(kind, layers.Dequantize) and inputs[0].info.is_scaled:
        return np.broadcast_to(inputs[0].info.quantization.broadcast_scales(result.rank), result.shape)
    if all(x.steps is None for x in inputs):
        return None
    if kind.copies_bytes or matching.moves_values(kind):
        operands = [x.value if slot in kind.index_inputs else steps_or_zeros(x) for slot, x in enumerate(inputs)]
        return np.asarray(kind.compute(*operands)).reshape(result.shape)
    match kind:
        case layers.ElementwiseBinary(BinaryOperation.Mul):
            weights, factor = inputs if inputs[0].steps is not None else inputs[::-1]
            return np.broadcast_to(without_repeats(steps_or_zeros(weights)) * np.abs(factor.value), result.shape)
        case layers.ElementwiseBinary(BinaryOperation.Sub) if inputs[1].steps is None:
            return np.broadcast_to(steps_or_zeros(inputs[0]), result.shape)
        case layers.ElementwiseBinary(BinaryOperation.Div):
            weights, divisor = inputs
            return np.broadcast_to(without_repeats(steps_or_zeros(weights)) / np.abs(divisor.value), result.shape)
    return None
