"""LSTM and RNN, unrolled. Their bottoms are x [T, N, ...], cont [T, N], a static input, and the exposed states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, arithmetic, matrices, recurrent, shaping
from armconv.parsers.caffe.op import CaffeOp, flatten_from, operator


@dataclass(frozen=True)
class _Sequence:
    """A recurrent layer's bottoms and blobs, ready to be unrolled."""

    # For each time step: what the inputs add to the gates, and cont, which is 0 where a sequence starts afresh.
    steps: list[tuple[Tensor, Tensor]]
    states: list[Tensor]
    # The blobs after those for the inputs.
    weights: list[Tensor]


def _prepare(
    op: CaffeOp, bottoms: Sequence[Tensor], gate_count: int, state_count: int, own_shapes: Sequence[Sequence[int]]
) -> _Sequence:
    """Multiply the inputs by their weights, all time steps at once. `own_shapes` are those of the later blobs."""
    params = op.message.recurrent_param
    x, cont, *rest = bottoms
    fits = x.rank >= 2 and cont.shape == x.shape[:2]
    require(fits, f"cont must have the first two axes of {list(x.shape)}, not {list(cont.shape)}")
    static_count = len(rest) - (state_count if params.expose_hidden else 0)
    require(static_count in (0, 1), f"it cannot have {len(bottoms)} bottoms")
    x = flatten_from(x, 2)
    static = flatten_from(rest[0], 1) if static_count else None
    width = gate_count * params.num_output
    static_shapes = [] if static is None else [[width, static.shape[1]]]
    input_weights, bias, *weights = op.weights([width, x.shape[2]], [width], *static_shapes, *own_shapes)
    sums = matrices.fully_connected(x, input_weights, bias)
    if static is not None:
        sums = sums + matrices.fully_connected(static, weights.pop(0))
    state_shape = (x.shape[1], params.num_output)
    states = [state.reshape(state_shape) for state in rest[static_count:]]
    steps = list(zip(recurrent.time_steps(sums), recurrent.time_steps(shaping.unsqueeze(cont, [2])), strict=True))
    if not states:
        op.builder.note("Recurrent state starts from zero on every run; expose_hidden makes it inputs and outputs.")
        states = [op.builder.full(state_shape, 0.0)] * state_count
    return _Sequence(steps, states, weights)


def _tops(op: CaffeOp, outputs: Tensor, *states: Tensor) -> list[Tensor]:
    return [outputs, *(state.with_rank(3) for state in states if op.message.recurrent_param.expose_hidden)]


@operator("LSTM")
def lstm(op: CaffeOp, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
    """An LSTM, unrolled. Its gates are in the order input, forget, output, cell."""
    size = op.message.recurrent_param.num_output
    sequence = _prepare(op, [x, cont, *rest], gate_count=4, state_count=2, own_shapes=[[4 * size, size]])
    hidden, cell = sequence.states
    (feedback,) = sequence.weights
    outputs = []
    for sums, keep in sequence.steps:
        hidden, cell = _lstm_step(sums + matrices.fully_connected(hidden * keep, feedback), keep, cell)
        outputs.append(hidden)
    return _tops(op, recurrent.join_steps(outputs), hidden, cell)


def _lstm_step(sums: Tensor, keep: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    size = cell.shape[1]
    gates, candidate = shaping.split(sums, 1, [3 * size, size])
    input_gate, forget_gate, output_gate = shaping.split(arithmetic.sigmoid(gates), 1, 3)
    return recurrent.lstm_cell(
        cell,
        input_gate,
        forget_gate * keep,
        candidate=lambda: arithmetic.tanh(candidate),
        output_gate=lambda _: output_gate,
    )


@operator("RNN")
def rnn(op: CaffeOp, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
    """A tanh RNN, unrolled, followed by a fully connected layer and another tanh."""
    size = op.message.recurrent_param.num_output
    own_shapes = [[size, size], [size, size], [size]]
    sequence = _prepare(op, [x, cont, *rest], gate_count=1, state_count=1, own_shapes=own_shapes)
    (hidden,) = sequence.states
    feedback, output_weights, output_bias = sequence.weights
    history = []
    for sums, keep in sequence.steps:
        hidden = arithmetic.tanh(sums + matrices.fully_connected(hidden * keep, feedback))
        history.append(hidden)
    outputs = matrices.fully_connected(recurrent.join_steps(history), output_weights, output_bias)
    return _tops(op, arithmetic.tanh(outputs), hidden)


@operator("ContinuationIndicator")
def continuation_indicator(op: CaffeOp, *_bottoms: Tensor) -> Tensor:
    """The second bottom of a recurrent layer for whole sequences: 0 at the first time step, and 1 after it."""
    params = op.message.continuation_indicator_param
    shape = [params.time_step, params.batch_size]
    require(min(shape) > 0, f"it needs a positive time_step and batch_size, not {shape}")
    return shaping.pad(op.builder.full([params.time_step - 1, params.batch_size], 1.0), [(1, 0), (0, 0)])
