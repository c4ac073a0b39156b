"""Runs a float32 network as a device would run it with some of its layers in float16.

Values are rounded where they would be stored in float16. GpuAcc and an Armv8.2 CpuAcc keep partial sums in float16 too,
which loses far more, and the error of each such sum is added as noise.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np

from armconv.accuracy.metrics import finite
from armconv.accuracy.source_runs import Outputs, real_outputs
from armconv.compiler.precision.predicates import is_compute_heavy, only_moves
from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, OutputSlot
from armconv.ir.runtime import evaluate
from armconv.ir.runtime.cost import multiply_accumulates
from armconv.ir.runtime.execution import bind_inputs
from armconv.ir.runtime.liveness import last_uses

# The root mean square of float16's rounding error, as a share of the value.
_ROUNDING_ERROR = 2e-4
_MIN_TERMS = 16
_SPARE_NOISE = 2**16
_STATES = 8
_EXPONENT_BITS = np.uint32(0x7F800000)

_Values = dict[OutputSlot, Array]
# The tensors that are live before some of the layers, by the layer's position.
States = Mapping[int, _Values]


def summed_terms(layer: Layer) -> int:
    """How many terms the layer adds up for each result, or 0 if it makes no sums."""
    kind = layer.kind
    if isinstance(kind, layers.Reduce) and kind.operation in (layers.ReduceOperation.Sum, layers.ReduceOperation.Mean):
        return layer.input_infos[0].size // layer.output.info.size
    if isinstance(kind, layers.Pooling2d | layers.Pooling3d) and kind.algorithm is not layers.PoolingAlgorithm.Max:
        return math.prod(kind.size)
    if isinstance(kind, layers.Softmax):
        return layer.input_infos[0].shape[kind.axis]
    return multiply_accumulates(layer) // layer.output.info.size if layer.outputs else 0


def has_long_sum(layer: Layer) -> bool:
    """Whether adding up in float16 loses clearly more than storing the result does."""
    return summed_terms(layer) >= _MIN_TERMS


class Simulation:
    """Runs one network, with errors larger than a device's: twice as large in storing, and `margin` times in sums."""

    def __init__(self, network: Network, margin: float) -> None:
        self._network = network
        results = {layer.inputs[0].source for layer in network.outputs}
        self._steps = list(last_uses(network.topological_order(), keep=results))
        self._positions = {layer: position for position, (layer, _) in enumerate(self._steps)}
        self._rounded_constants: dict[OutputSlot, Array] = {}
        # Each layer always takes the same piece of this, so that runs differ only in their choice of layers.
        largest = max((layer.output.info.size for layer in network if has_long_sum(layer)), default=0)
        generator = np.random.default_rng(0)
        self._noise = generator.standard_normal(largest + _SPARE_NOISE, np.float32) * np.float32(margin)

    def run_in_float32(self, feeds: Feeds) -> tuple[Outputs, States]:
        """The real values of the outputs, and some states on the way, from which `run` can go on."""
        inputs = bind_inputs(self._network, feeds)
        values = {layer.output: inputs[layer.name] for layer in self._network.inputs}
        states = {}
        interval = math.ceil(len(self._steps) / _STATES)
        for position in range(len(self._steps)):
            if position % interval == 0:
                states[position] = dict(values)
            self._step(position, values, ())
        return self._outputs(values), states

    def run(self, states: States, in_float16: Collection[Layer]) -> Outputs:
        """The real values of the outputs for the sample of these states, if these layers compute in float16."""
        first = min((self._positions[layer] for layer in in_float16), default=len(self._steps))
        start = max(position for position in states if position <= first)
        values = dict(states[start])
        for position in range(start, len(self._steps)):
            self._step(position, values, in_float16)
        return self._outputs(values)

    def _outputs(self, values: _Values) -> Outputs:
        stored = {layer.name: values[layer.inputs[0].source] for layer in self._network.outputs}
        return real_outputs(self._network, stored)

    @np.errstate(all="ignore")
    def _step(self, position: int, values: _Values, in_float16: Collection[Layer]) -> None:
        layer, dead = self._steps[position]
        operands = [values[slot.source] for slot in layer.inputs]
        if isinstance(layer.kind, layers.Constant):
            values[layer.output] = layer.kind.value
        elif layer in in_float16:
            for index, slot in enumerate(layer.inputs):
                if slot.source.owner not in in_float16:
                    operands[index] = self._converted(slot.source, operands[index])
            values.update(zip(layer.outputs, self._compute_in_float16(layer, operands, position), strict=True))
        elif not isinstance(layer.kind, layers.Input | layers.Output):
            results = evaluate(layer.kind, operands, layer.input_infos, layer.output_infos)
            values.update(zip(layer.outputs, results, strict=True))
        for tensor in dead:
            del values[tensor]

    def _compute_in_float16(self, layer: Layer, operands: list[Array], position: int) -> list[Array]:
        results = evaluate(layer.kind, operands, layer.input_infos, layer.output_infos)
        if only_moves(layer):
            return results
        if has_long_sum(layer):
            (sums,) = results
            start = np.random.default_rng(position).integers(self._noise.size - sums.size + 1)
            noise = self._noise[start : start + sums.size].reshape(sums.shape)
            results = [sums + noise * _error_of_sum(layer, finite(sums))]
        return list(map(_rounded, results))

    def _converted(self, tensor: OutputSlot, values: Array) -> Array:
        """A tensor from outside the float16 layers, as they read it."""
        if tensor.info.dtype is not DataType.Float32:
            return values
        if not tensor.owner.is_constant:
            return _rounded(values)
        if tensor not in self._rounded_constants:
            self._rounded_constants[tensor] = _rounded(values)
        return self._rounded_constants[tensor]


def _rounded(values: Array) -> Array:
    """Float32 values with one bit less than float16 keeps. What overflows is for the ranges to find, and stays.

    Adding a large number pushes the last bits out, several times as quickly as NumPy converts to float16 and back.
    """
    large = np.asarray(values.view(np.uint32) & _EXPONENT_BITS).view(np.float32)
    np.clip(large, 2.0**-14, 2.0**15, out=large)
    large *= 1.5 * 2**14
    rounded = values + large
    rounded -= large
    return np.asarray(rounded)


def _error_of_sum(layer: Layer, results: Array) -> Array:
    """The typical error of each result, if its terms are added up in float16.

    Each partial sum is rounded. They grow steadily to the result and, if terms differ in sign, stray on the way.
    """
    variance: Array = np.square(results)
    if is_compute_heavy(layer):
        variance += variance.mean() / 2
    variance *= _ROUNDING_ERROR**2 * summed_terms(layer) / 3
    return np.asarray(np.sqrt(variance))
