"""How CpuAcc's threads share a layer. Most kernels divide one axis among them, however short that is."""

from __future__ import annotations

import math
from collections.abc import Mapping

from armconv.armnn.costs.keys import Amount, WorkClass
from armconv.ir import layers
from armconv.ir.graph import Layer

# What Arm NN starts on most boards, unless it is told otherwise.
BOARD_THREADS = 4
# The Compute Library transposes a matrix in square blocks of this size.
TRANSPOSE_BLOCK = 8
# A thread takes no fewer elements of an Add or a Mul of equal shapes than about this.
_LEAST_ELEMENTS = 16_384
# About how many lines of a picture the kernels that work in tiles compute at a time.
_TILE_LINES = 3
_WINOGRAD = {
    WorkClass.WINOGRAD_3X3,
    WorkClass.WINOGRAD_5X5,
    WorkClass.WINOGRAD_1X3,
    WorkClass.WINOGRAD_1X5,
    WorkClass.WINOGRAD_1X7,
}
_BY_LINES = {WorkClass.DEPTHWISE, WorkClass.DEPTHWISE_OF_ANY_WINDOW, WorkClass.DEPTHWISE_WITH_MULTIPLIER, *_WINOGRAD}
_UNDIVIDED = {WorkClass.RESHAPE, WorkClass.ARG_MIN_MAX, WorkClass.LSTM}
_ACTIVATIONS = {WorkClass.ACTIVATION, WorkClass.SIGMOID, WorkClass.TANH}
_EVENLY = {
    *_ACTIVATIONS,
    WorkClass.QUANTIZE,
    WorkClass.STACK,
    WorkClass.DEPTH_TO_SPACE,
    WorkClass.SOFTMAX_OF_COLUMNS,
    WorkClass.MEAN_OF_COLUMNS,
    WorkClass.REDUCTION_OF_COLUMNS,
    WorkClass.FULLY_CONNECTED,
    WorkClass.FULLY_CONNECTED_OF_A_ROW,
    WorkClass.BATCH_MATMUL,
    WorkClass.CONVOLUTION,
    WorkClass.CONVOLUTION_1X1,
    WorkClass.CONVOLUTION_OF_FEW_CHANNELS,
    WorkClass.DILATED_CONVOLUTION,
    WorkClass.TRANSPOSE_CONVOLUTION,
}
_PRODUCTS = {Amount.WEIGHTS, Amount.PRODUCTS, Amount.NARROW_PRODUCTS}


def parts_of(layer: Layer, work_class: WorkClass) -> int | None:
    """How many parts the layer's kernel can be divided into, or None if there are enough for any threads."""
    y = layer.output.info
    is_lookup = work_class in _ACTIVATIONS and y.dtype.is_quantized
    if work_class in _UNDIVIDED or is_lookup:
        return 1
    if work_class in _EVENLY:
        return None
    if work_class is WorkClass.ADD_OR_MUL:
        return max(y.size // _LEAST_ELEMENTS, 1)
    if work_class is WorkClass.SOFTMAX_OF_ROWS:
        return y.size // y.shape[-1]
    is_transpose = isinstance(layer.kind, layers.Transpose)
    *_, lines, rows, _ = (1, 1, 1, *(layer.input_infos[0].shape if is_transpose else y.shape))
    if work_class is WorkClass.TRANSPOSE_OF_MATRICES:
        return math.ceil(rows / TRANSPOSE_BLOCK)
    if work_class in _BY_LINES:
        return math.ceil(lines / _TILE_LINES)
    if work_class is WorkClass.POOLING:
        # A single result for each channel is divided by channels.
        return None if lines == rows == 1 else lines
    return lines if work_class is WorkClass.PAD else rows


def busiest_amounts(
    work_class: WorkClass, amounts: Mapping[Amount, float], parts: int | None, threads: int
) -> dict[Amount, float]:
    """The amounts of work of the thread that has the most, with the layer itself."""
    even_share = 1 / threads
    share = even_share if parts is None else math.ceil(parts / threads) / parts
    busiest = {Amount.LAYERS: 1.0}
    for name, amount in amounts.items():
        if _is_setup(name, work_class):
            busiest[name] = amount
        elif name in _PRODUCTS and work_class in _WINOGRAD:
            # Only its transforms go by lines.
            busiest[name] = amount * even_share
        else:
            busiest[name] = amount * share
    if work_class is WorkClass.TRANSPOSE_OF_MATRICES and amounts[Amount.ELEMENTS_BELOW_BLOCKS]:
        # The thread with the lines below the blocks also goes over most of the others' again, one element at a time.
        in_blocks = amounts[Amount.ELEMENTS_IN_BLOCKS] + amounts[Amount.ELEMENTS_RIGHT_OF_BLOCKS]
        busiest[Amount.ELEMENTS_BELOW_BLOCKS] = amounts[Amount.ELEMENTS_BELOW_BLOCKS] + in_blocks * (1 - share)
    return busiest


def _is_setup(name: Amount, work_class: WorkClass) -> bool:
    """Whether the calling thread does this work before it wakes the others."""
    if name is Amount.WEIGHTS:
        return work_class is WorkClass.TRANSPOSE_CONVOLUTION
    if name is Amount.INPUTS:
        return work_class is WorkClass.CONCAT
    return work_class is WorkClass.BATCH_MATMUL and name in (Amount.SUMMED_WEIGHTS, Amount.MATRICES, Amount.TRANSPOSES)
