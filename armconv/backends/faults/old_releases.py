"""Faults of 20.08 and 21.02. No release between those and 23.08 was run, so the harmless routes serve them all."""

from __future__ import annotations

import dataclasses

from armconv import layers as kinds
from armconv.backends.faults.fault import behind_reshape, fault, producer
from armconv.backends.support.rule import Facts
from armconv.lowering.rewriting import Replacement, Site


@fault(
    "Old releases fold any Pad into the Convolution2d after it, losing its value and the convolution's own pads.",
    kinds.Convolution2d,
    when=lambda it: isinstance(producer(it).kind, kinds.Pad),
    fixed_in="23.08",
    late=True,
)
def any_pad_folded(site: Site[kinds.Convolution2d]) -> Replacement:
    return site.rebuild(behind_reshape(site.x), *site.inputs[1:])


@fault(
    "Old releases ignore the axis of a Softmax, and use the last.",
    kinds.Softmax,
    when=lambda it: it.kind.axis % it.x.rank != it.x.rank - 1,
    fixed_in="23.08",
)
def softmax_axis(site: Site[kinds.Softmax]) -> Replacement:
    axis = site.kind.axis
    return site.rebuild(site.x.move_axis(axis, -1), kind=dataclasses.replace(site.kind, axis=-1)).move_axis(-1, axis)


@fault("Old releases gather along axis 0 only.", kinds.Gather, when=lambda it: it.kind.axis, fixed_in="23.08")
def gather_axis(site: Site[kinds.Gather]) -> Replacement:
    x, indices = site.inputs
    gathered = site.rebuild(x.move_axis(site.kind.axis, 0), indices.reshape([-1]), kind=kinds.Gather(0))
    return gathered.move_axis(0, site.kind.axis).reshape(site.info.shape)


@fault("Old releases always fill with 1.", kinds.Fill, when=lambda it: it.kind.value != 1, fixed_in="21.05")
def fill_value(site: Site[kinds.Fill]) -> Replacement:
    """Every Fill becomes a Constant anyway."""
    return None


def _reads_other_slot(it: Facts) -> bool:
    slots, position = producer(it).outputs, it.layer.network.outputs.index(it.layer)
    return position >= len(slots) or slots[position].info != it.x


@fault(
    "Old releases take the type of the k-th output from slot k of its producer, and abort if there is none.",
    kinds.Output,
    when=_reads_other_slot,
    fixed_in="21.05",
    late=True,
)
def output_slot(site: Site[kinds.Output]) -> Replacement:
    """A Splitter whose views are all the whole tensor has as many slots as it takes."""
    count, x = site.layer.network.outputs.index(site.layer) + 1, site.x
    return site.builder.place(kinds.Splitter(((0,) * x.rank,) * count, (x.shape,) * count), x)[-1]
