"""Unrolls recurrent layers, and runs small ones that do not depend on each other side by side.

A time step of a small recurrence costs little but its layers. So the two directions of a network, or its groups, become
one wider recurrence, whose matrix has a block for each.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from armconv.base.frozen import frozen
from armconv.compiler.goal import Goal
from armconv.compiler.tuning.choosing import reads_special_constants
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, OutputSlot
from armconv.ir.lowering import Builder, Tensor, recurrent, shaping
from armconv.ir.lowering.matching import was_quantized

# Wider than this, multiplying the zeros between the blocks costs more than the layers that are saved.
_MAX_JOINED_UNITS = 128
# Arm NN keeps a copy of the recurrent weights for each unrolled time step.
_MAX_UNROLLED_WEIGHTS = 1 << 22
_MAX_LSTM_TIME_STEPS = 256


@frozen
class _Recurrence:
    """What the input adds to the gates [time, batch, gates * units], the states, and the recurrent product."""

    from_input: Tensor
    states: Sequence[Tensor]
    weights: Tensor
    bias: Array

    @property
    def units(self) -> int:
        return self.weights.shape[1]


def unroll_recurrences(network: Network, goal: Goal) -> Counter[str]:
    """Unroll the GRUs, and the LSTMs of modest size: Arm NN's own takes nearly twice the layers for a time step."""
    fired: Counter[str] = Counter()
    if goal.target.backend == "CpuRef":
        return fired
    for group in list(_independent_groups(network)):
        builder = Builder(network)
        builder.source = group[0].source
        network.replace_all_uses(_unrolled(builder, group))
        network.remove_unread(builder.created)
        fired["unroll_side_by_side" if len(group) > 1 else "unroll_recurrence"] += 1
    return fired


def _units(layer: Layer) -> int:
    return layer.input_infos[1].shape[1]


def _is_worth_unrolling(layer: Layer) -> bool:
    kind = layer.kind
    if not isinstance(kind, layers.UnidirectionalSequenceLstm):
        return isinstance(kind, layers.Gru)
    if kind.peephole or kind.projection or kind.layer_norm:
        return False
    is_float = all(info.dtype is DataType.Float32 for info in (*layer.input_infos, *layer.output_infos))
    time_steps = layer.input_infos[0].shape[0 if kind.time_major else 1]
    unrolled_weights = time_steps * len(kind.gates) * _units(layer) ** 2
    # The layer itself takes only float weights, so quantized ones would grow fourfold.
    is_quantized = any(map(was_quantized, layer.producers))
    fits = time_steps <= _MAX_LSTM_TIME_STEPS and (is_quantized or unrolled_weights <= _MAX_UNROLLED_WEIGHTS)
    return is_float and fits and all(producer.is_constant for producer in layer.producers[3:])


def _has_special_weights(layer: Layer) -> bool:
    """Whether a NaN or an infinity is among its constants, or those of the product that gives its input."""
    product = layer.producers[0]
    while product.kind.copies_bytes and product.inputs:
        product = product.producers[0]
    return reads_special_constants(layer) or reads_special_constants(product)


def _independent_groups(network: Network) -> Iterator[list[Layer]]:
    """The layers worth unrolling, in groups that can run side by side.

    Layers that have equally many recurrences before them, on their longest paths, cannot depend on each other.
    """
    depths: dict[Layer, int] = {}
    alike: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in network.topological_order():
        depths[layer] = max((depths[producer] for producer in layer.producers), default=0)
        if _is_worth_unrolling(layer):
            depths[layer] += 1
            # The zeros between side-by-side weights would carry its NaN to the others.
            apart = layer if _has_special_weights(layer) else None
            alike[depths[layer], layer.kind, layer.input_infos[0].shape[:2], apart].append(layer)
    for candidates in alike.values():
        group: list[Layer] = []
        for layer in candidates:
            if group and sum(map(_units, [*group, layer])) > _MAX_JOINED_UNITS:
                yield group
                group = []
            group.append(layer)
        yield group


def _unrolled(builder: Builder, group: Sequence[Layer]) -> dict[OutputSlot, OutputSlot]:
    """What replaces each output of the group's layers."""
    kind = group[0].kind
    members = [_recurrence_of(builder, layer) for layer in group]
    from_input, states, biases = _side_by_side(members)
    weights = builder.rearranged(_in_blocks, *(member.weights for member in members))
    if isinstance(kind, layers.Gru):
        (hidden,) = states
        bias = builder.constant(biases)
        results = [recurrent.join_steps(recurrent.unroll_gru(kind, from_input, hidden, weights, bias))]
    else:
        assert isinstance(kind, layers.UnidirectionalSequenceLstm)
        hidden, cell = states
        outputs, cell = recurrent.lstm_steps(kind, from_input, hidden, cell, weights, {})
        results = [outputs[-1], cell, recurrent.join_steps(outputs).move_axis(0, 0 if kind.time_major else 1)]
    units = [member.units for member in members]
    return {
        layer.outputs[index]: piece.slot
        for index, result in enumerate(results)
        for layer, piece in zip(group, shaping.split(result, -1, units), strict=True)
    }


def _recurrence_of(builder: Builder, layer: Layer) -> _Recurrence:
    kind = layer.kind
    x, hidden, *rest = (Tensor(builder, slot.source) for slot in layer.inputs)
    if not isinstance(kind, layers.UnidirectionalSequenceLstm):
        weights, bias = rest
        return _Recurrence(x, [hidden], weights, bias.value)
    cell, *parameters = rest
    named = dict(zip(kind.parameter_names, parameters, strict=True))
    from_input, weights = recurrent.lstm_products(kind, x.move_axis(0 if kind.time_major else 1, 0), named)
    return _Recurrence(from_input, [hidden, cell], weights, np.zeros(weights.shape[0]))


def _side_by_side(members: Sequence[_Recurrence]) -> tuple[Tensor, Sequence[Tensor], Array]:
    """The `from_input`, the states and the bias of one recurrence, each of whose gates has all members' units."""
    first = members[0]
    if len(members) == 1:
        return first.from_input, first.states, first.bias
    time_steps, batch, width = first.from_input.shape
    bias = np.concatenate([member.bias.reshape(width // first.units, -1) for member in members], 1)
    from_input = shaping.concat([member.from_input.reshape([-1, member.units]) for member in members], 1)
    states = [shaping.concat(each, 1) for each in zip(*(member.states for member in members), strict=True)]
    return from_input.reshape([time_steps, batch, -1]), states, bias.ravel()


def _in_blocks(*matrices: Array) -> Array:
    """The recurrent weights of that recurrence: for each gate, the members' own along the diagonal."""
    if len(matrices) == 1:
        return matrices[0]
    gates = len(matrices[0]) // matrices[0].shape[1]
    units = sum(matrix.shape[1] for matrix in matrices)
    weights = np.zeros((gates, units, units), np.float32)
    start = 0
    for matrix in matrices:
        block = slice(start, start + matrix.shape[1])
        weights[:, block, block] = matrix.reshape(gates, -1, matrix.shape[1])
        start = block.stop
    return weights.reshape(-1, units)
