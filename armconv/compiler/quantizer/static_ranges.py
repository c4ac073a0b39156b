"""Ranges that need no samples: the user's own, those they imply, and the fixed ones of Arm NN's old quantizer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from armconv.base.errors import ConversionError, UsageError
from armconv.base.files import PathLike, read_file
from armconv.frontend.samples import Range
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.layers import ActivationFunction as Function

FIXED_RANGES_WARNING = (
    "Without calibration samples, the ranges are the old ArmnnQuantizer's fixed ones, mostly -15 to 15. "
    "Values outside them are clipped and small ones lost, so the results may be useless."
)
_FIXED_DEFAULT = (-15.0, 15.0)
_FIXED_FOR_ADDITION = (-20.0, 20.0)
_FIXED_FOR_FUNCTION = {
    Function.Abs: (0.0, 15.0),
    Function.ReLu: (0.0, 15.0),
    Function.SoftReLu: (0.0, 15.0),
    Function.LeakyReLu: (-5.0, 15.0),
}
# The width of a range must fit float32 too.
_LARGEST = float(np.finfo(np.float32).max) / 2


def read_ranges(ranges: PathLike | Mapping[str, Sequence[float]]) -> dict[str, Range]:
    """The user's ranges, checked, from a mapping of tensor names to [low, high] or a JSON file that holds one."""
    try:
        given = ranges if isinstance(ranges, Mapping) else json.loads(read_file(Path(ranges)).decode("utf-8-sig"))
    except (ValueError, RecursionError, ConversionError) as error:
        raise UsageError(f'--ranges takes a JSON file such as {{"input": [0, 255]}}: {error}') from error
    if not isinstance(given, Mapping):
        raise UsageError(
            f'--ranges takes a JSON object such as {{"input": [0, 255]}}, but the file holds {given!r:.60}'
        )
    return {name: _checked(name, bounds) for name, bounds in given.items()}


def _checked(name: str, bounds: object) -> Range:
    ends = list(bounds) if isinstance(bounds, Sequence | np.ndarray) else []
    if len(ends) == 2 and all(isinstance(end, Real) for end in ends) and -_LARGEST < ends[0] < ends[1] < _LARGEST:
        return float(ends[0]), float(ends[1])
    raise UsageError(f"--ranges: {name!r} needs two finite numbers, the lower first, but has {bounds!r:.60}")


def implied_ranges(network: Network, given: Mapping[OutputSlot, Range], fixed: bool) -> dict[OutputSlot, Range]:
    """The given ranges, those that follow from them or from a bounded function and, if asked for, fixed ones."""
    ranges = dict(given)
    for layer in network.topological_order():
        bounds = _implied(layer, ranges)
        if bounds is None and fixed:
            bounds = _fixed(layer)
        if bounds is not None:
            for tensor in layer.outputs:
                ranges.setdefault(tensor, bounds)
    return ranges


def _implied(layer: Layer, ranges: Mapping[OutputSlot, Range]) -> Range | None:
    """The range of the layer's output, if its kind and the known ranges of its inputs settle it."""
    kind = layer.kind
    if isinstance(kind, layers.Constant):
        return float(kind.value.min()), float(kind.value.max())
    if isinstance(kind, layers.Softmax):
        return 0, 1
    if isinstance(kind, layers.Activation):
        return _of_activation(kind, ranges.get(layer.inputs[0].source))
    averages = isinstance(kind, layers.Pooling2d | layers.Pooling3d | layers.Resize | layers.Mean)
    joins = isinstance(kind, layers.Concat | layers.Stack)
    if not (joins or averages or kind.selects_values):
        return None
    sources = [slot.source for slot in (layer.inputs if joins else layer.inputs[:1])]
    if any(source not in ranges for source in sources):
        return None
    ends = [end for source in sources for end in ranges[source]]
    if isinstance(kind, layers.Pad):
        ends.append(kind.value)
    return min(ends), max(ends)


def _of_activation(kind: layers.Activation, source: Range | None) -> Range | None:
    if kind.function is Function.Sigmoid:
        return 0, 1
    if kind.function is Function.TanH:
        return -abs(kind.a), abs(kind.a)
    if kind.bounds and max(map(abs, kind.bounds)) < _LARGEST:
        return kind.bounds
    if source and (kind.bounds or kind.function is Function.Linear):
        ends = kind.compute(np.array(source))
        return float(ends.min()), float(ends.max())
    return None


def _fixed(layer: Layer) -> Range:
    kind = layer.kind
    if isinstance(kind, layers.ElementwiseBinary) and kind.operation is layers.BinaryOperation.Add:
        return _FIXED_FOR_ADDITION
    if isinstance(kind, layers.Activation):
        return _FIXED_FOR_FUNCTION.get(kind.function, _FIXED_DEFAULT)
    return _FIXED_DEFAULT
