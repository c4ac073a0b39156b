"""LSTM, GRU and RNN. A plain LSTM or GRU is one layer for each direction; everything else is unrolled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.lowering import Tensor, arithmetic, matrices, recurrent, shaping
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.operators.integer_products import DYNAMIC_NOTE
from armconv.parsers.onnx.operators.named_activations import ActivationBuilder, named_activations
from armconv.parsers.onnx.operators.quantized import dequantized

# From the input's share of the gates and the states, hidden first, to the next states.
StepFunction = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
# The hidden state at every time, and the final states.
PassResult = tuple[Tensor, Sequence[Tensor]]
Floats = tuple[float, ...]

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_LSTM_GATES = ("input", "output", "forget", "cell")
_GRU_ACTIVATIONS = ("sigmoid", "tanh")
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

    def unroll(self, step: StepFunction, bias: Tensor | None = None) -> PassResult:
        """Call `step` at each time step. By default both biases are added to the input's share of the gates."""
        bias = bias or self.input_bias + self.recurrent_bias
        frames = recurrent.time_steps(matrices.fully_connected(self.x, self.weights, bias))
        states = self.states
        outputs = {}
        for time in sorted(range(len(frames)), reverse=self.backward):
            updated = step(frames[time], states)
            live = None if self.mask is None else shaping.along(self.mask, 0, time)
            if live is not None and not live.is_filled_with(1):
                updated = [new * live + old * (1 - live) for new, old in zip(updated, states, strict=True)]
            states = updated
            outputs[time] = updated[0]
        sequence = recurrent.join_steps([outputs[time] for time in range(len(frames))])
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
    """Check the operator's tensors, and yield its share of them for each direction."""
    require(direction in _BACKWARDS, f"the direction {direction!r} is not supported")
    require(layout in (0, 1) and x.rank == 3, f"an input of {list(x.shape)} does not fit the layout {layout}")
    x = x.move_axis(layout, 0)
    weights, recurrence, bias = parameters
    count = len(_BACKWARDS[direction])
    units = hidden_size or recurrence.shape[-1]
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
        own_weights, own_recurrence, own_bias, *own_states = (
            shaping.along(t, 0, index) for t in (weights, recurrence, bias, *initial)
        )
        input_bias, recurrent_bias = shaping.split(own_bias, 0, 2)
        yield _Pass(x, own_weights, own_recurrence, input_bias, recurrent_bias, own_states, backward, mask)


def _expect_shape(x: Tensor, shape: tuple[int, ...], role: str) -> None:
    require(x.shape == shape, f"its {role} must have the shape {list(shape)}, not {list(x.shape)}")


def _mask(x: Tensor, lengths: Tensor) -> Tensor | None:
    _expect_shape(lengths, x.shape[1:2], "sequence lengths")
    times = np.arange(x.shape[0]).reshape(-1, 1, 1)
    mask = arithmetic.clip(arithmetic.to_float(lengths).reshape([-1, 1]) - times, 0, 1)
    return None if mask.is_filled_with(1) else mask


def _outputs(runs: Sequence[PassResult], layout: int) -> list[Tensor]:
    """The operator's outputs in its layout: the sequence of hidden states, then each final state."""
    sequences, states = zip(*runs, strict=True)
    finals = [shaping.stack(each, layout) for each in zip(*states, strict=True)]
    return [shaping.stack(sequences, 1).move_axis(2, 0 if layout else 2), *finals]


def _activations(
    names: Sequence[str], defaults: Sequence[str], alphas: Floats, betas: Floats, direction: str
) -> list[list[ActivationBuilder]]:
    """The activation functions of each direction."""
    count = len(_BACKWARDS.get(direction, []))
    each = len(defaults)
    require(not names or len(names) >= count * each, f"it needs {count * each} activations, not {len(names)}")
    functions = named_activations(names or [*defaults] * count, alphas, betas)
    return [functions[start : start + each] for start in range(0, count * each, each)]


