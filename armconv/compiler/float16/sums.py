"""Finds the sums that float16 gets too wrong, as GpuAcc and an Armv8.2 CpuAcc keep partial sums in float16 too.

The network runs in float32, rounded where it would be float16, and with the error of each such sum added as noise.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection

import numpy as np

from armconv.accuracy.limits import END_TO_END, Limit, Precision
from armconv.accuracy.metrics import finite
from armconv.accuracy.output_parts import OutputSplitter
from armconv.compiler.precision.predicates import is_compute_heavy
from armconv.frontend.samples import Feeds, SampleOptions, load_samples
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network
from armconv.ir.runtime import Execution, decode
from armconv.ir.runtime.cost import estimate_cost, multiply_accumulates

# The root mean square of float16's rounding error, as a share of the value.
_ROUNDING_ERROR = 2e-4
# Half of verify's limit, as other inputs will do worse.
_LIMIT = Limit(of_peak=END_TO_END[Precision.FLOAT16].of_peak / 2)
# A sum of fewer terms loses little more than its result does by being stored.
_MIN_TERMS = 16
_SAMPLES = 3
# A larger network gets one sample.
_SMALL_MULTIPLY_ACCUMULATES = 2 * 10**9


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


def imprecise_sums(network: Network, choose: Callable[[Collection[Layer]], set[Layer]]) -> list[Layer] | None:
    """The sums to keep in float32, so that the outputs stay within the limit, or None if only all would do.

    `choose` gives the layers that become float16 if some are kept.
    """
    in_float16 = choose(())
    backwards = [layer for layer in reversed(network.topological_order()) if layer in in_float16]
    products = list(filter(is_compute_heavy, backwards))
    cheap = [layer for layer in backwards if summed_terms(layer) >= _MIN_TERMS and not is_compute_heavy(layer)]
    if not cheap and not products:
        return []
    count = _SAMPLES if estimate_cost(network).multiply_accumulates <= _SMALL_MULTIPLY_ACCUMULATES else 1
    cases = [(feeds, _run(network, feeds, ())) for feeds in load_samples(network, SampleOptions(samples=count))]

    def suffices(kept: Collection[Layer]) -> bool:
        chosen = choose(kept)
        return all(_agree(network, expected, _run(network, feeds, chosen)) for feeds, expected in cases)

    def shortest_start(sums: list[Layer]) -> list[Layer]:
        """The fewest of the first sums that suffice or, failing that, all."""
        return sums[: bisect.bisect_left(range(len(sums)), True, lo=1, key=lambda count: suffices(sums[:count]))]

    if suffices(()):
        return []
    if cheap and suffices(cheap):
        return shortest_start(cheap)
    # One run of products, from either end of the network, needs the fewest Casts.
    choices = [shortest_start([*cheap, *run]) for run in (products, products[::-1])]
    best = min(
        choices, key=lambda kept: (len(kept) == len(cheap) + len(products), sum(map(multiply_accumulates, kept)))
    )
    return best if len(best) < len(cheap) + len(products) else None


@np.errstate(all="ignore")
def _run(network: Network, feeds: Feeds, in_float16: Collection[Layer]) -> dict[str, Array]:
    execution = Execution(network, feeds)
    for position, layer in enumerate(execution):
        if layer in in_float16 and (terms := summed_terms(layer)) >= _MIN_TERMS:
            values = execution.values[layer.output]
            # Each layer gets the same noise in every run, so that runs differ only in their choice of layers.
            noise = np.random.default_rng(position).standard_normal(values.shape, np.float32)
            execution.values[layer.output] = values + noise * _error_of_sum(layer, finite(values), terms)
        if layer in in_float16 or all(reader in in_float16 for reader in layer.consumers):
            for tensor in layer.outputs:
                if tensor.info.dtype is DataType.Float32:
                    execution.values[tensor] = execution.values[tensor].astype(np.float16).astype(np.float32)
    return execution.outputs


def _error_of_sum(layer: Layer, results: Array, terms: int) -> Array:
    """The typical error of each result, if its terms are added up in float16.

    Each partial sum is rounded. They grow steadily to the result and, if terms differ in sign, stray on the way.
    """
    squares = np.square(results)
    straying = squares.mean() / 6 if is_compute_heavy(layer) else 0
    return np.asarray(_ROUNDING_ERROR * np.sqrt(terms * (squares / 3 + straying)))


def _agree(network: Network, expected: dict[str, Array], actual: dict[str, Array]) -> bool:
    """Whether each part of each float output is within the limit."""
    for output in network.outputs:
        info = output.bound_info
        if info.dtype.is_float:
            wanted, found = (decode(outputs[output.name], info) for outputs in (expected, actual))
            parts = [part.members for part in OutputSplitter(output.inputs[0].source).parts(wanted, wanted)]
            for members in parts or [np.ones(info.shape, bool)]:
                if _LIMIT.share_between(wanted[members], found[members], info) > 1:
                    return False
    return True
