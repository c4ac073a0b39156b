"""Refuses at the start what no rewrite could make fit for the target."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import UsageError, require
from armconv.base.targets import Target
from armconv.compiler.composites.ordering import refuse_without_suppression
from armconv.compiler.goal import Goal
from armconv.compiler.passes.folding import fold_constants
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.lowering.tensor import check_size
from armconv.ir.rewrite import rewrite
from armconv.serializer.custom_kinds import is_custom, refuse_custom_kinds


def admit(network: Network, goal: Goal) -> None:
    """Raise UsageError for a goal that no network can meet, and ConversionError for a layer that never can."""
    if goal.fp16:
        _check_target_has_cast(goal.target)
    _check_layers(network)
    if any(is_custom(layer.kind) for layer in network):
        # One that reads only constants, or that nothing reads, never reaches the file.
        network.remove_unread()
        rewrite(network, [fold_constants], goal.target)
        refuse_custom_kinds(network)
    refuse_without_suppression(network, goal.target)


def _check_target_has_cast(target: Target) -> None:
    """Raise UsageError if the target cannot convert to and from float16."""
    if not target.has(layers.Cast):
        raise UsageError(
            f"--fp16 needs the Cast layer, which Arm NN {target.release} lacks: pass --target "
            f"{layers.Cast.since} or later instead, or keep float32 and set ReduceFp32ToFp16 in the application"
        )


def _check_layers(network: Network) -> None:
    """Raise ConversionError for a tensor beyond the limits, or a Pad whose result is undefined."""
    for layer in network:
        for slot in layer.outputs:
            check_size(slot.info.shape, slot.info.dtype.numpy.itemsize)
        if isinstance(layer.kind, layers.Pad) and layer.kind.mode is layers.PaddingMode.Constant:
            _check_pad_value(layer, layer.kind.value)


def _check_pad_value(pad: Layer, value: float) -> None:
    dtype = pad.output.info.dtype
    if np.issubdtype(dtype.numpy, np.integer):
        limits = np.iinfo(dtype.numpy)
        require(limits.min <= value <= limits.max, f"{pad}: it pads with {value}, which {dtype.name} cannot store")
