"""Seeded random inputs that suit what the network does with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from armconv.base.errors import UsageError
from armconv.frontend.samples.landmarks import find_landmarks
from armconv.frontend.samples.patterns import Pattern, draw_pattern
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, InputSlot, Layer, Network, TensorInfo
from armconv.ir.graph.names import names_a_mask
from armconv.ir.graph.record import Distribution, Draw, RangeOrigin
from armconv.ir.layers import ActivationFunction, BinaryOperation, UnaryOperation
from armconv.ir.layers.elementwise import Elementwise
from armconv.ir.runtime import decode, encode

# The lowest and the highest real value.
Range = tuple[float, float]

_FLOATS = (-1.0, 1.0)
_INTEGERS = (0.0, 9.0)
# Far enough from zero that quotients, roots and logarithms stay moderate.
_LEAST_DIVISOR = 0.1
_LEAST_POSITIVE = 0.01
_LEAST_16_BIT_STEPS = 128
_CONVERSIONS_AND_JOINS = (layers.Cast, layers.Dequantize, layers.Quantize, layers.Concat, layers.Stack)
_NEED_POSITIVE = (UnaryOperation.Log, UnaryOperation.Sqrt, UnaryOperation.Rsqrt)


@dataclass(frozen=True)
class _Domain:
    """The values that the readers of a tensor can take. `whole` means whole numbers only."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    def __and__(self, other: _Domain) -> _Domain:
        """The intersection, or this domain if that is empty."""
        if self is _ANY:
            return other
        if other is _ANY:
            return self
        low = max(self.low, other.low)
        high = min(self.high, other.high)
        return _Domain(low, high, self.whole or other.whole) if low <= high else self


_ANY = _Domain()


class RandomInputs:
    """Makes random inputs for a network. They depend only on the seed, the sample's number and the input's name."""

    def __init__(self, network: Network, seed: int, ranges: Mapping[str, Range]) -> None:
        self._seed = seed
        self._infos = {layer.name: layer.bound_info for layer in network.inputs}
        self._draws = {name: draw for name, draw in network.record.draws.items() if name not in ranges}
        domains = _find_domains(network)
        self._domains = {layer.name: _choose_recorded(layer, domains[layer], ranges) for layer in network.inputs}
        self._limits = {
            layer.name: _widest(layer, domains[layer], self._domains[layer.name], ranges) for layer in network.inputs
        }

    def make_all(self, index: int) -> dict[str, Array]:
        """The stored values of every input in sample number `index`."""
        return {name: self.make(name, index) for name in self._infos}

    def make(self, name: str, index: int) -> Array:
        """The stored values of one input in sample number `index`."""
        info = self._infos[name]
        domain = self._domains[name]
        generator = self._generator(name, index)
        shape = info.shape or (1,)
        if name in self._draws:
            return _sample(self._draws[name], info, generator)
        if domain.whole:
            real: Array = generator.integers(math.ceil(domain.low), math.floor(domain.high), shape, endpoint=True)
        else:
            real = domain.low + generator.random(shape, np.float32) * (domain.high - domain.low)
        return self._stored(name, real)

    def make_structured(self, layer: Layer, index: int, pattern: Pattern) -> Array:
        """The stored values of one input in the pattern, anywhere that the input may lie."""
        name = layer.name
        stored = self.make(name, index)
        if name in self._draws:
            return stored
        noise = np.atleast_1d(decode(stored, layer.bound_info))
        low, high = self._limits[name]
        if self._domains[name].whole:
            noise = np.rint(noise).astype(np.int64)
            low, high = math.ceil(low), math.floor(high)
        real = draw_pattern(pattern, noise, (low, high), self._generator(name, index), find_landmarks(layer))
        return self._stored(name, real)

    def _generator(self, name: str, index: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, index, *name.encode(errors="replace")])

    def _stored(self, name: str, real: Array) -> Array:
        info = self._infos[name]
        if self._domains[name] == _Domain(0, 1, whole=True) and names_a_mask(name):
            # Attention over nothing but padding is undefined.
            real[..., 0] = 1
        with np.errstate(over="ignore"):
            return encode(real, info).reshape(info.shape)


