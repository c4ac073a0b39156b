"""Estimates what a layer costs on a target's backends, in instructions of the processor."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from armconv.armnn import optimize_model
from armconv.armnn.costs.work import Work, work_of
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Network
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.runtime.cost import multiply_accumulates

TABLE_FILE = Path(__file__).with_name("table.json")
# For a class that was not measured.
_TYPICAL = {"launches": 1, "instructions": {"layers": 4000, "rows": 100, "elements": 3}}
# About what the processor spends on queueing a kernel, as `profile --on emulator` shows.
_INSTRUCTIONS_PER_LAUNCH = 50_000
# The emulator cannot time a GPU. These assumed rates only keep a saved launch from buying much more work.
_GPU_ELEMENTS_PER_INSTRUCTION = 4
_GPU_PRODUCTS_PER_INSTRUCTION = 80


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(TABLE_FILE.read_text(encoding="utf-8"))
    return table


def cpu_instructions(work: Work) -> float:
    """The instructions that CpuAcc takes for this work."""
    rates = _table().get(work.name, _TYPICAL)["instructions"]
    return float(sum(rates.get(name, 0) * amount for name, amount in work.amounts.items()))


def kernel_launches(work: Work) -> float:
    """The kernels that GpuAcc launches for this work."""
    return float(_table().get(work.name, _TYPICAL)["launches"] * work.passes)


def layer_cost(layer: Layer, readers: Sequence[Layer], target: Target) -> float:
    """The cost of a layer that has these readers: on the target's backend, or else on CpuAcc and GpuAcc together.

    An Activation that a backend fuses counts in full for itself, and is taken off the layer before it.
    """
    if not layer.inputs or not layer.outputs or isinstance(layer.kind, layers.Reinterpret):
        return 0.0
    is_reshape = isinstance(layer.kind, layers.Reshape)
    if is_reshape and readers and all(isinstance(reader.kind, layers.Reshape) for reader in readers):
        return 0.0
    cost = 0.0
    if target.backend != "GpuAcc":
        cost += _reshape_instructions(layer, readers, target) if is_reshape else cpu_instructions(work_of(layer))
    if target.backend != "CpuAcc":
        cost += _gpu_cost(layer, readers)
    return cost


def network_cost(network: Network, target: Target) -> float | None:
    """The cost of one inference on the target's backend, or else on CpuAcc. None for CpuRef, which has no rates."""
    if target.backend == "CpuRef":
        return None
    # Without a backend, layer_cost adds up both, which is the cost on no device.
    device = replace(target, backend=target.backend or "CpuAcc")
    running = (x for x in network if not is_constant_once_loaded(x))
    return sum(layer_cost(layer, layer.consumers, device) for layer in running)


def cost_as_it_is(reshape: Layer, target: Target) -> float:
    """The cost of a Reshape that CpuAcc runs, on a target that includes CpuAcc."""
    return cpu_instructions(work_of(reshape)) + (0 if target.backend == "CpuAcc" else _gpu_cost(reshape, []))


def _gpu_cost(layer: Layer, readers: Sequence[Layer]) -> float:
    is_fused = len(readers) == 1 and isinstance(readers[0].kind, layers.Activation) and optimize_model.can_fuse(layer)
    cost = (kernel_launches(work_of(layer)) - is_fused) * _INSTRUCTIONS_PER_LAUNCH
    cost += layer.output.info.size / _GPU_ELEMENTS_PER_INSTRUCTION
    return cost + multiply_accumulates(layer) / _GPU_PRODUCTS_PER_INSTRUCTION


def _reshape_instructions(reshape: Layer, readers: Sequence[Layer], target: Target) -> float:
    """CpuAcc removes most Reshapes, and any other once a copy stands between it and the neighbour that keeps it."""
    as_it_is = cpu_instructions(work_of(reshape))
    if target.before(optimize_model.CPU_REMOVES_RESHAPES_SINCE):
        return as_it_is
    is_kept_by_reader = any(map(optimize_model.keeps_reshape_before, readers))
    copies = optimize_model.keeps_reshape_after(reshape.producers[0]) + is_kept_by_reader
    info = reshape.output.info
    if copies and info.dtype is not DataType.Float32:
        return as_it_is
    copy = cpu_instructions(Work("Activation, float", {"layers": 1, "elements": info.size}))
    # With no backend named, GpuAcc runs the copy too.
    copy += 0 if target.backend == "CpuAcc" else _INSTRUCTIONS_PER_LAUNCH
    return min(as_it_is, copies * copy)
