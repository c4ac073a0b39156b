"""Recurrent networks, unrolled over a static length."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from armconv.base.errors import require
from armconv.ir.layers.composites import Gru
from armconv.ir.layers.recurrent import LAYER_NORM_EPSILON, FloatLstm
from armconv.ir.lowering import arithmetic, matrices, reduction, shaping
from armconv.ir.lowering.tensor import Tensor

MAX_STEPS = 2048
# Turns an LSTM's hidden state and cell state into what is stored between steps.
Keep = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def check_length(length: int) -> None:
    """Refuse a sequence that is too long to unroll."""
    require(0 < length <= MAX_STEPS, f"a sequence is unrolled, so it may have 1 to {MAX_STEPS} steps, not {length}")


def time_steps(x: Tensor) -> list[Tensor]:
    """The slices of x [time, batch, features] at each time. They are cut from a matrix, so none needs a Reshape."""
    length, batch, features = x.shape
    check_length(length)
    if batch == 1:
        return shaping.split(x.reshape([1, -1]), 1, length)
    return shaping.split(x.reshape([-1, features]), 0, length)


def join_steps(steps: Sequence[Tensor]) -> Tensor:
    """The inverse of `time_steps`."""
    batch, features = steps[0].shape
    return shaping.concat(steps, 1 if batch == 1 else 0).reshape([len(steps), batch, features])


def _clipped(x: Tensor, limit: float) -> Tensor:
    return arithmetic.clip(x, -limit, limit) if limit > 0 else x


def gru_step(
    frame: Tensor,
    hidden: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    linear_before_reset: bool,
    activate_gates: Callable[[Tensor], Tensor] = arithmetic.sigmoid,
    activate_candidate: Callable[[Tensor], Tensor] = arithmetic.tanh,
) -> Tensor:
    """The new hidden state of a GRU. The recurrent weights and biases are as `gru_parameters` gives them."""
    units = hidden.shape[1]
    if linear_before_reset:
        # The candidate's part goes through the gates' layers unused, which costs less than a second product.
        recalled = matrices.fully_connected(hidden, weights[0], biases[0])
        gates = activate_gates(frame + recalled)
    else:
        gates = activate_gates(_gru_parts(frame, 1)[0] + matrices.fully_connected(hidden, weights[0], biases[0]))
    update, reset = (shaping.along(gates, 1, slice(start, start + units)) for start in (0, units))
    if linear_before_reset:
        recalled = reset * shaping.along(recalled, 1, slice(2 * units, None))
    else:
        recalled = matrices.fully_connected(reset * hidden, weights[1], biases[1])
    candidate = activate_candidate(shaping.along(frame, 1, slice(2 * units, None)) + recalled)
    return candidate + update * (hidden - candidate)


def gru_parameters(x: Tensor, linear_before_reset: bool) -> list[Tensor]:
    """A GRU's recurrent weights or bias, for each product of a time step."""
    return [x] if linear_before_reset else _gru_parts(x, 0)


