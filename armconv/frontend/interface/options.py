"""Changes a parsed network's inputs and outputs as the options say."""

from __future__ import annotations

from armconv.base.options.groups import BindingOptions
from armconv.ir.graph import Network


def change_bindings(options: BindingOptions, network: Network) -> Network:
    """Change the network in place, and return it. The states and the ranges go by the new names."""
    # Most conversions change nothing, and need not wait for these imports.
    if options.embed_preprocessing:
        from armconv.frontend.interface.frames import Embedding, embed_preprocessing
        from armconv.frontend.samples.pictures import Preprocessing

        preprocessing = Preprocessing.chosen(options, network.record.processors)
        embed_preprocessing(network, Embedding(preprocessing, options.frame_order == "bgr", options.frame_size))
    if options.rename:
        from armconv.frontend.interface.renaming import rename_bindings

        rename_bindings(network, options.rename)
    if options.state:
        from armconv.frontend.interface.states import pair_states

        pair_states(network, options.state)
    if options.input_ranges:
        from armconv.frontend.interface.ranges import state_ranges

        state_ranges(network, options.input_ranges)
    return network
