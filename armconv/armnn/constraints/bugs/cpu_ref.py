"""Bugs of CpuRef, and of the sequence LSTM on either backend."""

from __future__ import annotations

import dataclasses
from typing import Any

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, bug, workaround_for
from armconv.armnn.equivalents import in_float, unrolled_lstm
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ActivationFunction, NormalizationChannel, NormalizationMethod
from armconv.ir.layers.recurrent import FloatLstm
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.value_ranges import ordinary_range
from armconv.ir.rewrite import MatchContext, Replacement, axes

_CPU_REF = ("CpuRef",)
_FLOAT32_OVER_FLOAT16_RANGE = 2.0**128 / 2.0**16
_Sequence = layers.UnidirectionalSequenceLstm


@workaround_for(
    "CpuRef computes Normalization within a channel wrongly in NHWC.",
    layers.Normalization,
    when=lambda view: view.kind.channel is NormalizationChannel.Within and not view.kind.layout.channels_first,
    backends=_CPU_REF,
)
def normalization_within(context: MatchContext[layers.Normalization]) -> Replacement:
    """Compute it in NCHW."""
    return axes.in_layout(context, channels_first=True)


LOCAL_CONTRAST = bug(
    "local_contrast",
    "CpuRef writes nothing for LocalContrast normalization.",
    layers.Normalization,
    when=lambda view: view.kind.method is NormalizationMethod.LocalContrast,
    backends=_CPU_REF,
)


@workaround_for(
    "CpuRef encodes the output of Normalization with the input's scale.",
    layers.Normalization,
    when=lambda view: not view.input.same_encoding(view.output),
    backends=_CPU_REF,
)
def normalization_scale(context: MatchContext[layers.Normalization]) -> Replacement:
    """Compute it in float."""
    return in_float(context)


def _may_be_infinite(view: LayerView) -> bool:
    cast = view.producer()
    cast = cast.producers[0] if isinstance(cast.kind, layers.Reshape) else cast
    return (
        view.input.dtype is DataType.Float16
        and isinstance(cast.kind, layers.Cast)
        and ordinary_range(cast.output).may_be_infinite
    )


@workaround_for(
    "CpuRef stores an infinity in Float16 as 65504.",
    layers.Output,
    when=_may_be_infinite,
    backends=_CPU_REF,
)
def infinite_half_output(context: MatchContext[layers.Output]) -> Replacement:
    """Give the output in float32, infinite wherever float16 would be."""
    context.builder.note(f"{context.layer.name!r} is float16 in the source and float32 here, as it can be infinite.")
    cast = context.x.operands[0] if isinstance(context.x.kind, layers.Reshape) else context.x
    # Scaling up and down again makes float32 overflow where float16 would.
    scaled_up = arithmetic.linear(cast.operands[0], _FLOAT32_OVER_FLOAT16_RANGE)
    overflowed = arithmetic.linear(scaled_up, 1 / _FLOAT32_OVER_FLOAT16_RANGE)
    return overflowed.reshape(context.x.shape)


@workaround_for(
    "The sequence LSTM never fills in its final hidden and cell states.",
    _Sequence,
    when=lambda view: any(slot.connection_count for slot in view.layer.outputs[:2]),
)
def final_lstm_states(context: MatchContext[Any]) -> Replacement:
    """Unroll the LSTM."""
    return unrolled_lstm(context)


@workaround_for(
    "CpuRef's layer normalization in an LSTM adds no epsilon, and so makes a full signal of near silence.",
    FloatLstm,
    when=lambda view: view.kind.layer_norm,
    backends=_CPU_REF,
)
def lstm_layer_norm(context: MatchContext[FloatLstm]) -> Replacement:
    """Unroll the LSTM."""
    return unrolled_lstm(context)


def _shares_its_input(view: LayerView) -> bool:
    """Whether it is batch-major, with several time steps and sequences, and others may read its input's memory.

    Optimize removes a Reshape, whose readers then share the memory before it.
    """
    shared = view.layer.inputs[0].source.connection_count > 1 or isinstance(view.producer().kind, layers.Reshape)
    return shared and not view.kind.time_major and 1 not in view.input.shape[:2]


@workaround_for(
    "On CpuRef a batch-major sequence LSTM scrambles its input for the other readers.",
    _Sequence,
    when=_shares_its_input,
    backends=_CPU_REF,
)
def scrambled_lstm_input(context: MatchContext[_Sequence]) -> Replacement:
    """Run it time-major, between two Transposes."""
    kind = dataclasses.replace(context.kind, time_major=True)
    *_, sequence = context.builder.add_multiple(kind, context.x.move_axis(1, 0), *context.inputs[1:])
    return None, None, sequence.move_axis(0, 1)


def _lacks_own_states(view: LayerView) -> bool:
    states = [slot.source for slot in view.layer.inputs[1:3]]
    return any(state.connection_count > 1 or not isinstance(state.owner.kind, layers.Activation) for state in states)


@workaround_for(
    "The sequence LSTM overwrites its initial states, so a constant or shared one leaks into the next use.",
    _Sequence,
    when=_lacks_own_states,
    backends=ACCELERATED,
    late=True,
)
def overwritten_lstm_states(context: MatchContext[_Sequence]) -> Replacement:
    """Give it copies of the states."""
    x, hidden, cell, *weights = context.inputs
    identity = layers.Activation(ActivationFunction.Linear, 1)
    copies = [context.builder.place(identity, state)[0] for state in (hidden, cell)]
    return context.builder.add_multiple(context.kind, x, *copies, *weights)


CONSTRAINTS = (
    normalization_within,
    LOCAL_CONTRAST,
    normalization_scale,
    infinite_half_output,
    final_lstm_states,
    lstm_layer_norm,
    scrambled_lstm_input,
    overwritten_lstm_states,
)