def _gru_parts(x: Tensor, axis: int) -> list[Tensor]:
    """The part of x for a GRU's update and reset gates, and the part for its candidate."""
    return shaping.split(x, axis, [x.shape[axis] // 3 * 2, -1])


def unroll_gru(kind: Gru, from_input: Tensor, hidden: Tensor, weights: Tensor, bias: Tensor) -> list[Tensor]:
    """The hidden state after each step of a Gru layer with these inputs."""
    weight_parts = gru_parameters(weights, kind.linear_before_reset)
    bias_parts = gru_parameters(bias, kind.linear_before_reset)
    outputs = []
    for frame in time_steps(from_input):
        hidden = gru_step(frame, hidden, weight_parts, bias_parts, kind.linear_before_reset)
        outputs.append(hidden)
    return outputs


def lstm_cell(
    cell: Tensor,
    input_gate: Tensor,
    forget_gate: Tensor,
    candidate: Callable[[], Tensor],
    output_gate: Callable[[Tensor], Tensor],
    activation: Callable[[Tensor], Tensor] = arithmetic.tanh,
    cell_clip: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """One step of an LSTM, from its activated gates to the new hidden state and the new cell state.

    `candidate` builds what the input gate lets in. `output_gate` builds that gate from the new cell state, which a
    peephole reads. A `cell_clip` of 0 means none.
    """
    kept = forget_gate * cell
    added = input_gate * candidate()
    cell = _clipped(kept + added, cell_clip)
    return output_gate(cell) * activation(cell), cell


def lstm_products(kind: FloatLstm, x: Tensor, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """What x [time, batch, features] adds to all gates at each time, and the recurrent weights of all gates."""

    def of_all_gates(pattern: str) -> Tensor:
        return shaping.concat([weights[pattern.format(gate)] for gate in kind.gates], 0)

    # Layer normalization comes before the bias; without it the bias can join the product for all steps.
    input_weights = of_all_gates("input_to_{}")
    bias = None if kind.layer_norm else of_all_gates("{}_bias")
    return matrices.fully_connected(x, input_weights, bias), of_all_gates("recurrent_to_{}")


def lstm_steps(
    kind: FloatLstm,
    from_input: Tensor,
    hidden: Tensor,
    cell: Tensor,
    recurrent: Tensor,
    weights: Mapping[str, Tensor],
    keep: Keep = lambda hidden, cell: (hidden, cell),
) -> tuple[list[Tensor], Tensor]:
    """As `unroll_lstm`, from the results of `lstm_products`. `weights` has those of the optional features."""
    outputs = []
    for step in time_steps(from_input):
        sums = shaping.split(step + matrices.fully_connected(hidden, recurrent), 1, len(kind.gates))
        hidden, cell = keep(*_lstm_step(kind, sums, cell, weights))
        outputs.append(hidden)
    return outputs, cell


def unroll_lstm(
    kind: FloatLstm,
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Mapping[str, Tensor],
    keep: Keep = lambda hidden, cell: (hidden, cell),
) -> tuple[list[Tensor], Tensor]:
    """Unroll Arm NN's and TFLite's LSTM over x [time, batch, features].

    Returns the hidden state after each step, and the last cell state.
    """
    from_input, recurrent = lstm_products(kind, x, weights)
    return lstm_steps(kind, from_input, hidden, cell, recurrent, weights, keep)


def _lstm_step(
    kind: FloatLstm, sums: Sequence[Tensor], cell: Tensor, weights: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The new hidden and cell states, from what the input and the old hidden state add to each gate."""

    def gate(name: str, cell: Tensor, activate: Callable[[Tensor], Tensor] = arithmetic.sigmoid) -> Tensor:
        total = sums[kind.gates.index(name)]
        if f"cell_to_{name}" in weights:
            total = total + cell * weights[f"cell_to_{name}"]
        if kind.layer_norm:
            scale = weights[f"{name}_layer_norm"]
            total = reduction.layer_norm(total, [1], LAYER_NORM_EPSILON, scale, weights[f"{name}_bias"])
        return activate(total)

    def activation(x: Tensor) -> Tensor:
        return x.apply(kind.activation.kind)

    forget_gate = gate("forget", cell)
    input_gate = arithmetic.linear(forget_gate, -1, 1) if kind.cifg else gate("input", cell)
    hidden, new_cell = lstm_cell(
        cell,
        input_gate,
        forget_gate,
        candidate=lambda: gate("cell", cell, activation),
        output_gate=lambda new_cell: gate("output", new_cell),
        activation=activation,
        cell_clip=kind.cell_clip,
    )
    if kind.projection:
        projected = matrices.fully_connected(hidden, weights["projection"], weights["projection_bias"])
        hidden = _clipped(projected, kind.projection_clip)
    return hidden, new_cell