@np.errstate(all="ignore")
def _sample(draw: Draw, info: TensorInfo, generator: np.random.Generator) -> Array:
    """Values for an input that takes the place of a random operator."""
    first, second = draw.parameters
    if draw.distribution is Distribution.UNIFORM and info.dtype.is_integer:
        real: Array = generator.integers(int(first), int(second), info.size)
    elif draw.distribution is Distribution.UNIFORM:
        real = first + generator.random(info.size, np.float32) * (second - first)
    else:
        standard = generator.standard_normal(info.size, np.float32)
        while draw.distribution is Distribution.TRUNCATED_NORMAL and (beyond := np.abs(standard) > 2).any():
            standard[beyond] = generator.standard_normal(int(beyond.sum()), np.float32)
        real = first + standard * second
    return encode(real, info).reshape(info.shape)


def _choose_recorded(layer: Layer, domain: _Domain, ranges: Mapping[str, Range]) -> _Domain:
    """As `_choose`, but within the range that the network records for the input."""
    recorded = layer.network.record.ranges.get(layer.name)
    if recorded is None:
        return _choose(layer, domain, ranges)
    chosen = _choose(layer, domain, ranges)
    whole = chosen.whole and math.ceil(recorded.low) <= recorded.high
    allowed = _stated(layer, (recorded.low, recorded.high), whole)
    if recorded.origin is RangeOrigin.CACHE and layer.name not in ranges:
        return allowed
    if recorded.origin is RangeOrigin.STATED and not ranges.keys() & {layer.name, ""}:
        chosen = domain
    within = allowed & chosen
    has_whole = math.ceil(within.low) <= within.high
    return within if has_whole or not within.whole else allowed


def _choose(layer: Layer, domain: _Domain, ranges: Mapping[str, Range]) -> _Domain:
    """The domain to draw an input from, given what its readers can take and the user's ranges."""
    info = layer.bound_info
    whole = domain.whole or not (info.dtype.is_float or info.is_scaled)
    if layer.name in ranges:
        return _stated(layer, ranges[layer.name], whole)
    if layer.name in layer.network.record.frames:
        return _Domain(*_representable(info))
    if info.dtype is DataType.Boolean or names_a_mask(layer.name):
        return _Domain(0, 1, whole=True)
    # A range for every input is not meant to push token ids out of their table.
    if "" in ranges:
        return (domain if domain.whole else _ANY) & _stated(layer, ranges[""], whole, _INTEGERS)
    low, high = _natural_range(layer, whole)
    if domain.high < math.inf:
        return domain & _Domain(*_representable(info), whole) if info.is_scaled else domain
    low = max(low, domain.low)
    if whole or high <= low:
        high = max(high, low + 1)
    return _Domain(low, high, whole)


def _widest(layer: Layer, domain: _Domain, usual: _Domain, ranges: Mapping[str, Range]) -> Range:
    """Where an input may lie in a structured sample. Its readers take `domain`, and its noise is from `usual`."""
    info = layer.bound_info
    is_given = ranges.keys() & {layer.name, ""} or layer.name in layer.network.record.frames
    if is_given or info.is_scaled or names_a_mask(layer.name) or domain.high < math.inf:
        return usual.low, usual.high
    recorded = layer.network.record.ranges.get(layer.name)
    low, high = _representable(info)
    allowed = _Domain(max(low, -high), high)
    if recorded:
        allowed &= _Domain(recorded.low, recorded.high)
    # Zero is the very pole that noise is kept away from.
    allowed &= _Domain(0 if 0 < domain.low < 1 else domain.low)
    return allowed.low, allowed.high


def _stated(layer: Layer, limits: Range, whole: bool, otherwise: Range | None = None) -> _Domain:
    """The user's range, cut down to what the input can hold."""
    lowest, highest = _representable(layer.bound_info)
    low = max(limits[0], lowest)
    high = min(limits[1], highest)
    if low <= high and (not whole or math.ceil(low) <= high):
        return _Domain(low, high, whole)
    if whole and otherwise:
        return _Domain(*otherwise, whole)
    span = f"from {limits[0]:g} to {limits[1]:g}"
    raise UsageError(f"the input {layer.name!r} is {layer.bound_info}, which has no values {span}")


