"""Makes the inputs and outputs ones that an application can bind."""

from __future__ import annotations

from armconv.armnn.constraints.bugs.shared_memory import is_uncopyable
from armconv.base.errors import ConversionError
from armconv.base.targets import MAX_FILE_RANK
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.rewrite import blocker


def make_bindable(network: Network) -> None:
    """Give one more axis to the bindings that need it, and refuse those that are empty or have too many."""
    bound = [*network.inputs, *network.outputs]
    unfit = [layer for layer in bound if layer.bound_info.rank > MAX_FILE_RANK or not layer.bound_info.size]
    if unfit:
        blockers = [blocker(layer, f"its shape is {list(layer.bound_info.shape)}") for layer in unfit]
        raise ConversionError(
            f"Arm NN binds only tensors that are not empty and have at most {MAX_FILE_RANK} axes:", blockers
        )
    for layer in bound:
        info = layer.bound_info
        if not info.rank:
            network.note(f"{layer.name!r} is a scalar in the source, and has the shape [1] here.")
            _add_leading_axis(network, layer)
        elif is_uncopyable(info):
            network.note(f"{layer.name!r} has the shape [1, {info.size}] here, as Arm NN cannot bind such a vector.")
            _add_leading_axis(network, layer)


def _add_leading_axis(network: Network, layer: Layer) -> None:
    shape = layer.bound_info.shape
    if isinstance(layer.kind, layers.Input):
        layer.output.info = layer.output.info.with_shape((1, *shape))
        network.insert_after(layer.output, layers.Reshape(shape))
    else:
        reshape = network.add(layers.Reshape((1, *shape)), layer.inputs[0].source)
        layer.inputs[0].reconnect(reshape.output)


def drop_unread_inputs(network: Network) -> None:
    """Remove the inputs that nothing reads, with a note."""
    for layer in network.inputs:
        if not layer.consumers:
            network.note_unread_input(layer.name)
            network.remove(layer)
