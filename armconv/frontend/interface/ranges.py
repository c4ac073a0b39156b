"""Puts the ranges that the user states for the inputs on a network."""

from __future__ import annotations

import math
from collections.abc import Mapping

from armconv.base.errors import ConversionError, UsageError
from armconv.frontend.samples import Range, Samples
from armconv.frontend.samples.finding import check_name
from armconv.ir.graph import DataType, Layer, Network
from armconv.ir.graph.record import InputRange, RangeOrigin
from armconv.ir.lowering import intervals
from armconv.ir.lowering.index_ranges import index_range
from armconv.ir.lowering.value_ranges import assume_ranges
from armconv.ir.runtime import decode

_ROUNDING = 1e-6


def state_ranges(network: Network, ranges: Mapping[str, Range]) -> None:
    """Record the user's ranges, by input name. The one under "" is for each input that has no range of another kind."""
    inputs = {layer.name: layer for layer in network.inputs}
    stated = {}
    if "" in ranges:
        fitted = {name: _fitted(layer, ranges[""]) for name, layer in inputs.items() if not _has_own_range(layer)}
        stated = {name: each for name, each in fitted.items() if each}
        if not stated:
            raise UsageError("--input-range without a name fits none of the inputs; write NAME=LOW,HIGH")
    for name in filter(None, ranges):
        check_name(name, inputs, "input")
        low, high = ranges[name]
        named = _fitted(inputs[name], (low, high))
        if named is None:
            info = inputs[name].bound_info
            raise UsageError(f"the input {name!r} is {info}, which has no values from {low:g} to {high:g}")
        stated[name] = named
    for name, new in stated.items():
        check_within_recorded(network, name, (new.low, new.high))
    assume_ranges(network, stated)


def _has_own_range(layer: Layer) -> bool:
    record = layer.network.record
    # The user does not choose a state's values.
    if index_range(layer.output) or layer.name in record.states:
        return True
    return layer.bound_info.dtype is DataType.Boolean or layer.name in record.frames or layer.name in record.draws


def _fitted(layer: Layer, limits: Range) -> InputRange | None:
    """A range, cut down to what the input can hold. None if nothing is left."""
    info = layer.bound_info
    everything = intervals.of_type(info)
    low = max(limits[0], everything.low)
    high = min(limits[1], everything.high)
    if layer.integer_type not in (None, "int32") and (limits[0] < low or high < limits[1]):
        raise ConversionError(f"Arm NN binds {layer.name!r} as int32, which does not hold all of the stated range")
    if everything.is_whole and not info.is_scaled:
        low = math.ceil(low)
        high = math.floor(high)
    return InputRange(low, high, RangeOrigin.STATED) if low <= high else None


def check_samples_within_stated(network: Network, samples: Samples) -> None:
    """Read each sample, and raise UsageError if one breaks the promise of --input-range, or outruns a cache."""
    promises = {RangeOrigin.STATED: "--input-range promises", RangeOrigin.CACHE: "the cache has room for"}
    ranges = {name: each for name, each in network.record.ranges.items() if each.origin in promises}
    for sample, feeds in zip(samples.names, samples, strict=True):
        for layer in network.inputs:
            if stated := ranges.get(layer.name):
                values = decode(feeds[layer.name], layer.bound_info)
                # A value at an end of the range may have been rounded beyond it.
                slack = _ROUNDING * max(abs(stated.low), abs(stated.high)) if layer.bound_info.dtype.is_float else 0
                if values.min() < stated.low - slack or values.max() > stated.high + slack:
                    raise UsageError(
                        f"in the sample {sample!r}, {layer.name!r} goes from {values.min():g} to {values.max():g}, "
                        f"but {promises[stated.origin]} values {stated}"
                    )


def check_within_recorded(network: Network, name: str, limits: Range) -> None:
    """Raise UsageError if a converted file was made for a narrower range of this input."""
    old = network.record.ranges.get(name)
    if old and old.origin is not RangeOrigin.TABLE and not old.low <= limits[0] <= limits[1] <= old.high:
        raise UsageError(f"the file is only right for {name!r} {old}; for a wider range, convert its source")
