"""The fused LSTMs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from armconv import layers
from armconv.errors import require
from armconv.layers import LstmActivation
from armconv.lowering import Tensor, arithmetic, matrices, shaping
from armconv.lowering.recurrent import unroll_lstm
from armconv.lowering.tensor import check_size
from armconv.parsers.tflite.call import Call, activation_name, operator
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
_STATE, _LAYER_NORM = 18, 20
# Not NONE, for which LiteRT's output comes from stale scratch space.
_ACTIVATIONS = {
    "RELU": LstmActivation.ReLu,
    "RELU6": LstmActivation.ReLu6,
    "TANH": LstmActivation.TanH,
}


def _parameters(op: Call, first: int = 1, auxiliary: int | None = None) -> dict[str, Tensor]:
    """By Arm NN's names. A one-directional LSTM may have layer normalization after its states."""
    positions = {name: position for position, name in enumerate(_PARAMETERS, first + len(_GATES))}
    if auxiliary is None:
        positions |= {f"{gate}_layer_norm": position for position, gate in enumerate(_GATES, _LAYER_NORM)}
    given = {name: position for name, position in positions.items() if has_values(op, position)}
    weights = {name: op.scaled(at) if name.endswith("bias") else op.weights(at) for name, at in given.items()}
    for offset, gate in enumerate(_GATES):
        if has_values(op, first + offset):
            weights[f"input_to_{gate}"] = input_weights(op, first + offset, auxiliary and auxiliary + offset)
        if (diagonal := weights.get(f"recurrent_to_{gate}")) is not None and diagonal.rank == 1:
            check_size([diagonal.size, diagonal.size])
            weights[f"recurrent_to_{gate}"] = diagonal * np.eye(diagonal.size, dtype=np.float32)
    if "projection" in weights:
        weights.setdefault("projection_bias", op.builder.full(weights["projection"].shape[:1], 0.0))
    return weights


def _kind(op: Call, weights: dict[str, Tensor], options: Any, time_major: bool) -> layers.UnidirectionalSequenceLstm:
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


def _lstm(op: Call, x: Tensor, weights: dict[str, Tensor], state: int, options: Any, time_major: bool = True) -> Tensor:
    """The sequence of outputs. The input at `state` is the hidden state, and the next one the cell state."""
    kind = _kind(op, weights, options, time_major)
    require(x.rank == 3, f"a sequence must have rank 3, not the shape {list(x.shape)}")
    batch, (units, width) = x.shape[time_major], weights["recurrent_to_output"].shape
    hidden, cell = state_of(op, state, batch, width), state_of(op, state + 1, batch, units)
    used = {name: weights[name] for name in kind.parameter_names}
    kind.check_shapes(batch, x.shape[2], hidden.info, cell.info, [tensor.info for tensor in used.values()])
    quantized = op.stored(0).dtype.is_quantized
    embeddable = all(tensor.is_constant and tensor.quantized_constant is None for tensor in used.values())
    if embeddable and op.name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and not op.states and not quantized:
        return op.builder.add_multiple(kind, x, hidden, cell, *used.values())[-1]
    if quantized:
        op.builder.note("Quantized LSTMs are unrolled and computed in float32, with the ranges of their states kept.")

    def keep(hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return op.as_kept(state, hidden), op.as_kept(state + 1, cell)

    outputs, cell = unroll_lstm(kind, time_first(x, time_major), hidden, cell, used, keep)
    op.update(state, outputs[-1])
    op.update(state + 1, cell)
    return shaping.stack(outputs, int(not time_major))


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", has_state=True)
def sequence_lstm(op: Call) -> Tensor:
    options = op.options(tflite.UnidirectionalSequenceLSTMOptions)
    return _lstm(op, op[0], _parameters(op), _STATE, options, options.TimeMajor())


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", has_state=True)
def bidirectional_lstm(op: Call) -> Sequence[Tensor]:
    options = op.options(tflite.BidirectionalSequenceLSTMOptions)
    forward, backward = inputs_of_directions(op, 39, options.TimeMajor())
    forward = _lstm(op, forward, _parameters(op, 1, 40), 35, options)
    backward = _lstm(op, backward, _parameters(op, 18, 44), 37, options)
    return join_directions(forward, backward, options)


@operator("LSTM", has_state=True)
def lstm(op: Call) -> Sequence[Tensor]:
    x, options = op[0], op.options(tflite.LSTMOptions)
    if options.KernelType() == tflite.LSTMKernelType.BASIC:
        return _basic_lstm(op)
    require(options.KernelType() == tflite.LSTMKernelType.FULL, f"{options.KernelType()} is no kernel type")
    sequence = _lstm(op, x.with_rank(3), _parameters(op), _STATE, options)
    return [sequence.reshape([*x.shape[:-1], -1])]


def _basic_lstm(op: Call) -> Sequence[Tensor]:
    """One matrix for all gates, and no options. The last two outputs are the kernel's scratch space."""
    joined = shaping.concat([op[0], op[1]], -1)
    sums = matrices.fully_connected(joined, op[2], op.scaled(3))
    admit, candidate, forget, output = shaping.split(sums, -1, len(_GATES))
    cell = arithmetic.sigmoid(admit) * arithmetic.tanh(candidate) + arithmetic.sigmoid(forget) * op[4]
    hidden = arithmetic.sigmoid(output) * arithmetic.tanh(cell)
    op.update(1, hidden)
    op.update(4, cell)
    return hidden, cell, joined, sums
