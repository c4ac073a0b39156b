"""Estimates what layers cost on a target's backends, in instructions of the processor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from armconv.armnn import optimize_model
from armconv.armnn.costs.keys import Amount, WorkClass
from armconv.armnn.costs.table import CostTable
from armconv.armnn.costs.work import Work, is_direct_on_gpu, work_of
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.runtime.cost import multiply_accumulates

# About what the processor spends on queueing a kernel, as `profile --on emulator` shows.
_INSTRUCTIONS_PER_LAUNCH = 50_000
# The emulator cannot time a GPU. These assumed rates only keep a saved launch from buying much more work.
_GPU_ELEMENTS_PER_INSTRUCTION = 4
_GPU_PRODUCTS_PER_INSTRUCTION = 80


@dataclass(frozen=True)
class CostModel:
    """Prices layers by a table: on the target's backend or, if none is named, on CpuAcc and GpuAcc together."""

    target: Target
    table: CostTable

    def cpu_instructions(self, work: Work) -> float:
        """The instructions that CpuAcc takes for this work."""
        rates = self.table[work.key].instructions
        per_layer = rates.get(Amount.LAYERS, 0)
        return float(sum((rates.get(name, 0) * amount for name, amount in work.amounts.items()), per_layer))

    def kernel_launches(self, work: Work) -> float:
        """The kernels that GpuAcc launches for this work."""
        return float(self.table[work.key].launches * work.passes)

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
        if self.target.backend != "GpuAcc":
            cost += self._reshape_instructions(layer, work, readers) if is_reshape else self.cpu_instructions(work)
        if self.target.backend != "CpuAcc":
            cost += self._gpu_cost(layer, work, readers)
        return cost

    def kept_reshape_cost(self, reshape: Layer) -> float:
        """The cost of a Reshape that CpuAcc does not remove. The target must include CpuAcc."""
        work = work_of(reshape)
        on_gpu = 0 if self.target.backend == "CpuAcc" else self._gpu_cost(reshape, work, reshape.consumers)
        return self.cpu_instructions(work) + on_gpu

    def network_cost(self, network: Network) -> float | None:
        """The cost of one inference on the target's backend, or else on CpuAcc. None for CpuRef, which has no rates."""
        if self.target.backend == "CpuRef":
            return None
        # The sum for both backends is the cost on no device.
        on_device = replace(self, target=replace(self.target, backend=self.target.backend or "CpuAcc"))
        running = (layer for layer in network if not is_constant_once_loaded(layer))
        return sum(on_device.layer_cost(layer, layer.consumers) for layer in running)

    def _gpu_cost(self, layer: Layer, work: Work, readers: Sequence[Layer]) -> float:
        is_reshape = isinstance(layer.kind, layers.Reshape)
        if is_reshape and optimize_model.removes_reshape(layer, readers, "GpuAcc", self.target.release):
            return 0.0
        launches = 1 if is_direct_on_gpu(layer) else self.kernel_launches(work)
        is_activated = len(readers) == 1 and isinstance(readers[0].kind, layers.Activation)
        is_fused = is_activated and optimize_model.can_fuse(layer)
        cost = (launches - is_fused) * _INSTRUCTIONS_PER_LAUNCH
        cost += layer.output.info.size / _GPU_ELEMENTS_PER_INSTRUCTION
        return cost + multiply_accumulates(layer) / _GPU_PRODUCTS_PER_INSTRUCTION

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
        copy += 0 if self.target.backend == "CpuAcc" else _INSTRUCTIONS_PER_LAUNCH
        return min(if_kept, copies * copy)
