"""Estimates the memory that Arm NN takes for a network, from its shapes alone.

A constant is held twice: by the parsed network, which never frees it, and by the backend. In the first inference each
product makes further copies of its weights, in the order that its kernel reads them. Computed tensors share one pool,
and the layers' scratch space another.

The numbers of copies are those of Arm NN 23.08 with the Compute Library 24.11, on the emulator and its Mali-G610.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from armconv.armnn import optimize_model
from armconv.armnn.costs.work import is_direct_on_gpu, winograd_tile, work_of
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Network, OutputSlot
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.lowering.shaping import ceil_div

# A layer's objects in the parsed and the optimized network, and its workload.
_BYTES_PER_LAYER = {"CpuRef": 2_000, "CpuAcc": 3_000, "GpuAcc": 5_000}
# The Compute Library puts a layer with weights together from many operators, each with tensors of its own.
_BYTES_PER_WEIGHTED_LAYER = 18_000
_BYTES_PER_CONSTANT = 3_000
# Loading the Compute Library leaves this much of the heap free. It serves the first buffers of CpuAcc. Those of GpuAcc
# are the driver's, so there it serves only the parsed network's constants.
_FREE_HEAP_BYTES = {"CpuRef": 0, "CpuAcc": 5_000_000, "GpuAcc": 900_000}
# For one class of layers. This is a fit to small models on the emulator.
_CODE_BYTES = {"CpuAcc": 700_000, "GpuAcc": 80_000}
# Until weights became inputs of their layers, each layer prepared its own at load, and freed the other copies.
_KEEPS_COPIES_SINCE = "21.08"
_GPU_WINOGRAD_MIN_CHANNELS = 8
_CPU_DIRECT_MIN_CHANNELS = 16
_GPU_DIRECT_TRANSPOSED_OUTPUTS = 16
# A quantized product sums in 32 bits.
_SUM_BYTES = 4


class Footprint(NamedTuple):
    """The bytes that a layer takes beside the tensors that it reads and writes."""

    # For as long as the network is loaded.
    held: float = 0
    # In the pool of scratch space.
    pooled: float = 0
    # From the heap, while it runs or first prepares its weights.
    borrowed: float = 0


def peak_bytes_by_backend(network: Network, target: Target) -> dict[str, int]:
    """The estimate for the target's backend or, if none is named, for each of CpuAcc and GpuAcc that has its types."""
    backends = [target.backend] if target.backend else ["CpuAcc", "GpuAcc"]
    has_halves = any(info.dtype is DataType.Float16 for layer in network for info in layer.output_infos)
    if has_halves and not target.backend and target.cpu != "armv8.2":
        backends.remove("CpuAcc")
    return {backend: peak_bytes(network, backend, target.release) for backend in backends}


def peak_bytes(network: Network, backend: str, release: str) -> int:
    """The most that a process holds for the network, up to the end of its first inference.

    That includes one buffer for each input and output, and the GPU's buffers. It leaves out what Arm NN takes for a
    network of one layer, and the file, which an application frees once it is parsed.
    """
    footprints = [footprint(layer, backend) for layer in network]
    constants = sum(layer.output.info.nbytes for layer in network if layer.is_constant)
    if release < _KEEPS_COPIES_SINCE:
        # The parsed network is freed before the load, and leaves its room to the copies.
        footprints = [
            each._replace(held=0, borrowed=max(each.held - constants, 0)) if isinstance(layer.kind, Weighted) else each
            for layer, each in zip(network, footprints, strict=True)
        ]
    held = sum(each.held for each in footprints)
    if backend != "CpuRef":
        held += _BYTES_PER_WEIGHTED_LAYER * sum(isinstance(layer.kind, Weighted) for layer in network)
    scratch = max(each.pooled for each in footprints) + max(each.borrowed for each in footprints)
    bound = sum(layer.output.info.nbytes for layer in network.inputs)
    bound += sum(layer.input_infos[0].nbytes for layer in network.outputs)
    data = held + scratch + bound + _tensor_pool_bytes(network, backend, release)
    on_the_heap = constants if backend == "GpuAcc" else data
    return round(data - min(on_the_heap, _FREE_HEAP_BYTES[backend]) + _code_bytes(network, backend))


