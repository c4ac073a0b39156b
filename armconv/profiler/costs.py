"""The costs that follow from a network's shapes, and so hold on any backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from armconv import layers
from armconv.graph import InputSlot, Layer, Network, OutputSlot


def producing_slot(slot: InputSlot) -> OutputSlot:
    """Where its bytes come from. A Reinterpret layer is only another view of them."""
    source = slot.source
    while isinstance(source.owner.kind, layers.Reinterpret):
        source = source.owner.inputs[0].source
    return source


def _is_constant(tensor: OutputSlot) -> bool:
    return isinstance(tensor.owner.kind, layers.Constant)


def multiply_accumulates(layer: Layer) -> int:
    return layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) if layer.outputs else 0


def weight_bytes(readers: Iterable[Layer]) -> int:
    """The size of the constants that these layers read, each counted once."""
    tensors = {producing_slot(slot) for layer in readers for slot in layer.inputs}
    return sum(tensor.info.nbytes for tensor in tensors if _is_constant(tensor))


def live_bytes(network: Network) -> dict[Layer, int]:
    """The size of the computed tensors that exist while each layer runs, if each is freed after its last reader."""
    order = [layer for layer in network.topological_order() if not isinstance(layer.kind, layers.Reinterpret)]
    # Output layers do not count as readers that finish: a result stays to the end.
    unread = Counter(producing_slot(slot) for layer in order for slot in layer.inputs)
    live, held = {}, 0
    for layer in order:
        held += sum(tensor.info.nbytes for tensor in layer.outputs if not _is_constant(tensor))
        live[layer] = held
        read = [] if isinstance(layer.kind, layers.Output) else list(map(producing_slot, layer.inputs))
        unread.subtract(read)
        freed = {tensor for tensor in (*read, *layer.outputs) if not unread[tensor] and not _is_constant(tensor)}
        held -= sum(tensor.info.nbytes for tensor in freed)
    return live
