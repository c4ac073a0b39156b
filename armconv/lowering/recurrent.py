"""Recurrent networks, unrolled over a static length."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from armconv.errors import require
from armconv.layers.recurrent import LAYER_NORM_EPSILON, FloatLstm
from armconv.lowering import arithmetic, matrices, reduction, shaping
from armconv.lowering.tensor import Tensor

MAX_STEPS = 2048


def time_steps(x: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices of x along its time axis. Refuses a sequence that is too long to unroll."""
    length = x.shape[axis]
    require(0 < length <= MAX_STEPS, f"a sequence is unrolled, so it may have 1 to {MAX_STEPS} steps, not {length}")
    return shaping.unstack(x, axis)


def _clipped(x: Tensor, limit: float) -> Tensor:
    return arithmetic.clip(x, -limit, limit) if limit > 0 else x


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


def unroll_lstm(
    kind: FloatLstm,
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Mapping[str, Tensor],
    keep: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = lambda hidden, cell: (hidden, cell),
) -> tuple[list[Tensor], Tensor]:
    """Unroll Arm NN's and TFLite's LSTM over x [time, batch, features].

    Returns the hidden state after each step, and the last cell state. `keep` turns the two states into what is stored
    between steps.
    """

    def of_all_gates(pattern: str) -> Tensor:
        return shaping.concat([weights[pattern.format(gate)] for gate in kind.gates], 0)

    # Layer normalization comes before the bias; without it the bias can join the product for all steps.
    input_weights = of_all_gates("input_to_{}")
    bias = None if kind.layer_norm else of_all_gates("{}_bias")
    from_input = matrices.fully_connected(x, input_weights, bias)
    recurrent = of_all_gates("recurrent_to_{}")
    outputs = []
    for step in time_steps(from_input):
        sums = shaping.split(step + matrices.fully_connected(hidden, recurrent), 1, len(kind.gates))
        hidden, cell = keep(*_lstm_step(kind, sums, cell, weights))
        outputs.append(hidden)
    return outputs, cell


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
