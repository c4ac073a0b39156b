"""Makes the inputs and outputs ones that an application can bind."""

from __future__ import annotations

from armconv import layers
from armconv.errors import ConversionError
from armconv.graph import Layer, Network
from armconv.rewrite import blocker
from armconv.targets import MAX_FILE_RANK


def make_bindable(network: Network) -> None:
    """Give scalar inputs and outputs the shape [1], and refuse those that are empty or have too many axes."""
    bound = [*network.inputs, *network.outputs]
    unfit = [layer for layer in bound if layer.bound_info.rank > MAX_FILE_RANK or not layer.bound_info.size]
    if unfit:
        blockers = [blocker(layer, f"its shape is {list(layer.bound_info.shape)}") for layer in unfit]
        raise ConversionError(
            f"Arm NN binds only tensors that are not empty and have at most {MAX_FILE_RANK} axes:", blockers
        )
    for layer in bound:
        if not layer.bound_info.rank:
            network.note(f"{layer.name!r} is a scalar in the source, and has the shape [1] here.")
            _bind_as_vector(network, layer)


def _bind_as_vector(network: Network, layer: Layer) -> None:
    if isinstance(layer.kind, layers.Input):
        layer.output.info = layer.output.info.with_shape([1])
        network.insert_after(layer.output, layers.Reshape(()))
    else:
        vector = network.add(layers.Reshape((1,)), layer.inputs[0].source)
        layer.inputs[0].reconnect(vector.output)


def drop_unread_inputs(network: Network) -> None:
    """Remove the inputs that nothing reads, with a note."""
    for layer in network.inputs:
        if not layer.consumers:
            network.note_unread_input(layer.name)
            network.remove(layer)
