"""The stages that only a network for calibration goes through."""

from __future__ import annotations

from collections import Counter

from armconv.compiler import passes
from armconv.compiler.goal import Goal
from armconv.compiler.passes.preprocessing import fold_preprocessing
from armconv.compiler.passes.rows import has_tied_weights, is_along_rows
from armconv.compiler.passes.stages import fold_scales, simplify
from armconv.compiler.precision.predicates import is_activation
from armconv.compiler.precision.range_sensitive import variance_layers
from armconv.ir import layers
from armconv.ir.graph import Layer, Mark, Network
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering.folding import fold
from armconv.ir.lowering.matching import was_quantized
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule


def dequantize_weights(network: Network, goal: Goal) -> None:
    """Make float constants of the weights that are only stored quantized. Quantized layers stay as they are."""
    if any(isinstance(layer.kind, layers.Quantize) for layer in network):
        # This fuses the quantized layers, while their weights are still quantized.
        passes.optimize(network, goal)
    for layer in network:
        if isinstance(layer.kind, layers.Dequantize):
            _fold_if_constant(layer)
    for layer in network:
        # These are rounded again, so no rewrite need keep them on their steps.
        if was_quantized(layer) and any(map(_reads_as_weights, layer.consumers)):
            assert isinstance(layer.kind, layers.Constant)
            layer.kind = layers.Constant(layer.kind.value, layer.kind.info)


def _reads_as_weights(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.FullyConnected | layers.Convolution2d | layers.Gather)


def _fold_if_constant(dequantize: Layer) -> None:
    stored = dequantize.producers[0].kind
    if isinstance(stored, layers.Constant):
        (real,) = fold(dequantize.kind, [stored], dequantize.output_infos)
        network = dequantize.network
        network.substitute({dequantize.output: network.add(real, name=dequantize.name).output})


def fold_preprocessing_for_8_bits(network: Network, goal: Goal) -> None:
    """Fold the frames' preprocessing as suits quantized layers, before the optimizer does it as suits float ones."""
    if network.record.frames:
        simplify(network, goal.target)
        fold_preprocessing(network, for_8_bits=True)


def untie_weights(network: Network, goal: Goal) -> None:
    """Give a product whose weights are a table of embeddings too a copy of its own, and fold gamma and beta into that.

    Gamma would magnify the rounding of a few channels. `quantizer.tied_tables` ties the two again where it can.
    """
    products = [layer for layer in network if isinstance(layer.kind, Weighted) and layer.producers[1].is_constant]
    tied = list(filter(has_tied_weights, products))
    for product in tied:
        product.inputs[1].reconnect(network.add(product.producers[1].kind).output)
    if tied:
        fold_scales(network, goal.target)


def mark_normalizations(network: Network) -> None:
    """Mark each Standardize of rows, and the variance of rows in a normalization that is still spelled out."""
    whole = [layer for layer in network if isinstance(layer.kind, layers.Standardize) and is_along_rows(layer)]
    for layer in (*whole, *filter(_averages_rows, variance_layers(network))):
        layer.marks |= Mark.NORMALIZES_ROWS


def _averages_rows(layer: Layer) -> bool:
    kind = layer.kind
    if not isinstance(kind, layers.Reduce) or kind.operation is not layers.ReduceOperation.Mean:
        return False
    rank = layer.input_infos[0].rank
    return kind.reduced_axes(rank) == (rank - 1,)


def split_linear_activations(network: Network, goal: Goal) -> Counter[str]:
    """Write each Linear activation as a multiplication and an addition."""
    return rewrite(network, [expand_linear], goal.target)


@rule(layers.Activation)
def expand_linear(context: MatchContext[layers.Activation]) -> Replacement:
    """Replace a float Linear activation with a * x + b."""
    kind = context.kind
    if kind.function is not layers.ActivationFunction.Linear or not is_activation(context.layer.output):
        return None
    scaled = context.x if kind.a == 1 else context.x * kind.a
    return scaled + kind.b if kind.b else scaled