def _representable(info: TensorInfo) -> Range:
    if info.dtype is DataType.Boolean:
        return 0, 1
    if info.dtype.is_float:
        largest = float(np.finfo(info.dtype.numpy).max) / 2
        return -largest, largest
    limits = np.iinfo(np.int32 if info.dtype.is_integer else info.dtype.numpy)
    ends = decode(np.array([limits.min, limits.max]), info)
    return float(ends.min()), float(ends.max())


def _natural_range(layer: Layer, whole: bool) -> Range:
    """The default range. A quantized input, or a float one that is quantized at once, has its own."""
    quantized = [reader.output.info for reader in layer.consumers if isinstance(reader.kind, layers.Quantize)]
    for info in (layer.bound_info, *quantized):
        if info.dtype is DataType.QSymmS16:
            # Real values leave most of a 16-bit range empty, and LiteRT's kernels overflow near its ends.
            bound = min(max(1.0, _LEAST_16_BIT_STEPS * info.quantization.scale), _representable(info)[1])
            return -bound, bound
        if info.dtype.is_quantized and not info.is_per_axis:
            return _representable(info)
    return _INTEGERS if whole else _FLOATS


def _find_domains(network: Network) -> dict[Layer, _Domain]:
    """For each layer, the values that its result should keep to, worked out from the outputs backward."""
    order = network.topological_order()
    domains = dict.fromkeys(order, _ANY)
    for layer in reversed(order):
        for slot in layer.inputs:
            domains[slot.source.owner] &= _required(slot) & _inherited(slot, domains[layer])
    return domains


def _required(slot: InputSlot) -> _Domain:
    """The values that the slot's own layer can take there."""
    layer = slot.owner
    match layer.kind, slot.index:
        case layers.Gather(axis=axis), 1:
            return _Domain(0, layer.input_infos[0].shape[axis] - 1, whole=True)
        case ((layers.GatherNd() | layers.ScatterNd()), 1):
            indexed = layer.output.info if isinstance(layer.kind, layers.ScatterNd) else layer.input_infos[0]
            return _Domain(0, min(indexed.shape[: slot.source.info.shape[-1]]) - 1, whole=True)
        case layers.ElementwiseBinary(operation=BinaryOperation.Div | BinaryOperation.FloorDiv), 1:
            return _Domain(1 if slot.source.info.dtype.is_integer else _LEAST_DIVISOR)
        case layers.Remainder(), 1:
            return _Domain(_LEAST_DIVISOR)
        case layers.MathFunction(operation=layers.MathOperation.Acosh), 0:
            return _Domain(1)
        case layers.ElementwiseUnary(operation=operation), 0 if operation in _NEED_POSITIVE:
            return _Domain(_LEAST_POSITIVE)
        case layers.Activation(function=ActivationFunction.Sqrt), 0:
            return _Domain(_LEAST_POSITIVE)
    return _ANY


def _inherited(slot: InputSlot, domain: _Domain) -> _Domain:
    """What an input must keep to for the layer's result to keep to `domain`, as far as that is easy to tell."""
    kind = slot.owner.kind
    if domain is _ANY or slot.source.info.dtype is DataType.Boolean:
        return _ANY
    if kind.selects_values or isinstance(kind, _CONVERSIONS_AND_JOINS):
        return _ANY if slot.index in kind.index_inputs else domain
    # An index that comes from a root or a logarithm says nothing about the operand.
    if not domain.whole or not isinstance(kind, Elementwise) or isinstance(kind, layers.ElementwiseUnary):
        return _ANY
    other = slot.owner.producers[-1 - slot.index].kind
    if isinstance(kind, layers.ElementwiseBinary) and isinstance(other, layers.Constant):
        least = float(other.value.min())
        most = float(other.value.max())
        if kind.operation is BinaryOperation.Add and domain.high >= most:
            return _Domain(max(domain.low - least, 0), domain.high - most, whole=True)
        if kind.operation is BinaryOperation.Mul and 1 <= most < math.inf:
            return _Domain(0, domain.high / most, whole=True)
        if kind.operation is BinaryOperation.Minimum and domain.low <= most <= domain.high < domain.low + 1:
            # The minimum makes any larger number the one that is needed, as in wrapping a negative index round.
            return _Domain(domain.low, whole=True)
    return domain
