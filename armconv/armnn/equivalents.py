"""Other ways to compute what a layer computes, for workarounds and substitutes to choose from."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers.recurrent import FloatLstm
from armconv.ir.lowering import Tensor, arithmetic, recurrent
from armconv.ir.rewrite import MatchContext, Replacement, axes
from armconv.ir.runtime import decode


def behind_reshape(x: Tensor) -> Tensor:
    """The same tensor from a Reshape, which Optimize's patterns do not look through. Only GpuAcc copies for it."""
    return x.builder.place(layers.Reshape(x.shape), x)[0]


def unfused(context: MatchContext[Any]) -> Tensor:
    """The layer with a Reshape on its first input, so that Optimize does not fuse it with the layer before."""
    return context.rebuild(behind_reshape(context.x), *context.inputs[1:])


def copy_of(x: Tensor) -> Tensor:
    """The same values in memory of their own, from a Slice, which no release removes or fuses."""
    return x.builder.place(layers.Slice((0,) * x.rank, x.shape), x)[0]


def in_float(context: MatchContext[Any]) -> list[Tensor]:
    """The layer on real values in float32, with its results converted back."""
    kind = context.kind
    data = {slot.index for slot in axes.data_slots(context.layer)}
    if isinstance(kind, layers.Pad):
        kind = dataclasses.replace(kind, value=float(decode(np.array([kind.value]), context.info)[0]))
    inputs = [arithmetic.to_float(x) if index in data else x for index, x in enumerate(context.inputs)]
    if isinstance(kind, layers.ArgMinMax):
        return [context.rebuild(*inputs)]
    results = context.builder.add_multiple(kind, *inputs)
    return list(map(arithmetic.convert_to, results, context.layer.output_infos))


def dequantize_by_multiplying(x: Tensor) -> Tensor:
    """The real values of a symmetric tensor, as its stored ones times its scales."""
    stored = x.apply(layers.Reinterpret(x.info.with_type(DataType.of(x.dtype.numpy))))
    return arithmetic.to_float(stored) * x.info.quantization.broadcast_scales(x.rank)


def unrolled_lstm(context: MatchContext[FloatLstm]) -> Replacement:
    """Either float LSTM kind as matrix products and activations."""
    kind = context.kind
    x, hidden, cell, *parameters = map(arithmetic.to_float, context.inputs)
    weights = dict(zip(kind.parameter_names, parameters, strict=True))
    results: list[Tensor | None]
    if isinstance(kind, layers.UnidirectionalSequenceLstm):
        time_axis = 0 if kind.time_major else 1
        steps, cell = recurrent.unroll_lstm(kind, x.move_axis(time_axis, 0), hidden, cell, weights)
        results = [steps[-1], cell, recurrent.join_steps(steps).move_axis(0, time_axis)]
    else:
        require(not context.layer.output.connection_count, "its scratch buffer is read, which has no defined content")
        steps, cell = recurrent.unroll_lstm(kind, x.with_rank(3), hidden, cell, weights)
        results = [None, steps[0], cell, steps[0]]
    infos = context.layer.output_infos
    return [
        None if result is None else arithmetic.convert_to(result, info)
        for result, info in zip(results, infos, strict=True)
    ]
