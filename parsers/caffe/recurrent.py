"""LSTM and RNN, unrolled. Their bottoms are x [T, N, ...], cont [T, N], a static input, and the exposed states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.errors import require
from armconv.lowering import Tensor, arithmetic, matrices, recurrent, shaping
from armconv.parsers.caffe.layer import Layer, converts, flatten_from


@dataclass(frozen=True)
class _Sequence:
    # For each step: what the inputs add to the gates, and cont, which is 0 where a sequence starts afresh.
    steps: list[tuple[Tensor, Tensor]]
    states: list[Tensor]
    # The blobs after those for the inputs.
    weights: list[Tensor]


def _prepare(layer: Layer, bottoms: Sequence[Tensor], gates: int, states: int, *shapes: Sequence[int]) -> _Sequence:
    p = layer.params.recurrent_param
    x, cont, *rest = bottoms
    require(x.rank >= 2 and cont.shape == x.shape[:2], f"cont must have the first two axes of {list(x.shape)}")
    static_count = len(rest) - states * p.expose_hidden
    require(static_count in (0, 1), f"it cannot have {len(bottoms)} bottoms")
    x, static = flatten_from(x, 2), [flatten_from(bottom, 1) for bottom in rest[:static_count]]
    width, state_shape = gates * p.num_output, (x.shape[1], p.num_output)
    weights = layer.weights([width, x.shape[2]], [width], *([width, part.shape[1]] for part in static), *shapes)
    sums = sum(map(matrices.fully_connected, static, weights[2:]), matrices.fully_connected(x, *weights[:2]))
    first = [state.reshape(state_shape) for state in rest[static_count:]]
    if not first:
        layer.builder.note("Recurrent state starts from zero on every run; expose_hidden makes it inputs and outputs.")
    steps = zip(recurrent.time_steps(sums), recurrent.time_steps(shaping.unsqueeze(cont, [2])), strict=True)
    return _Sequence(list(steps), first or [layer.builder.full(state_shape, 0.0)] * states, weights[2 + len(static) :])


def _tops(layer: Layer, outputs: Tensor, *states: Tensor) -> list[Tensor]:
    return [outputs, *(state.with_rank(3) for state in states if layer.params.recurrent_param.expose_hidden)]


@converts("LSTM")
def lstm(layer: Layer, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
    size = layer.params.recurrent_param.num_output
    sequence = _prepare(layer, [x, cont, *rest], 4, 2, [4 * size, size])
    (hidden, cell), outputs = sequence.states, []
    for sums, keep in sequence.steps:
        gates, candidate = shaping.split(
            sums + matrices.fully_connected(hidden * keep, *sequence.weights), 1, [3 * size, size]
        )
        admit, forget, emit = shaping.split(arithmetic.sigmoid(gates), 1, 3)
        cell = forget * keep * cell + admit * arithmetic.tanh(candidate)
        hidden = emit * arithmetic.tanh(cell)
        outputs.append(hidden)
    return _tops(layer, shaping.stack(outputs, 0), hidden, cell)


@converts("RNN")
def rnn(layer: Layer, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
    size = layer.params.recurrent_param.num_output
    sequence = _prepare(layer, [x, cont, *rest], 1, 1, [size, size], [size, size], [size])
    (hidden,), (feedback, *to_output), history = sequence.states, sequence.weights, []
    for sums, keep in sequence.steps:
        hidden = arithmetic.tanh(sums + matrices.fully_connected(hidden * keep, feedback))
        history.append(hidden)
    return _tops(layer, arithmetic.tanh(matrices.fully_connected(shaping.stack(history, 0), *to_output)), hidden)
