"""Plain recurrent networks, and SVDF. Their states are variable tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tflite

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, arithmetic, matrices, reduction, shaping
from armconv.ir.lowering.recurrent import join_steps, time_steps
from armconv.parsers.tflite.op import TfliteOp, activation_name, operator

# The positions of a bidirectional RNN's auxiliary input and of SVDF's state.
_AUXILIARY_INPUT = 9
_SVDF_STATE = 4


def _activate(op: TfliteOp, x: Tensor, options: Any) -> Tensor:
    """Apply the fused activation. Unlike the others, the recurrent operators apply TANH too."""
    return arithmetic.tanh(x) if activation_name(options) == "TANH" else op.activate(x, options)


def state_of(op: TfliteOp, position: int, batch: int, width: int) -> Tensor:
    """The state in this input, as [batch, width]. One of zeros suits any batch size."""
    state = op[position]
    return op.builder.full([batch, width], 0.0) if state.is_filled_with(0) else state.reshape([batch, width])


def time_first(x: Tensor, time_major: bool) -> Tensor:
    """Transpose a sequence from the operator's layout to [time, batch, features], or back."""
    require(x.rank == 3, f"a sequence must have rank 3, not the shape {list(x.shape)}")
    return x if time_major else x.transpose([1, 0, 2])


def inputs_of_directions(op: TfliteOp, auxiliary: int, time_major: bool) -> tuple[Tensor, Tensor]:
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
    """The outputs of a bidirectional operator in its layout, merged if its options say so."""
    outputs = [time_first(sequence, options.TimeMajor()) for sequence in (forward, shaping.flip(backward, [0]))]
    return [shaping.concat(outputs, -1)] if options.MergeOutputs() else outputs


def has_values(op: TfliteOp, position: int) -> bool:
    """Whether an optional input is there. Some converters write an absent one as an empty tensor."""
    return op.has(position) and op.stored(position).size > 0


def input_weights(op: TfliteOp, position: int, auxiliary: int | None) -> Tensor:
    """The weights for the input, joined by those for the auxiliary input if there are any."""
    weights = op.weights(position)
    return shaping.concat([weights, op.weights(auxiliary)], 1) if auxiliary and has_values(op, auxiliary) else weights


def _rnn(op: TfliteOp, x: Tensor, first: int, options: Any, auxiliary: int | None = None) -> Tensor:
    """Unroll an RNN over x. The inputs from `first` on are its weights, recurrent weights, bias and state."""
    from_input = matrices.fully_connected(x, input_weights(op, first, auxiliary), op[first + 2])
    recurrent = op.weights(first + 1)
    hidden = state_of(op, first + 3, *from_input.shape[1:])
    outputs = []
    for step in time_steps(from_input):
        hidden = _activate(op, step + matrices.fully_connected(hidden, recurrent), options)
        outputs.append(hidden)
    op.update(first + 3, hidden)
    return join_steps(outputs)


@operator("RNN", has_state=True)
def rnn(op: TfliteOp) -> Tensor:
    """One time step of an RNN."""
    sequence = time_first(op[0].with_rank(3), time_major=True)
    return shaping.squeeze(_rnn(op, sequence, 1, op.options(tflite.RNNOptions)), [0])


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", has_state=True)
def sequence_rnn(op: TfliteOp) -> Tensor:
    """An RNN over a sequence, unrolled."""
    options = op.options(tflite.SequenceRNNOptions)
    return time_first(_rnn(op, time_first(op[0], options.TimeMajor()), 1, options), options.TimeMajor())


@operator("BIDIRECTIONAL_SEQUENCE_RNN", has_state=True)
def bidirectional_rnn(op: TfliteOp) -> Sequence[Tensor]:
    """Two RNNs, one over the sequence and one over its reverse, unrolled."""
    options = op.options(tflite.BidirectionalSequenceRNNOptions)
    has_backward_input = has_values(op, _AUXILIARY_INPUT) and not has_values(op, _AUXILIARY_INPUT + 1)
    require(
        options.TimeMajor() or not has_backward_input,
        "it is batch-major with an input of its own for the backward pass, which LiteRT misreads",
    )
    forward, backward = inputs_of_directions(op, _AUXILIARY_INPUT, options.TimeMajor())
    forward = _rnn(op, forward, first=1, options=options, auxiliary=_AUXILIARY_INPUT + 1)
    backward = _rnn(op, backward, first=5, options=options, auxiliary=_AUXILIARY_INPUT + 2)
    return join_directions(forward, backward, options)


@operator("SVDF", has_state=True)
def svdf(op: TfliteOp) -> Tensor:
    """One time step of a low-rank filter over features and time.

    The state holds each filter's last responses, oldest first. `rank` neighbouring filters make one output.
    """
    x, over_time = op[0], op.weights(2)
    options = op.options(tflite.SVDFOptions)
    rank = options.Rank()
    found = f"{list(x.shape)} and {list(over_time.shape)}"
    require(x.rank == over_time.rank == 2, f"its input and its weights must be matrices, not {found}")
    batch = x.shape[0]
    filters, memory = over_time.shape
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not fit its rank of {rank}")
    state = state_of(op, _SVDF_STATE, batch, filters * memory).reshape([batch, filters, memory])
    older = shaping.along(state, 2, slice(1, None))
    newest = op.as_stored_by(_SVDF_STATE, matrices.fully_connected(x, op.weights(1)))
    history = shaping.concat([older, shaping.unsqueeze(newest, [2])], 2)
    op.update(_SVDF_STATE, history)
    result = reduction.reduce_sum((history * over_time).reshape([batch, filters // rank, -1]), [2], keep_dims=False)
    bias = op.bias(3, x=_SVDF_STATE, weights=2)
    if bias is not None:
        result = result + bias
    # The integer kernel leaves the activation to the output's range.
    return result if op.stored(0).dtype.is_quantized else _activate(op, result, options)
