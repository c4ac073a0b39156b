"""Finds the numbers that a network counts an input from or compares it with, such as an epoch or a threshold."""

from __future__ import annotations

import math

from armconv.ir import layers
from armconv.ir.graph import InputSlot, Layer
from armconv.ir.layers import ActivationFunction, BinaryOperation
from armconv.ir.runtime import decode

_MOST_READERS = 50
_MOST_PER_CONSTANT = 4


def find_landmarks(source: Layer) -> list[float]:
    """The landmarks of an input, from the layers that read its values as they are."""
    found: set[float] = set()
    readers = list(source.output.connections)
    # The list grows on the way.
    for position, slot in enumerate(readers):
        if position == _MOST_READERS:
            break
        if slot.owner.kind.selects_values or isinstance(slot.owner.kind, layers.Cast):
            readers += slot.owner.outputs[0].connections
        else:
            found.update(_landmarks_of(slot))
    return sorted(filter(math.isfinite, found))


def _landmarks_of(slot: InputSlot) -> list[float]:
    match slot.owner.kind:
        case layers.Activation(ActivationFunction.Linear, slope, shift) if slope:
            return [-shift / slope]
        case layers.Comparison() | layers.ElementwiseBinary(BinaryOperation.Sub):
            return _other_operand(slot)
        case layers.ElementwiseBinary(BinaryOperation.Add):
            return [-number for number in _other_operand(slot)]
    return []


def _other_operand(slot: InputSlot) -> list[float]:
    other = slot.owner.producers[1 - slot.index].kind
    if not isinstance(other, layers.Constant) or other.value.size > _MOST_PER_CONSTANT:
        return []
    return list(map(float, decode(other.value, other.info).flat))
