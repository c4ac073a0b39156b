"""Bugs of releases before 23.08. Of those only 20.08 was run, and the dates come from Arm NN's source."""

from __future__ import annotations

import dataclasses

from armconv.armnn import optimize_model
from armconv.armnn.constraints.constraint import LayerView, Severity
from armconv.armnn.constraints.declaring import ACCELERATED, bug, workaround_for
from armconv.armnn.equivalents import behind_reshape, unfused
from armconv.base.targets import OUTPUTS_BY_SLOT_SINCE
from armconv.ir import layers
from armconv.ir.graph.validation import outputs_follow_slots
from armconv.ir.lowering import shaping
from armconv.ir.rewrite import MatchContext, Replacement


@workaround_for(
    "Optimize folds any Pad into the Convolution2d after it, losing its value and the convolution's own pads.",
    layers.Convolution2d,
    when=lambda view: isinstance(view.producer().kind, layers.Pad),
    fixed_in="21.05",
    late=True,
)
def any_pad_folded(context: MatchContext[layers.Convolution2d]) -> Replacement:
    """Keep the Pad from being folded."""
    return unfused(context)


@workaround_for(
    "Optimize moves a Transpose up and joins it with an equal one, which may then run after the layer that reads it.",
    layers.Transpose,
    when=lambda view: optimize_model.may_meet_twin(view.layer),
    fixed_in="23.08",
    late=True,
)
def transposes_joined_out_of_order(context: MatchContext[layers.Transpose]) -> Replacement:
    """Keep the Transpose where it is."""
    return unfused(context)


@workaround_for(
    "The loader ignores the axis of a Softmax, and uses the last.",
    layers.Softmax,
    when=lambda view: view.kind.axis % view.input.rank != view.input.rank - 1,
    fixed_in="21.11",
)
def softmax_axis(context: MatchContext[layers.Softmax]) -> Replacement:
    """Move the axis to the end, and back afterwards."""
    axis = context.kind.axis
    along_last = context.rebuild(context.x.move_axis(axis, -1), kind=dataclasses.replace(context.kind, axis=-1))
    return along_last.move_axis(-1, axis)


@workaround_for(
    "Its axis is not 0.",
    layers.Gather,
    when=lambda view: view.kind.axis,
    fixed_in="23.02",
    severity=Severity.UNSUPPORTED,
)
def gather_axis(context: MatchContext[layers.Gather]) -> Replacement:
    """Move the axis to the front, and back afterwards."""
    x, indices = context.inputs
    gathered = context.rebuild(x.move_axis(context.kind.axis, 0), indices.reshape([-1]), kind=layers.Gather(0))
    return gathered.move_axis(0, context.kind.axis).reshape(context.info.shape)


# Legalization makes a Constant of every Fill.
FILL_VALUE = bug(
    "fill_value",
    "The loader always fills with 1.",
    layers.Fill,
    when=lambda view: view.kind.value != 1,
    fixed_in="21.11",
)


def _shares_producer_among_mistyped_outputs(view: LayerView) -> bool:
    """Whether the Output reads a layer of several outputs, in a file whose Outputs the old loader would mistype.

    The serializer can state the type of each Output for the old loader, if every producer has just one output.
    """
    if len(view.producer().outputs) == 1:
        return False
    return not outputs_follow_slots(view.layer.network.outputs)


@workaround_for(
    "The loader takes the type of the k-th output from slot k of its producer, and aborts if there is none.",
    layers.Output,
    when=_shares_producer_among_mistyped_outputs,
    fixed_in=OUTPUTS_BY_SLOT_SINCE,
    late=True,
)
def output_slot(context: MatchContext[layers.Output]) -> Replacement:
    """Give the output a producer of its own."""
    return behind_reshape(context.x)


def _is_fused_across_scales(view: LayerView) -> bool:
    return optimize_model.fuses_activations(view.producer()) and not view.input.same_encoding(view.output)


@workaround_for(
    "It is fused into the layer before it, although the two outputs differ in quantization.",
    layers.Activation,
    when=_is_fused_across_scales,
    backends=ACCELERATED,
    since="20.11",
    fixed_in="21.02",
    late=True,
)
def activation_fused_across_scales(context: MatchContext[layers.Activation]) -> Replacement:
    """Keep the activation from being fused."""
    return unfused(context)


@workaround_for(
    "The backend ignores the crops of a BatchToSpaceNd.",
    layers.BatchToSpaceNd,
    when=lambda view: view.input.rank == 4 and any(map(any, view.kind.crops)),
    backends=ACCELERATED,
    fixed_in="23.05",
)
def ignored_crops(context: MatchContext[layers.BatchToSpaceNd]) -> Replacement:
    """Crop in a layer of its own."""
    uncropped = context.rebuild(kind=dataclasses.replace(context.kind, crops=((0, 0), (0, 0))))
    crops = context.kind.layout.join((0, 0), context.kind.crops, (0, 0))
    return shaping.pad(uncropped, [(-before, -after) for before, after in crops])


CONSTRAINTS = (
    any_pad_folded,
    transposes_joined_out_of_order,
    softmax_axis,
    gather_axis,
    FILL_VALUE,
    output_slot,
    activation_fused_across_scales,
    ignored_crops,
)
