"""How far rounding can move a tensor on a structured sample.

There many elements lie on the same discontinuity or pole, and a few trials do not find each one that can move. So the
largest movement of any element is allowed for all of them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from armconv.accuracy.limits import is_discrete
from armconv.accuracy.perturbation import Shake, cast_overflows
from armconv.accuracy.verification.segments import MARGIN, Segment
from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, OutputSlot, TensorInfo
from armconv.ir.layers import ActivationFunction, BinaryOperation, ComparisonOperation, PoolingAlgorithm
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.elementwise import Elementwise
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering.sensitivity import keeps_source_rounding
from armconv.ir.runtime import encode

_RELATIVE_ERROR = 1e-5
# Sums of multiples of this unit are exact in float32 in any order, as long as their terms stay below the limit.
_EXACT_UNIT = 2.0**-8
_EXACT_LIMIT = 2.0**12
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_LARGE = 1e30
# LiteRT compares quantized numbers in steps of this size.
_COMPARISON_STEP = 2.0**-8
_EQUALITIES = (ComparisonOperation.Equal, ComparisonOperation.NotEqual)
_EXACT_ACTIVATIONS = (ActivationFunction.Linear, ActivationFunction.Square, ActivationFunction.Abs)


def _is_round(values: Array) -> Array:
    units = values / _EXACT_UNIT
    return np.asarray((units == np.rint(units)) & (np.abs(values) <= _EXACT_LIMIT))


def _is_at_end_of_type(values: Array, info: TensorInfo) -> Array:
    """Where a result may have overflowed, which one engine saturates, and another wraps round or makes infinite."""
    if not info.is_scaled:
        return np.asarray(np.abs(values) >= _LARGE)
    limits = np.iinfo(info.dtype.numpy)
    return np.isin(encode(values, info), (limits.min, limits.max))


class WorstCaseSegment(Segment):
    """A segment that starts from the source's values, and may round any float that is not a small, round number."""

    trials = 8

    @np.errstate(all="ignore")
    def slack(self) -> Array | float:
        """The error that rounding explains, for every element of the end."""
        if any(values is None for values in self._starts.values()):
            return math.inf
        try:
            baseline = self._run(seed=0, sign=0)
            movement = float(self._movement_from(baseline, only_boxes=False).max(initial=0))
        except ConversionError:
            return math.inf
        if is_discrete(self._end.info):
            return math.inf if movement else 0.0
        return np.where(_is_at_end_of_type(baseline, self._end.info), np.inf, MARGIN * movement + self._floor())

    def _floor(self) -> float:
        """The error that is always allowed: a share of the largest value that the segment starts from.

        A result may be coarse if it is tiny beside what it was computed from, as in the tail of a function.
        """
        starts = [x for slot, x in self._starts.items() if x is not None and not is_discrete(slot.info)]
        return _RELATIVE_ERROR * max((float(np.abs(values).max(initial=0)) for values in starts), default=0)

    def _compute(self, layer: Layer, operands: list[Array]) -> Sequence[Array]:
        results = super()._compute(layer, operands)
        if not all(map(self._is_defined, (*operands, *results))) or cast_overflows(layer, operands).any():
            raise ConversionError("engines differ in what they make of such values")
        if isinstance(layer.kind, layers.Comparison) and layer.kind.operation in _EQUALITIES:
            # A perturbed value passes the other without ever equalling it.
            sides = np.greater(*operands)
            if not np.array_equal(sides, self._unperturbed_sides.setdefault(layer, sides)):
                raise ConversionError("rounding can make the operands equal")
        return results

    @functools.cached_property
    def _unperturbed_sides(self) -> dict[Layer, Array]:
        """For each test of equality, where its first operand is the greater one in the first run."""
        return {}

    @staticmethod
    def _is_defined(values: Array) -> bool:
        return bool(np.isfinite(values).all())

    def _rounding_error(self, slot: OutputSlot, real: Array, rounded_here: bool) -> Array | None:
        if slot.info.is_scaled and is_discrete(self._end.info):
            return np.asarray(np.maximum(slot.info.quantization.broadcast_scales(real.ndim), _COMPARISON_STEP))
        if slot.info.dtype is not DataType.Float32:
            return super()._rounding_error(slot, real, rounded_here)
        return None if _is_round(real).all() else np.abs(real) * _RELATIVE_ERROR


class HandmadeSegment(WorstCaseSegment):
    """Layers of the source from its inputs on. A right file rounds nowhere else, so the file's own are not asked."""

    includes_file = False

    def _floor(self) -> float:
        return 0.0

    @staticmethod
    def _is_defined(values: Array) -> bool:
        return not np.isnan(values).any()

    def _perturbed_start(self, slot: OutputSlot, real: Array, shake: Shake) -> Array:
        return real

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        kind = layer.kind
        if any(info.is_scaled for info in layer.output_infos):
            return super()._compute_perturbed(layer, operands, shake)
        if layer.is_constant or kind.selects_values or _rounds_nothing(layer):
            return self._compute(layer, operands)
        is_exact = _is_arithmetic(layer) and all(_is_round(values).all() for values in operands)
        is_exact = is_exact and keeps_source_rounding(layer.output)
        if not is_exact and not isinstance(kind, Elementwise):
            # A sum is only as fine as its terms.
            sources = [slot.source for slot in layer.inputs]
            operands = [_shaken(slot, real, shake) for slot, real in zip(sources, operands, strict=True)]
        results = []
        for slot, real in zip(layer.outputs, self._compute(layer, operands), strict=True):
            shaken = _shaken(slot, real, shake, 0 if _is_arithmetic(layer) else _SMALLEST_NORMAL)
            results.append(np.where(_is_round(real), real, shaken) if is_exact else shaken)
        return results


def _shaken(slot: OutputSlot, real: Array, shake: Shake, underflow: float = 0) -> Array:
    if is_discrete(slot.info):
        return real
    # A rewrite may avoid an overflow, so a perturbed infinity is a large number.
    finite = np.clip(real, -_LARGE, _LARGE)
    shaken = shake(slot, finite, np.abs(finite) * _RELATIVE_ERROR + underflow)
    return real if shaken is finite else shaken


def _rounds_nothing(layer: Layer) -> bool:
    """Whether the layer's result is exact whatever its operands are."""
    match layer.kind:
        case layers.ElementwiseBinary(operation):
            return operation in (BinaryOperation.Maximum, BinaryOperation.Minimum)
        case layers.Activation():
            return layer.kind.bounds is not None
    return isinstance(layer.kind, layers.Floor | layers.Cast | layers.Select | layers.Concat | layers.Pad)


def _is_arithmetic(layer: Layer) -> bool:
    """Whether the layer only adds, multiplies and divides, so that a round result of round operands is exact."""
    match layer.kind:
        case layers.ElementwiseBinary(operation):
            return operation is not BinaryOperation.Power
        case layers.Activation(function, slope, shift):
            return function in _EXACT_ACTIVATIONS and bool(_is_round(np.array([slope, shift])).all())
        case Pooling(algorithm):
            return algorithm is PoolingAlgorithm.Average
    return isinstance(layer.kind, Weighted | layers.BatchMatMul | layers.Mean | layers.Reduce)
