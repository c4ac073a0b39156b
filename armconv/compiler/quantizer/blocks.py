"""Finds the blocks of a transformer: its residual streams and normalizations, and the products between them.

A few channels and tokens there are hundreds of times larger than the rest, so one fixed scale cannot serve a tensor.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from armconv.compiler.precision.predicates import is_activation, is_compute_heavy
from armconv.ir import layers
from armconv.ir.graph import Layer, Mark, Network
from armconv.ir.graph.walks import reachable, with_ancestors
from armconv.ir.layers.convolution import Convolution, Weighted
from armconv.ir.runtime.cost import multiply_accumulates

# In a product of fewer terms, scaling each row costs more instructions than 8 bits save.
_MIN_TERMS = 128
# A head is small below this share of the network's multiplications.
_SMALL_SHARE = 0.03


@dataclass(frozen=True)
class Blocks:
    """The layers of a network's transformer blocks. Products that are not listed apart are quantized as usual."""

    # All that can be reached from a normalization without passing a convolution.
    members: set[Layer] = field(default_factory=set)
    # The products with weights that are worth a scale for each row.
    wide_products: list[Layer] = field(default_factory=list)
    # Those of them that give the results, such as logits.
    heads: set[Layer] = field(default_factory=set)
    # The heads that are too little of the work to risk their ranking for.
    small_heads: set[Layer] = field(default_factory=set)

    @property
    def between_products(self) -> set[Layer]:
        """The members without weights, which stay float."""
        return {layer for layer in self.members if not isinstance(layer.kind, Weighted)}

    @property
    def unranged(self) -> set[Layer]:
        """The layers that never read or write a tensor with a calibrated range. An input or an output may have one."""
        return {layer for layer in self.between_products if layer.inputs and layer.outputs}.union(self.wide_products)


def find_blocks(network: Network) -> Blocks:
    """The blocks of a float network that was prepared for calibration."""
    normalizations = [layer for layer in network if Mark.NORMALIZES_ROWS in layer.marks]
    members = set(reachable(normalizations, _neighbours))
    order = network.topological_order()
    wide_products = [layer for layer in order if layer in members and _is_wide_product(layer)]
    later_work = [*normalizations, *filter(is_compute_heavy, order)]
    before_more_work = with_ancestors(producer for layer in later_work for producer in layer.producers)
    heads = set(wide_products) - before_more_work
    small = _SMALL_SHARE * sum(map(multiply_accumulates, order))
    return Blocks(members, wide_products, heads, {layer for layer in heads if multiply_accumulates(layer) < small})


def _neighbours(layer: Layer) -> list[Layer]:
    producers = [slot.source.owner for slot in layer.inputs if is_activation(slot.source)]
    readers = [slot.owner for tensor in filter(is_activation, layer.outputs) for slot in tensor.connections]
    return [each for each in producers + readers if not isinstance(each.kind, Convolution)]


def _is_wide_product(layer: Layer) -> bool:
    if not isinstance(layer.kind, layers.FullyConnected) or not is_activation(layer.inputs[0].source):
        return False
    x = layer.input_infos[0]
    return x.rank == 2 and x.shape[1] >= _MIN_TERMS and all(other.is_constant for other in layer.producers[1:])
