"""Estimates what layers cost on a target's backends, in instructions of the processor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

from armconv.armnn import optimize_model
from armconv.armnn.costs import roofline
from armconv.armnn.costs.keys import Amount, WorkClass
from armconv.armnn.costs.shipped import tables_for
from armconv.armnn.costs.table import NANOSECONDS, CostTable, Rates
from armconv.armnn.costs.threads import BOARD_THREADS
from armconv.armnn.costs.work import Work, is_direct_on_gpu, work_of
from armconv.base.frozen import frozen
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Network
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.runtime.cost import multiply_accumulates

_INSTRUCTIONS_PER_LAUNCH = roofline.NANOSECONDS_PER_LAUNCH * roofline.INSTRUCTIONS_PER_NANOSECOND
# An application may need all but one of the cores for other work.
_USUAL_THREADS = (1, BOARD_THREADS)


@frozen
class CostModel:
    """Prices layers by a table: on the target's backend or, if none is named, on all that the table has.

    On the processor that is the busiest thread's work. Times count as the instructions that fit into them.
    """

    target: Target
    table: CostTable
    # The numbers of threads that the file may be loaded with. A cost is the mean for these.
    threads: tuple[int, ...]
    # The processors of other boards that the file may meet. A form must not be much worse on any.
    other_boards: tuple[CostModel, ...] = field(default=(), kw_only=True)

    @staticmethod
    def for_target(target: Target, table: CostTable | None = None) -> CostModel:
        """The model that goes by a board's own table or, without one, by those that come with armconv."""
        if table:
            return CostModel(target, table, (table.threads,))
        likeliest, *others = tables_for(target)
        if target.backend == "GpuAcc":
            return CostModel(target, likeliest, _USUAL_THREADS)
        on_cpu = replace(target, backend="CpuAcc")
        other_boards = tuple(CostModel(on_cpu, other, _USUAL_THREADS) for other in others)
        return CostModel(target, likeliest, _USUAL_THREADS, other_boards=other_boards)

    @cached_property
    def backends(self) -> tuple[str, ...]:
        """Those whose costs are added up."""
        return (self.target.backend,) if self.target.backend else self.table.backends

    @property
    def has_rates(self) -> bool:
        """Whether the table is one for the target's backend. Those that come with armconv are not for CpuRef."""
        return self.backends[0] in self.table.backends

    def cpu_instructions(self, work: Work) -> float:
        """What the processor's busiest thread takes for this work."""
        rates = self.table.cpu[work.key]
        taken = sum(_total(rates, work.busiest(count)) for count in self.threads) / len(self.threads)
        return taken * roofline.INSTRUCTIONS_PER_NANOSECOND if self.table.unit == NANOSECONDS else taken

    def kernel_launches(self, work: Work) -> float:
        """The kernels that GpuAcc launches for this work."""
        return float(self.table.gpu[work.key].launches * work.passes)

    def layer_cost(self, layer: Layer, readers: Sequence[Layer]) -> float:
        """The cost of a layer that has these readers.

        An Activation that a backend fuses counts in full for itself, and is taken off the layer before it.
        """
        if not layer.inputs or not layer.outputs or isinstance(layer.kind, layers.Reinterpret):
            return 0.0
        is_reshape = isinstance(layer.kind, layers.Reshape)
        if is_reshape and readers and all(isinstance(reader.kind, layers.Reshape) for reader in readers):
            return 0.0
        work = work_of(layer)
        cost = 0.0
        if self.backends[0] != "GpuAcc":
            cost += self._reshape_instructions(layer, work, readers) if is_reshape else self.cpu_instructions(work)
        if "GpuAcc" in self.backends:
            cost += self._gpu_cost(layer, work, readers)
        return cost

    def kept_reshape_cost(self, reshape: Layer) -> float:
        """The cost of a Reshape that CpuAcc does not remove. The target must include CpuAcc."""
        work = work_of(reshape)
        on_gpu = self._gpu_cost(reshape, work, reshape.consumers) if "GpuAcc" in self.backends else 0
        return self.cpu_instructions(work) + on_gpu

    def network_cost(self, network: Network) -> float | None:
        """The cost of one inference on the target's backend, or else on the table's first. None without rates."""
        if not self.has_rates:
            return None
        # The sum for both backends is the cost on no device.
        on_device = replace(self, target=replace(self.target, backend=self.backends[0]))
        running = (layer for layer in network if not is_constant_once_loaded(layer))
        return sum(on_device.layer_cost(layer, layer.consumers) for layer in running)

    def _gpu_cost(self, layer: Layer, work: Work, readers: Sequence[Layer]) -> float:
        is_reshape = isinstance(layer.kind, layers.Reshape)
        if is_reshape and optimize_model.removes_reshape(layer, readers, "GpuAcc", self.target.release):
            return 0.0
        if is_direct_on_gpu(layer):
            launches, nanoseconds = 1.0, _direct_nanoseconds(layer)
        else:
            launches, nanoseconds = self.kernel_launches(work), self._gpu_nanoseconds(work)
        if len(readers) == 1 and isinstance(readers[0].kind, layers.Activation) and optimize_model.can_fuse(layer):
            launches -= 1
            nanoseconds -= self._gpu_nanoseconds(work_of(readers[0]))
        return launches * _INSTRUCTIONS_PER_LAUNCH + nanoseconds * roofline.INSTRUCTIONS_PER_NANOSECOND

    def _gpu_nanoseconds(self, work: Work) -> float:
        entry = self.table.gpu[work.key]
        amounts = work.busiest(threads=1)
        return max(_total(entry.time, amounts), _total(entry.arithmetic, amounts))

    def _reshape_instructions(self, reshape: Layer, work: Work, readers: Sequence[Layer]) -> float:
        """The instructions for a Reshape, or for the copies that let CpuAcc remove it, whichever are fewer.

        CpuAcc removes most Reshapes, and any other once a copy stands between it and the neighbour that keeps it.
        """
        if_kept = self.cpu_instructions(work)
        if self.target.before(optimize_model.CPU_REMOVES_RESHAPES_SINCE):
            return if_kept
        is_kept_by_reader = any(map(optimize_model.keeps_reshape_before, readers))
        copies = optimize_model.keeps_reshape_after(reshape.producers[0]) + is_kept_by_reader
        info = reshape.output.info
        if copies and info.dtype not in optimize_model.COPIED_BY_ACTIVATION:
            return if_kept
        copy = self.cpu_instructions(Work(WorkClass.ACTIVATION, info.dtype, {Amount.ELEMENTS: info.size}))
        # With no backend named, GpuAcc runs the copy too.
        copy += _INSTRUCTIONS_PER_LAUNCH if "GpuAcc" in self.backends else 0
        return min(if_kept, copies * copy)


def _total(rates: Rates, amounts: Mapping[Amount, float]) -> float:
    return float(sum(rate * amounts.get(name, 0) for name, rate in rates.items()))


def _direct_nanoseconds(convolution: Layer) -> float:
    """The roofline of one kernel that reads the layer's inputs and writes its output."""
    y = convolution.output.info
    moved = y.nbytes + sum(info.nbytes for info in convolution.input_infos)
    products = multiply_accumulates(convolution) * y.dtype.numpy.itemsize / DataType.Float32.numpy.itemsize
    return float(max(moved / roofline.BYTES_PER_NANOSECOND, products / roofline.PRODUCTS_PER_NANOSECOND))
