"""Stands sequences upright, as pictures of width 1, so that CpuAcc's threads share them.

Its depthwise convolutions and the transforms of Winograd's method divide their work by the lines of a picture.
A sequence of height 1 leaves all of that to one thread. A column holds the same values in the same order.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

from armconv.compiler.goal import Goal
from armconv.compiler.passes import identities
from armconv.compiler.tuning.choosing import WORTHWHILE, is_legal
from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Network, OutputSlot, Shape
from armconv.ir.graph.walks import connected_groups
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.rewrite import MatchContext, Replacement, axes, cleanup, rewrite, rule

_SWAPPED = (0, 2, 1, 3)

_Convolution = layers.Convolution2d | layers.DepthwiseConvolution2d


def stand_sequences_upright(network: Network, goal: Goal) -> Counter[str]:
    """Turn each region of sequences into columns, where that is cheaper and no layer is added."""
    target = goal.target
    if goal.costs.backends == ("GpuAcc",):
        return Counter()
    regions = connected_groups(filter(_works_on_sequences, network))
    chosen = {layer for region in regions if _is_worthwhile(region, goal) for layer in region}

    @rule(Kind)
    def stand_upright(context: MatchContext[Kind]) -> Replacement:
        """Wrap a layer in the Reshapes to and from columns. Those within its region cancel."""
        if context.layer not in chosen:
            return None
        result = _on_columns(context.builder, context.layer)
        if context.layer.holds.axes is None:
            # The Reshape may cancel. If it held the tensor, the check could then not compare here.
            context.layer.hand_over_to(result.layer)
        return result.reshape(context.info.shape)

    if not chosen:
        return Counter()
    return rewrite(network, (stand_upright, cleanup.merge_reshapes, identities.drop_identity), target)


def _sequences(layer: Layer) -> list[OutputSlot]:
    """The inputs that hold values, without any weights."""
    slots = layer.inputs[:1] if isinstance(layer.kind, _Convolution) else axes.data_slots(layer)
    return [slot.source for slot in slots]


def _works_on_sequences(layer: Layer) -> bool:
    """Whether all its tensors are [batch, 1, length, channels], and it can take them as columns."""
    kind = layer.kind
    if len(layer.outputs) != 1 or not layer.inputs:
        return False
    if not all(x.info.rank == 4 and x.info.shape[1] == 1 for x in (layer.output, *_sequences(layer))):
        return False
    if isinstance(kind, _Convolution | layers.Pooling2d):
        return not kind.layout.channels_first and all(producer.is_constant for producer in layer.producers[1:])
    return axes.works_in_any_order(layer) and axes.permuted(layer, _SWAPPED) is not None


def _is_worthwhile(region: Sequence[Layer], goal: Goal) -> bool:
    # A Reshape next to one of these merges with it.
    absorbing = layers.Reshape | layers.Transpose | layers.Constant
    inside = set(region)
    producers = [x.owner for layer in region for x in _sequences(layer) if x.info.shape[2] > 1]
    readers = [reader for layer in region if layer.output.info.shape[2] > 1 for reader in layer.consumers]
    if not all(layer in inside or isinstance(layer.kind, absorbing) for layer in (*producers, *readers)):
        return False
    costs = goal.costs
    builder = Builder(region[0].network)
    turned = [_on_columns(builder, layer).layer for layer in region]
    are_legal = all(is_legal(layer, goal.target) for layer in turned)
    before, after = (sum(costs.layer_cost(layer, []) for layer in each) for each in (region, turned))
    builder.network.remove_unread(builder.created)
    return are_legal and after < WORTHWHILE * before


def _on_columns(builder: Builder, layer: Layer) -> Tensor:
    """A copy of the layer that reads columns, and gives one."""
    kind = layer.kind
    operands = [Tensor(builder, slot.source) for slot in layer.inputs]
    count = len(_sequences(layer))
    operands[:count] = [x.reshape(_upright(x.shape)) for x in operands[:count]]
    if isinstance(kind, _Convolution):
        operands[1] = operands[1].transpose(_SWAPPED)
        kind = dataclasses.replace(
            kind, strides=kind.strides[::-1], pads=kind.pads[::-1], dilations=kind.dilations[::-1]
        )
    elif isinstance(kind, layers.Pooling2d):
        kind = dataclasses.replace(kind, size=kind.size[::-1], strides=kind.strides[::-1], pads=kind.pads[::-1])
    else:
        permuted = axes.permuted(layer, _SWAPPED)
        assert permuted is not None
        kind = permuted
    return builder.add(kind, *operands, output=layer.output.info)


def _upright(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _SWAPPED)
