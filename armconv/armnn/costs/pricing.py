"""Puts a price on memory, so that one cost weighs it against time."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.armnn.costs.keys import Amount, WorkClass
from armconv.armnn.costs.memory import footprint, peak_bytes
from armconv.armnn.costs.model import CostModel
from armconv.armnn.costs.work import Work, work_of
from armconv.base.frozen import frozen
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering.matching import expands_weights

# The share of an inference's time that the same share of its memory is worth: for speed, 1% buys at least 6%.
_TIME_FOR_MEMORY = {"speed": 1 / 6, "memory": 100}
# For speed, memory is worth half of that to a network of this size, and less to a smaller one.
_MODEST_BYTES = 100_000_000
# Memory that is worth less than this share of a layer's time pays for no slower form.
_NOTICEABLE = 0.005


@frozen
class PricedCosts(CostModel):
    """Costs that include the memory that a layer holds.

    Constants are free, as every form of a layer reads them. So is scratch space, which layers use in turn.
    """

    byte_price: float

    def layer_cost(self, layer: Layer, readers: Sequence[Layer]) -> float:
        if is_constant_once_loaded(layer):
            return 0.0
        footprints = [footprint(layer, backend) for backend in self.backends]
        added = sum(each.held for each in footprints)
        if expands_weights(layer):
            # Where the other forms hold the expanded weights twice, this one holds the stored ones once more.
            added -= len(footprints) * (2 * layer.output.info.nbytes - layer.input_infos[0].nbytes)
        return self.byte_price * added + self._time(layer, readers)

    def memory_matters(self, layer: Layer) -> bool:
        """Whether all that the layer holds is worth a noticeable share of its time."""
        held = sum(footprint(layer, backend).held for backend in self.backends)
        return self.byte_price * held >= _NOTICEABLE * self._time(layer, layer.consumers)

    def cpu_instructions(self, work: Work) -> float:
        """A 1x1 convolution runs the kernels of a FullyConnected. Their own rates differ by as much as forms do."""
        if work.work_class is WorkClass.CONVOLUTION_1X1:
            has_rows = work.amounts[Amount.ROWS] > 1
            work = work._replace(
                work_class=WorkClass.FULLY_CONNECTED if has_rows else WorkClass.FULLY_CONNECTED_OF_A_ROW
            )
        return super().cpu_instructions(work)

    def _time(self, layer: Layer, readers: Sequence[Layer]) -> float:
        """The usual cost, and what it leaves out because the forms that tuning compares have it in common."""
        cost = super().layer_cost(layer, readers)
        if self.backends == ("GpuAcc",):
            return cost
        is_clamped = len(readers) == 1 and isinstance(readers[0].kind, layers.Activation) and readers[0].kind.bounds
        if is_clamped and isinstance(layer.kind, Weighted):
            cost -= self.cpu_instructions(work_of(readers[0]))
        return cost


def with_memory_priced(costs: CostModel, network: Network, optimize_for: str) -> PricedCosts:
    """The costs, with the price of a byte that follows from this network's time and memory."""
    running = (layer for layer in network if not is_constant_once_loaded(layer))
    time = sum(costs.layer_cost(layer, layer.consumers) for layer in running)
    peaks = [peak_bytes(network, backend, costs.target.release) for backend in costs.backends]
    price = _TIME_FOR_MEMORY[optimize_for] * time / sum(peaks)
    if optimize_for == "speed":
        price *= max(peaks) ** 2 / (max(peaks) ** 2 + _MODEST_BYTES**2)
    return PricedCosts(costs.target, costs.table, costs.threads, price)