def footprint(layer: Layer, backend: str) -> Footprint:
    """What the layer takes on this backend."""
    if layer.is_constant:
        return Footprint(_BYTES_PER_CONSTANT + 2 * layer.output.info.nbytes)
    if is_constant_once_loaded(layer):
        # It becomes a constant, and the backend never gets the one that it read.
        return Footprint(2 * layer.output.info.nbytes - layer.input_infos[0].nbytes)
    own = _on_cpu_ref(layer) if backend == "CpuRef" else _on_compute_library(layer, backend == "GpuAcc")
    return own._replace(held=own.held + _BYTES_PER_LAYER[backend])


def _code_bytes(network: Network, backend: str) -> float:
    """The code that the network's layers bring into memory. Their classes have much of it in common."""
    if backend == "CpuRef":
        return 0
    running = [x for x in network if x.inputs and x.outputs and not isinstance(x.kind, layers.Reinterpret)]
    classes = {work_of(layer).key for layer in running}
    return _CODE_BYTES[backend] * math.sqrt(max(len(classes), 1))


def _on_cpu_ref(layer: Layer) -> Footprint:
    """A product decodes its whole operands to float32."""
    is_product = isinstance(layer.kind, Weighted | layers.BatchMatMul)
    return Footprint(borrowed=4 * sum(info.size for info in layer.input_infos) if is_product else 0)


def _on_compute_library(layer: Layer, on_gpu: bool) -> Footprint:
    kind = layer.kind
    match kind:
        case layers.FullyConnected():
            weights = layer.input_infos[1].nbytes
            if on_gpu:
                return Footprint(weights, borrowed=2 * weights)
            return Footprint((2 + kind.transpose_weights) * weights)
        case layers.Convolution2d():
            return _gpu_convolution(layer, kind) if on_gpu else _cpu_convolution(layer, kind)
        case layers.BatchMatMul() if not on_gpu:
            x, y = layer.input_infos
            return Footprint(borrowed=kind.transpose_x * x.nbytes + (1 + kind.transpose_y) * y.nbytes)
        case layers.TransposeConvolution2d():
            return _transposed_convolution(layer, kind, on_gpu)
        case layers.DepthwiseConvolution2d() if not on_gpu:
            return _cpu_depthwise(layer, kind)
        case LstmFamily():
            return Footprint(3 * sum(info.nbytes for info in layer.input_infos[3:]))
    return Footprint()


def _cpu_convolution(layer: Layer, kind: layers.Convolution2d) -> Footprint:
    x, weights = layer.input_infos[:2]
    if tile := winograd_tile(layer):
        is_small = min(kind.layout.split(layer.output.info)[1]) <= 4 and tile == (4, 4)
        transformed, tiles = _winograd_bytes(layer, kind, (2, 2) if is_small else tile)
        return Footprint(weights.nbytes + transformed, tiles, transformed + weights.nbytes)
    _, kernel, channels = kind.layout.split(weights)
    reads_in_place = channels >= _CPU_DIRECT_MIN_CHANNELS and max(kernel) > 1 and max(kind.dilations) == 1
    if reads_in_place:
        return Footprint(2 * weights.nbytes)
    # It asks for room for a copy of its output, which it needs only in NCHW.
    scratch = _patch_bytes(layer, kind) + layer.output.info.nbytes
    if x.dtype.is_float:
        return Footprint(2 * weights.nbytes, scratch)
    return Footprint(weights.nbytes, scratch + _SUM_BYTES * layer.output.info.size, 2 * weights.nbytes)


def _cpu_depthwise(layer: Layer, kind: layers.DepthwiseConvolution2d) -> Footprint:
    """It keeps packed weights, and outside the pool a buffer for some rows of its input."""
    x, weights = layer.input_infos[:2]
    _, sizes, _ = kind.layout.split(x)
    _, height, width, outputs = weights.shape
    cells = (2 * height + 2) * (sizes[-1] + width)
    return Footprint(weights.nbytes + cells * outputs * x.dtype.numpy.itemsize)


def _gpu_convolution(layer: Layer, kind: layers.Convolution2d) -> Footprint:
    x, weights = layer.input_infos[:2]
    if is_direct_on_gpu(layer):
        return Footprint()
    _, kernel, channels = kind.layout.split(weights)
    is_plain = x.dtype is DataType.Float32 and kind.strides == kind.dilations == (1, 1)
    if is_plain and max(kernel) == 3 and 2 not in kernel and channels >= _GPU_WINOGRAD_MIN_CHANNELS:
        transformed, tiles = _winograd_bytes(layer, kind, tuple(4 if taps > 1 else 1 for taps in kernel))
        return Footprint(transformed, tiles, transformed)
    return Footprint(2 * weights.nbytes, _patch_bytes(layer, kind))


