"""LSTM, GRU and RNN. A plain LSTM is one layer for each direction; everything else is unrolled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.lowering import Tensor, arithmetic, matrices, recurrent, shaping
from armconv.parsers.onnx.ops.integer_products import DYNAMIC_NOTE
from armconv.parsers.onnx.ops.named_activations import Activation, named_activations
from armconv.parsers.onnx.ops.quantized import MICROSOFT, dequantized
from armconv.parsers.onnx.registry import Op, operator

# From the input's share of the gates and the states, hidden first, to the next states.
Step = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
# The hidden state at every time, and the final states.
Run = tuple[Tensor, Sequence[Tensor]]
Floats = tuple[float, ...]

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_LSTM_GATES = ("input", "output", "forget", "cell")
_LSTM_ACTIVATIONS = ("sigmoid", "tanh", "tanh")


@dataclass(frozen=True)
class _Pass:
    """One direction over x, which is [time, batch, features]."""

    x: Tensor
    weights: Tensor
    recurrence: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    states: Sequence[Tensor]
    backward: bool
    # [time, batch, 1], with 1 inside a sequence and 0 after its end. None if all have the full length.
    mask: Tensor | None

    def unroll(self, step: Step, bias: Tensor | None = None) -> Run:
        """By default both biases are added to the input's share."""
        frames = recurrent.time_steps(
            matrices.fully_connected(self.x, self.weights, bias or self.input_bias + self.recurrent_bias)
        )
        states, outputs = self.states, {}
        for time in sorted(range(len(frames)), reverse=self.backward):
            updated = step(frames[time], states)
            if self.mask and not (live := shaping.along(self.mask, 0, time)).is_filled_with(1):
                updated = [new * live + old * (1 - live) for new, old in zip(updated, states, strict=True)]
            states, outputs[time] = updated, updated[0]
        sequence = shaping.concat([outputs[time] for time in range(len(frames))], 0).reshape(
            [len(frames), *states[0].shape]
        )
        if self.mask is None:
            return sequence, states
        # An empty sequence has final states of zero.
        return sequence * self.mask, [state * shaping.along(self.mask, 0, 0) for state in states]


def _passes(
    x: Tensor,
    parameters: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    states: Sequence[Tensor | None],
    gates: int,
    direction: str,
    hidden_size: int,
    layout: int,
) -> Iterator[_Pass]:
    require(direction in _BACKWARDS, f"the direction {direction!r} is not supported")
    require(layout in (0, 1) and x.rank == 3, f"an input of {list(x.shape)} does not fit the layout {layout}")
    x, (weights, recurrence, bias) = x.move_axis(layout, 0), parameters
    count, units = len(_BACKWARDS[direction]), hidden_size or recurrence.shape[-1]
    _expect_shape(weights, (count, gates * units, x.shape[2]), "weights")
    _expect_shape(recurrence, (count, gates * units, units), "recurrent weights")
    bias = bias or x.builder.full((count, 2 * gates * units), 0.0)
    _expect_shape(bias, (count, 2 * gates * units), "biases")
    shape = (count, x.shape[1], units)
    initial = [state.move_axis(layout, 0) if state else x.builder.full(shape, 0.0) for state in states]
    for state in initial:
        _expect_shape(state, shape, "initial states")
    mask = _mask(x, lengths) if lengths else None
    for index, backward in enumerate(_BACKWARDS[direction]):
        own_weights, own_recurrence, own_bias, *own = (
            shaping.along(t, 0, index) for t in (weights, recurrence, bias, *initial)
        )
        input_bias, recurrent_bias = shaping.split(own_bias, 0, 2)
        yield _Pass(x, own_weights, own_recurrence, input_bias, recurrent_bias, own, backward, mask)


def _expect_shape(x: Tensor, shape: tuple[int, ...], role: str) -> None:
    require(x.shape == shape, f"its {role} must have the shape {list(shape)}, not {list(x.shape)}")


def _mask(x: Tensor, lengths: Tensor) -> Tensor | None:
    _expect_shape(lengths, x.shape[1:2], "sequence lengths")
    times = np.arange(x.shape[0]).reshape(-1, 1, 1)
    mask = arithmetic.clip(arithmetic.to_float(lengths).reshape([-1, 1]) - times, 0, 1)
    return None if mask.is_filled_with(1) else mask


def _outputs(runs: Sequence[Run], layout: int) -> list[Tensor]:
    sequences, states = zip(*runs, strict=True)
    finals = [shaping.stack(each, layout) for each in zip(*states, strict=True)]
    return [shaping.stack(sequences, 1).move_axis(2, 0 if layout else 2), *finals]


def _activations(
    names: Sequence[str], defaults: Sequence[str], alphas: Floats, betas: Floats, direction: str
) -> list[list[Activation]]:
    """Those of each direction."""
    count, each = len(_BACKWARDS.get(direction, [])), len(defaults)
    require(not names or len(names) >= count * each, f"it needs {count * each} activations, not {len(names)}")
    functions = named_activations(names or [*defaults] * count, alphas, betas)
    return [functions[start : start + each] for start in range(0, count * each, each)]


def _clipped(x: Tensor, limit: float) -> Tensor:
    require(limit > 0, f"its clip must be positive, not {limit}")
    return arithmetic.clip(x, -limit, limit)


