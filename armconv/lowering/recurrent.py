"""Recurrent networks, unrolled over a static length."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from armconv.errors import require
from armconv.layers.recurrent import LAYER_NORM_EPSILON, FloatLstm
from armconv.lowering import arithmetic, matrices, reduction, shaping
from armconv.lowering.tensor import Tensor

MAX_STEPS = 2048


def time_steps(x: Tensor, axis: int = 0) -> list[Tensor]:
    length = x.shape[axis]
    require(0 < length <= MAX_STEPS, f"a sequence is unrolled, so it may have 1 to {MAX_STEPS} steps, not {length}")
    return shaping.unstack(x, axis)


def _clipped(x: Tensor, limit: float) -> Tensor:
    return arithmetic.clip(x, -limit, limit) if limit > 0 else x


def unroll_lstm(
    kind: FloatLstm,
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Mapping[str, Tensor],
    keep: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = lambda hidden, cell: (hidden, cell),
) -> tuple[list[Tensor], Tensor]:
    """Arm NN's and TFLite's LSTM on x [time, batch, features]: the hidden state after each step, and the last cell.

    `keep` gives the states as they are stored between steps.
    """

    def of_all_gates(pattern: str) -> Tensor:
        return shaping.concat([weights[pattern.format(gate)] for gate in kind.gates], 0)

    # Layer normalization comes before the bias; without it the bias can join the product for all steps.
    from_input = matrices.fully_connected(
        x, of_all_gates("input_to_{}"), None if kind.layer_norm else of_all_gates("{}_bias")
    )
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
    def gate(name: str, peeped: Tensor, activate: Callable[[Tensor], Tensor] = arithmetic.sigmoid) -> Tensor:
        total = sums[kind.gates.index(name)]
        if f"cell_to_{name}" in weights:
            total = total + peeped * weights[f"cell_to_{name}"]
        if kind.layer_norm:
            total = reduction.standardize(total, [1], LAYER_NORM_EPSILON)
            total = total * weights[f"{name}_layer_norm"] + weights[f"{name}_bias"]
        return activate(total)

    def squash(x: Tensor) -> Tensor:
        return x.apply(kind.activation.kind)

    forget = gate("forget", cell)
    admit = arithmetic.linear(forget, -1, 1) if kind.cifg else gate("input", cell)
    cell = _clipped(forget * cell + admit * gate("cell", cell, squash), kind.cell_clip)
    hidden = gate("output", cell) * squash(cell)
    if kind.projection:
        hidden = _clipped(
            matrices.fully_connected(hidden, weights["projection"], weights["projection_bias"]), kind.projection_clip
        )
    return hidden, cell