def _are_usual(names: Sequence[str], defaults: Sequence[str]) -> bool:
    return all(name.lower() == defaults[index % len(defaults)] for index, name in enumerate(names))


def _clipped(x: Tensor, limit: float) -> Tensor:
    require(limit > 0, f"its clip must be positive, not {limit}")
    return arithmetic.clip(x, -limit, limit)


@operator("RNN")
def rnn(
    op: OnnxOp,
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
    """A plain recurrent network, unrolled."""

    def run(one_pass: _Pass, functions: Sequence[ActivationBuilder]) -> PassResult:
        (activation,) = functions

        def step(frame: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            (hidden,) = states
            return [activation(_clipped(frame + matrices.fully_connected(hidden, one_pass.recurrence), clip))]

        return one_pass.unroll(step)

    passes = _passes(x, (weights, recurrence, bias), lengths, [hidden], 1, direction, hidden_size, layout)
    functions = _activations(activations, ["tanh"], activation_alpha, activation_beta, direction)
    return _outputs(list(map(run, passes, functions)), layout)


@operator("GRU")
def gru(
    op: OnnxOp,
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
    """A gated recurrent unit."""
    passes = _passes(x, (weights, recurrence, bias), lengths, [hidden], 3, direction, hidden_size, layout)
    functions = _activations(activations, _GRU_ACTIVATIONS, activation_alpha, activation_beta, direction)
    plain = _are_usual(activations, _GRU_ACTIVATIONS) and clip == math.inf
    kind = layers.Gru(bool(linear_before_reset))
    runs = [
        _gru_layer(one_pass, kind) if plain and _fits_layer(one_pass) else _run_gru(one_pass, kind, own_functions, clip)
        for one_pass, own_functions in zip(passes, functions, strict=True)
    ]
    return _outputs(runs, layout)


def _gru_layer(one_pass: _Pass, kind: layers.Gru) -> PassResult:
    recurrent.check_length(one_pass.x.shape[0])
    reversed_axes = [0] if one_pass.backward else []
    x = shaping.flip(one_pass.x, reversed_axes)
    from_input = matrices.fully_connected(x, one_pass.weights, one_pass.input_bias)
    parameters = (each.folded() for each in (one_pass.recurrence, one_pass.recurrent_bias))
    sequence = from_input.apply(kind, *one_pass.states, *parameters)
    return shaping.flip(sequence, reversed_axes), [shaping.along(sequence, 0, -1)]


def _run_gru(one_pass: _Pass, kind: layers.Gru, functions: Sequence[ActivationBuilder], clip: float) -> PassResult:
    activate_gates, activate_candidate = functions
    weights = recurrent.gru_parameters(one_pass.recurrence, kind.linear_before_reset)
    biases = recurrent.gru_parameters(one_pass.recurrent_bias, kind.linear_before_reset)

    def step(frame: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden = recurrent.gru_step(
            frame,
            states[0],
            weights,
            biases,
            kind.linear_before_reset,
            activate_gates=lambda sums: activate_gates(_clipped(sums, clip)),
            activate_candidate=lambda sums: activate_candidate(_clipped(sums, clip)),
        )
        return [hidden]

    return one_pass.unroll(step, one_pass.input_bias)


@operator("LSTM")
@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def lstm(
    op: OnnxOp,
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
    """An LSTM. Each direction is one layer where Arm NN's can compute it, and is otherwise unrolled."""
    # DynamicQuantizeLSTM has a scale and a zero point for each of its two matrices.
    expected = 0 if op.type == "LSTM" else 4
    require(len(quantization) == expected, f"it has {len(quantization)} inputs after the peepholes, not {expected}")
    if quantization:
        op.builder.note(DYNAMIC_NOTE)
        weights = _float_weights(weights, *quantization[:2])
        recurrence = _float_weights(recurrence, *quantization[2:])
    passes = list(_passes(x, (weights, recurrence, bias), lengths, [hidden, cell], 4, direction, hidden_size, layout))
    usual = _are_usual(activations, _LSTM_ACTIVATIONS)
    plain = usual and clip == math.inf and not input_forget and (peepholes is None or peepholes.is_filled_with(0))
    functions = _activations(activations, _LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    if peepholes:
        _expect_shape(peepholes, (len(passes), 3 * recurrence.shape[2]), "peepholes")
    runs = []
    for index, one_pass in enumerate(passes):
        if plain and _fits_layer(one_pass):
            runs.append(_lstm_layer(one_pass))
        else:
            own_peepholes = shaping.along(peepholes, 0, index) if peepholes else None
            runs.append(_run_lstm(one_pass, functions[index], own_peepholes, clip, bool(input_forget)))
    return _outputs(runs, layout)


def _float_weights(stored: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Dequantize DynamicQuantizeLSTM's weights, which are transposed, with a scale per direction or per row."""
    shape = [stored.shape[0], -1, 1]
    return dequantized(stored.transpose([0, 2, 1]), scale.reshape(shape), zero.reshape(shape))


def _fits_layer(one_pass: _Pass) -> bool:
    parameters = (one_pass.weights, one_pass.recurrence, one_pass.input_bias, one_pass.recurrent_bias)
    return one_pass.mask is None and one_pass.x.shape[0] > 1 and all(each.has_value for each in parameters)


def _gate(stacked: Tensor, index: int) -> Tensor:
    """One gate's weights or bias, as a float constant."""
    return stacked.builder.rearranged(lambda values: np.split(values, len(_LSTM_GATES))[index], stacked)


def _lstm_layer(one_pass: _Pass) -> PassResult:
    kind = layers.UnidirectionalSequenceLstm(time_major=True)
    stacked = {
        "input_to_{}": one_pass.weights,
        "recurrent_to_{}": one_pass.recurrence,
        "{}_bias": one_pass.input_bias + one_pass.recurrent_bias,
    }
    named = {
        pattern.format(gate): _gate(tensor, index)
        for pattern, tensor in stacked.items()
        for index, gate in enumerate(_LSTM_GATES)
    }
    reversed_axes = [0] if one_pass.backward else []
    inputs = [
        shaping.flip(one_pass.x, reversed_axes),
        *one_pass.states,
        *(named[name] for name in kind.parameter_names),
    ]
    _, cell, sequence = one_pass.x.builder.add_multiple(kind, *inputs)
    return shaping.flip(sequence, reversed_axes), [shaping.along(sequence, 0, -1), cell]


def _run_lstm(
    one_pass: _Pass, functions: Sequence[ActivationBuilder], peepholes: Tensor | None, clip: float, coupled: bool
) -> PassResult:
    activate_gate, activate_candidate, activate_cell = functions
    # Every gate but the last has a peephole.
    peephole_of = dict(zip(_LSTM_GATES[:-1], shaping.split(peepholes, 0, 3), strict=True)) if peepholes else {}

    def step(frame: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        hidden, cell = states
        joined = frame + matrices.fully_connected(hidden, one_pass.recurrence)
        sums = dict(zip(_LSTM_GATES, shaping.split(joined, 1, len(_LSTM_GATES)), strict=True))

        def gate(name: str, cell: Tensor) -> Tensor:
            total = sums[name] + cell * peephole_of[name] if peephole_of else sums[name]
            return activate_gate(_clipped(total, clip))

        input_gate = gate("input", cell)
        forget_gate = arithmetic.linear(input_gate, -1, 1) if coupled else gate("forget", cell)
        return recurrent.lstm_cell(
            cell,
            input_gate,
            forget_gate,
            candidate=lambda: activate_candidate(_clipped(sums["cell"], clip)),
            output_gate=lambda new_cell: gate("output", new_cell),
            activation=activate_cell,
        )

    return one_pass.unroll(step)
