"""Plain recurrent networks, and SVDF. Their states are variable tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tflite

from armconv.errors import require
from armconv.lowering import Tensor, arithmetic, matrices, reduction, shaping
from armconv.lowering.recurrent import time_steps
from armconv.parsers.tflite.call import Call, activation_name, operator


def _activate(op: Call, x: Tensor, options: Any) -> Tensor:
    """Unlike the others, the recurrent operators apply TANH too."""
    return arithmetic.tanh(x) if activation_name(options) == "TANH" else op.activate(x, options)


def state_of(op: Call, position: int, batch: int, width: int) -> Tensor:
    """A state of zeros suits any batch size."""
    state = op[position]
    return op.builder.full([batch, width], 0.0) if state.is_filled_with(0) else state.reshape([batch, width])


def time_first(x: Tensor, time_major: bool) -> Tensor:
    """Between the operator's layout and [time, batch, features], in either direction."""
    require(x.rank == 3, f"a sequence must have rank 3, not the shape {list(x.shape)}")
    return x if time_major else x.transpose([1, 0, 2])


def inputs_of_directions(op: Call, auxiliary: int, time_major: bool) -> tuple[Tensor, Tensor]:
    """The sequences for both directions, time first. The backward one is reversed.

    The auxiliary input joins the main one if weights for it follow, and otherwise is the backward input.
    """
    forward = backward = time_first(op[0], time_major)
    if has_values(op, auxiliary):
        backward = time_first(op[auxiliary], time_major)
        if has_values(op, auxiliary + 2):
            forward = backward = shaping.concat([forward, backward], -1)
    return forward, shaping.flip(backward, [0])


def join_directions(forward: Tensor, backward: Tensor, options: Any) -> Sequence[Tensor]:
    outputs = [time_first(sequence, options.TimeMajor()) for sequence in (forward, shaping.flip(backward, [0]))]
    return [shaping.concat(outputs, -1)] if options.MergeOutputs() else outputs


def has_values(op: Call, position: int) -> bool:
    """Some converters write an optional input as an empty tensor."""
    return op.has(position) and op.stored(position).size > 0


def input_weights(op: Call, position: int, auxiliary: int | None) -> Tensor:
    weights = op.weights(position)
    return shaping.concat([weights, op.weights(auxiliary)], 1) if auxiliary and has_values(op, auxiliary) else weights


def _rnn(op: Call, x: Tensor, first: int, options: Any, auxiliary: int | None = None) -> Tensor:
    """The inputs from `first` on are the weights, the recurrent weights, the bias and the state."""
    from_input = matrices.fully_connected(x, input_weights(op, first, auxiliary), op[first + 2])
    recurrent = op.weights(first + 1)
    hidden, outputs = state_of(op, first + 3, *from_input.shape[1:]), []
    for step in time_steps(from_input):
        hidden = _activate(op, step + matrices.fully_connected(hidden, recurrent), options)
        outputs.append(hidden)
    op.update(first + 3, hidden)
    return shaping.stack(outputs, 0)


@operator("RNN", has_state=True)
def rnn(op: Call) -> Tensor:
    return shaping.squeeze(_rnn(op, time_first(op[0].with_rank(3), True), 1, op.options(tflite.RNNOptions)), [0])


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", has_state=True)
def sequence_rnn(op: Call) -> Tensor:
    options = op.options(tflite.SequenceRNNOptions)
    return time_first(_rnn(op, time_first(op[0], options.TimeMajor()), 1, options), options.TimeMajor())


@operator("BIDIRECTIONAL_SEQUENCE_RNN", has_state=True)
def bidirectional_rnn(op: Call) -> Sequence[Tensor]:
    options = op.options(tflite.BidirectionalSequenceRNNOptions)
    disputed = has_values(op, 9) and not has_values(op, 10) and not options.TimeMajor()
    require(not disputed, "it is batch-major with an input of its own for the backward pass, which LiteRT misreads")
    forward, backward = inputs_of_directions(op, 9, options.TimeMajor())
    return join_directions(_rnn(op, forward, 1, options, 10), _rnn(op, backward, 5, options, 11), options)


@operator("SVDF", has_state=True)
def svdf(op: Call) -> Tensor:
    """The state holds each filter's last responses, oldest first. `rank` neighbouring filters make one output."""
    x, over_time, options = op[0], op.weights(2), op.options(tflite.SVDFOptions)
    require(x.rank == over_time.rank == 2, "its input and its weights must be matrices")
    batch, (filters, memory) = x.shape[0], over_time.shape
    require(options.Rank() > 0 and filters % options.Rank() == 0, f"{filters} filters do not fit its rank")
    older = shaping.along(state_of(op, 4, batch, filters * memory).reshape([batch, filters, memory]), 2, slice(1, None))
    newest = op.as_kept(4, matrices.fully_connected(x, op.weights(1)))
    history = shaping.concat([older, shaping.unsqueeze(newest, [2])], 2)
    op.update(4, history)
    result = reduction.reduce_sum((history * over_time).reshape([batch, filters // options.Rank(), -1]), [2], False)
    if (bias := op.bias(3, 4, 2)) is not None:
        result = result + bias
    # The integer kernel leaves the activation to the output's range.
    return result if op.stored(0).dtype.is_quantized else _activate(op, result, options)