def _transposed_convolution(layer: Layer, kind: layers.TransposeConvolution2d, on_gpu: bool) -> Footprint:
    """It is an ordinary convolution with flipped weights, on a copy of the input with zeros between its cells."""
    x, weights = layer.input_infos[:2]
    outputs, kernel, _ = kind.layout.split(weights)
    spread = x.nbytes * math.prod(kind.strides)
    if not on_gpu:
        # What Winograd's tiles take for a window of 3x3.
        tiles = 2.25 * (spread + layer.output.info.nbytes) if x.dtype.is_float else 0
        return Footprint(3 * weights.nbytes, spread + tiles)
    if not weights.is_per_axis and kernel == kind.strides:
        # The windows do not overlap, so it is one product, whose result is then put in order.
        return Footprint(weights.nbytes + layer.output.info.nbytes)
    if not weights.is_per_axis and outputs <= _GPU_DIRECT_TRANSPOSED_OUTPUTS:
        return Footprint(weights.nbytes)
    return Footprint(3 * weights.nbytes + spread * (1 + math.prod(kernel)))


def _winograd_bytes(layer: Layer, kind: layers.Convolution2d, tile: tuple[int, ...]) -> tuple[int, int]:
    """The size of the transformed weights, and that of the input's and the output's transformed tiles."""
    outputs, kernel, channels = kind.layout.split(layer.input_infos[1])
    batch, sizes, _ = kind.layout.split(layer.output.info)
    cells = math.prod(side + taps - 1 for side, taps in zip(tile, kernel, strict=True))
    cell_bytes = cells * layer.output.info.dtype.numpy.itemsize
    tiles = batch * math.prod(map(ceil_div, sizes, tile))
    return cell_bytes * channels * outputs, cell_bytes * tiles * (channels + outputs)


def _patch_bytes(layer: Layer, kind: layers.Convolution2d) -> int:
    """The size of the matrix with a row for each window, unless the input is that matrix already."""
    x, weights = layer.input_infos[:2]
    outputs, kernel, _ = kind.layout.split(weights)
    if kernel == kind.strides == (1, 1):
        return 0
    return int(layer.output.info.size // outputs * (weights.size // outputs) * x.dtype.numpy.itemsize)


def _tensor_pool_bytes(network: Network, backend: str, release: str) -> int:
    """The size of the pool of computed tensors.

    A tensor takes the block that was freed last, whatever its size, and a block is as large as its largest tensor.
    """
    memory_of: dict[OutputSlot, OutputSlot] = {}
    running = []
    for layer in _by_depth(network):
        if _writes_no_tensor(layer, backend, release) and layer.inputs[0].source in memory_of:
            memory_of[layer.output] = memory_of[layer.inputs[0].source]
        elif not is_constant_once_loaded(layer):
            memory_of.update((slot, slot) for slot in layer.outputs)
            running.append((layer, [memory_of[x.source] for x in layer.inputs if x.source in memory_of]))
    readers_left = Counter(tensor for _, tensors in running for tensor in tensors)
    sizes: list[int] = []
    free: list[int] = []
    block_of = {}
    for layer, tensors in running:
        for slot in layer.outputs:
            if not free:
                free.append(len(sizes))
                sizes.append(0)
            block = block_of[slot] = free.pop()
            sizes[block] = max(sizes[block], slot.info.nbytes)
        free += [block_of[slot] for slot in layer.outputs if not readers_left[slot]]
        for tensor in tensors:
            readers_left[tensor] -= 1
            if not readers_left[tensor]:
                free.append(block_of[tensor])
    return sum(sizes)


def _by_depth(network: Network) -> list[Layer]:
    """The layers in the order in which Arm NN runs them: by the longest path that leads to each, and Outputs last."""
    depths: dict[Layer, float] = {}
    for layer in network.topological_order():
        deepest = max((depths[producer] for producer in layer.producers), default=0)
        depths[layer] = deepest + 1 if layer.outputs else math.inf
    return sorted(depths, key=depths.__getitem__)


def _writes_no_tensor(layer: Layer, backend: str, release: str) -> bool:
    """Whether the layer's readers get its input's memory, as it is a view, or is removed or fused."""
    if isinstance(layer.kind, layers.Reshape):
        return optimize_model.removes_reshape(layer, layer.consumers, backend, release)
    if isinstance(layer.kind, layers.Activation):
        before = optimize_model.may_fuse_into(layer)
        return before is not None and (
            backend == "GpuAcc" or (backend == "CpuAcc" and isinstance(before.kind, Weighted))
        )
    return isinstance(layer.kind, layers.Reinterpret)