@operator("RNN")
def rnn(
    op: Op,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    def run(own: _Pass, functions: Sequence[Activation]) -> Run:
        return own.unroll(
            lambda frame, states: [
                functions[0](_clipped(frame + matrices.fully_connected(states[0], own.recurrence), clip))
            ]
        )

    passes = _passes(x, (weights, recurrence, bias), lengths, [hidden], 1, direction, hidden_size, layout)
    functions = _activations(activations, ["tanh"], activation_alpha, activation_beta, direction)
    return _outputs(list(map(run, passes, functions)), layout)


@operator("GRU")
def gru(
    op: Op,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    passes = _passes(x, (weights, recurrence, bias), lengths, [hidden], 3, direction, hidden_size, layout)
    functions = _activations(activations, ["sigmoid", "tanh"], activation_alpha, activation_beta, direction)
    runs = [_run_gru(*pair, clip, bool(linear_before_reset)) for pair in zip(passes, functions, strict=True)]
    return _outputs(runs, layout)


def _run_gru(own: _Pass, functions: Sequence[Activation], clip: float, linear_before_reset: bool) -> Run:
    gate, squash = functions
    sizes = [2 * own.recurrence.shape[1], -1]
    gate_weights, candidate_weights = shaping.split(own.recurrence, 0, sizes)
    gate_bias, candidate_bias = shaping.split(own.recurrent_bias, 0, sizes)

    def step(frame: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        (hidden,), (to_gates, to_candidate) = states, shaping.split(frame, 1, sizes)
        gates = gate(_clipped(to_gates + matrices.fully_connected(hidden, gate_weights, gate_bias), clip))
        update, reset = shaping.split(gates, 1, 2)
        if linear_before_reset:
            recalled = reset * matrices.fully_connected(hidden, candidate_weights, candidate_bias)
        else:
            recalled = matrices.fully_connected(reset * hidden, candidate_weights, candidate_bias)
        candidate = squash(_clipped(to_candidate + recalled, clip))
        return [candidate + update * (hidden - candidate)]

    return own.unroll(step, own.input_bias)


@operator("LSTM")
@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def lstm(
    op: Op,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *quantization: Tensor,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    require(len(quantization) == (0 if op.type == "LSTM" else 4), "it has the wrong number of inputs")
    if quantization:
        op.builder.note(DYNAMIC_NOTE)
        weights, recurrence = _float_weights(weights, *quantization[:2]), _float_weights(recurrence, *quantization[2:])
    passes = list(_passes(x, (weights, recurrence, bias), lengths, [hidden, cell], 4, direction, hidden_size, layout))
    usual = all(name.lower() == _LSTM_ACTIVATIONS[index % 3] for index, name in enumerate(activations))
    plain = usual and clip == math.inf and not input_forget and (peepholes is None or peepholes.is_filled_with(0))
    functions = _activations(activations, _LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    if peepholes:
        _expect_shape(peepholes, (len(passes), 3 * recurrence.shape[2]), "peepholes")
    runs = [
        _lstm_layer(own)
        if plain and _fits_lstm_layer(own)
        else _run_lstm(
            own, functions[index], peepholes and shaping.along(peepholes, 0, index), clip, bool(input_forget)
        )
        for index, own in enumerate(passes)
    ]
    return _outputs(runs, layout)


def _float_weights(stored: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """DynamicQuantizeLSTM keeps them transposed, with a scale for each direction or for each of its rows too."""
    shape = [stored.shape[0], -1, 1]
    return dequantized(stored.transpose([0, 2, 1]), scale.reshape(shape), zero.reshape(shape))


def _fits_lstm_layer(own: _Pass) -> bool:
    parameters = (own.weights, own.recurrence, own.input_bias, own.recurrent_bias)
    return own.mask is None and own.x.shape[0] > 1 and all(each.is_constant for each in parameters)


def _lstm_layer(own: _Pass) -> Run:
    kind = layers.UnidirectionalSequenceLstm(time_major=True)
    stacked = {
        "input_to_{}": own.weights,
        "recurrent_to_{}": own.recurrence,
        "{}_bias": own.input_bias + own.recurrent_bias,
    }
    named = {
        pattern.format(gate): own.x.constant_like(part)
        for pattern, tensor in stacked.items()
        for gate, part in zip(_LSTM_GATES, np.split(tensor.value, 4), strict=True)
    }
    reversed_axes = [0] if own.backward else []
    inputs = [shaping.flip(own.x, reversed_axes), *own.states, *(named[name] for name in kind.parameter_names)]
    _, cell, sequence = own.x.builder.add_multiple(kind, *inputs)
    return shaping.flip(sequence, reversed_axes), [shaping.along(sequence, 0, -1), cell]


def _run_lstm(own: _Pass, functions: Sequence[Activation], peepholes: Tensor | None, clip: float, coupled: bool) -> Run:
    activate_gate, activate_input, activate_cell = functions
    peepers = dict(zip(_LSTM_GATES, shaping.split(peepholes, 0, 3) if peepholes else [], strict=False))

    def step(frame: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, cell = states
        sums = dict(
            zip(_LSTM_GATES, shaping.split(frame + matrices.fully_connected(hidden, own.recurrence), 1, 4), strict=True)
        )

        def gate(name: str, peeped: Tensor) -> Tensor:
            return activate_gate(_clipped(sums[name] + peeped * peepers[name] if peepers else sums[name], clip))

        admit = gate("input", cell)
        forget = arithmetic.linear(admit, -1, 1) if coupled else gate("forget", cell)
        cell = forget * cell + admit * activate_input(_clipped(sums["cell"], clip))
        return [gate("output", cell) * activate_cell(cell), cell]

    return own.unroll(step)
