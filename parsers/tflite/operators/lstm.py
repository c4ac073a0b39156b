"""The fused LSTMs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.layers import LstmActivation
from armconv.ir.lowering import Tensor, arithmetic, matrices, shaping
from armconv.ir.lowering.recurrent import join_steps, lstm_cell, unroll_lstm
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite.op import TfliteOp, activation_name, operator
from armconv.parsers.tflite.operators.recurrent import (
    has_values,
    input_weights,
    inputs_of_directions,
    join_directions,
    state_of,
    time_first,
)

_GATES = ("input", "forget", "cell", "output")
# The inputs that follow the four weights of the input, in their order.
_PARAMETERS = (
    *(f"recurrent_to_{gate}" for gate in _GATES),
    *(f"cell_to_{gate}" for gate in _GATES if gate != "cell"),
    *(f"{gate}_bias" for gate in _GATES),
    "projection",
    "projection_bias",
)
# The positions of a one-directional LSTM's hidden state, and of its first weights for layer normalization.
_STATE = 18
_LAYER_NORM = 20
# The position of a bidirectional LSTM's auxiliary input.
_AUXILIARY_INPUT = 39
# Not NONE, for which LiteRT's output comes from stale scratch space.
_ACTIVATIONS = {
    "RELU": LstmActivation.ReLu,
    "RELU6": LstmActivation.ReLu6,
    "TANH": LstmActivation.TanH,
}


def _parameters(op: TfliteOp, first: int = 1, auxiliary: int | None = None) -> dict[str, Tensor]:
    """One direction's weights and biases, by Arm NN's names.

    `first` is the position of its first input weights, and `auxiliary` that of its first weights for the auxiliary
    input. A one-directional LSTM has none of those, and may have layer normalization instead.
    """
    positions = {name: position for position, name in enumerate(_PARAMETERS, first + len(_GATES))}
    if auxiliary is None:
        positions |= {f"{gate}_layer_norm": position for position, gate in enumerate(_GATES, _LAYER_NORM)}
    given = {name: position for name, position in positions.items() if has_values(op, position)}
    weights = {name: op.scaled(at) if name.endswith("bias") else op.weights(at) for name, at in given.items()}
    for offset, gate in enumerate(_GATES):
        if has_values(op, first + offset):
            weights[f"input_to_{gate}"] = input_weights(
                op, first + offset, None if auxiliary is None else auxiliary + offset
            )
        # Recurrent weights may be just their diagonal.
        diagonal = weights.get(f"recurrent_to_{gate}")
        if diagonal is not None and diagonal.rank == 1:
            check_size([diagonal.size, diagonal.size])
            weights[f"recurrent_to_{gate}"] = diagonal * np.eye(diagonal.size, dtype=np.float32)
    if "projection" in weights:
        weights.setdefault("projection_bias", op.builder.full(weights["projection"].shape[:1], 0.0))
    return weights


def _kind(
    op: TfliteOp, weights: dict[str, Tensor], options: Any, time_major: bool
) -> layers.UnidirectionalSequenceLstm:
    # The integer kernel knows only tanh.
    name = "TANH" if op.stored(0).dtype.is_quantized else activation_name(options)
    require(name in _ACTIVATIONS, f"its activation is {name}, and only {', '.join(_ACTIVATIONS)} are supported")
    kind = layers.UnidirectionalSequenceLstm(
        cifg="input_to_input" not in weights,
        peephole="cell_to_output" in weights,
        projection="projection" in weights,
        layer_norm="forget_layer_norm" in weights,
        cell_clip=options.CellClip(),
        projection_clip=options.ProjClip(),
        activation=_ACTIVATIONS[name],
        time_major=time_major,
    )
    missing = [name for name in kind.parameter_names if name not in weights]
    require(not missing, f"it lacks the parameters {', '.join(missing)}")
    return kind


def _lstm(
    op: TfliteOp, x: Tensor, weights: dict[str, Tensor], state: int, options: Any, time_major: bool = True
) -> Tensor:
    """The sequence of outputs. The input at `state` is the hidden state, and the next one the cell state."""
    kind = _kind(op, weights, options, time_major)
    require(x.rank == 3, f"a sequence must have rank 3, not the shape {list(x.shape)}")
    batch = x.shape[1 if time_major else 0]
    units, width = weights["recurrent_to_output"].shape
    hidden = state_of(op, state, batch, width)
    cell = state_of(op, state + 1, batch, units)
    used = {name: weights[name] for name in kind.parameter_names}
    kind.check_shapes(batch, x.shape[2], hidden.info, cell.info, [tensor.info for tensor in used.values()])
    quantized = op.stored(0).dtype.is_quantized
    has_float_constants = all(tensor.has_value and tensor.quantized_constant is None for tensor in used.values())
    if has_float_constants and op.type == "UNIDIRECTIONAL_SEQUENCE_LSTM" and not op.states and not quantized:
        return op.builder.add_multiple(kind, x, hidden, cell, *used.values())[-1]
    if quantized:
        op.builder.note("Quantized LSTMs are unrolled and computed in float32, with the ranges of their states kept.")

    def keep(hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return op.as_stored_by(state, hidden), op.as_stored_by(state + 1, cell)

    outputs, cell = unroll_lstm(kind, time_first(x, time_major), hidden, cell, used, keep)
    op.update(state, outputs[-1])
    op.update(state + 1, cell)
    return join_steps(outputs).move_axis(0, 0 if time_major else 1)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", has_state=True)
def sequence_lstm(op: TfliteOp) -> Tensor:
    """An LSTM over a sequence. It is one layer if it is float and its final states are not wanted."""
    options = op.options(tflite.UnidirectionalSequenceLSTMOptions)
    return _lstm(op, op[0], _parameters(op), _STATE, options, options.TimeMajor())


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", has_state=True)
def bidirectional_lstm(op: TfliteOp) -> Sequence[Tensor]:
    """Two LSTMs, one over the sequence and one over its reverse, unrolled."""
    options = op.options(tflite.BidirectionalSequenceLSTMOptions)
    forward, backward = inputs_of_directions(op, _AUXILIARY_INPUT, options.TimeMajor())
    forward = _lstm(op, forward, _parameters(op, first=1, auxiliary=40), state=35, options=options)
    backward = _lstm(op, backward, _parameters(op, first=18, auxiliary=44), state=37, options=options)
    return join_directions(forward, backward, options)


@operator("LSTM", has_state=True)
def lstm(op: TfliteOp) -> Sequence[Tensor]:
    """One time step of an LSTM."""
    x = op[0]
    options = op.options(tflite.LSTMOptions)
    if options.KernelType() == tflite.LSTMKernelType.BASIC:
        return _basic_lstm(op)
    require(
        options.KernelType() == tflite.LSTMKernelType.FULL,
        f"its kernel type has the unknown value {options.KernelType()}",
    )
    sequence = _lstm(op, x.with_rank(3), _parameters(op), _STATE, options)
    return [sequence.reshape([*x.shape[:-1], -1])]


def _basic_lstm(op: TfliteOp) -> Sequence[Tensor]:
    """The kernel with one matrix for all gates, and no options. Its last two outputs are its scratch space."""
    joined = shaping.concat([op[0], op[1]], -1)
    sums = matrices.fully_connected(joined, op[2], op.scaled(3))
    to_input, to_candidate, to_forget, to_output = shaping.split(sums, -1, len(_GATES))
    hidden, cell = lstm_cell(
        op[4],
        arithmetic.sigmoid(to_input),
        arithmetic.sigmoid(to_forget),
        candidate=lambda: arithmetic.tanh(to_candidate),
        output_gate=lambda _: arithmetic.sigmoid(to_output),
    )
    op.update(1, hidden)
    op.update(4, cell)
    return hidden, cell, joined, sums
