"""The optimizer: rewrites that keep a network's meaning. They are the same for every target."""

from __future__ import annotations

from collections import Counter

from armconv.graph import Network
from armconv.passes import activations, folding, identities, layout, movement, quantization, spatial, weights
from armconv.passes.float_notes import note_float_layers
from armconv.passes.sharing import share_equal_layers
from armconv.rewrite import rewrite

# What legalization runs beside its own rules, to clear away the reshapes, transposes and casts that it adds.
NECESSARY_TIDYING = (
    movement.merge_reshapes,
    movement.merge_transposes,
    movement.transpose_as_reshape,
    identities.cancel_inverse_casts,
)
TIDYING = (identities.drop_identity, *movement.RULES, movement.transpose_as_reshape)

_SIMPLIFYING = (folding.fold_constants, *identities.RULES, *movement.RULES, *weights.RULES, *spatial.RULES)


def normalize(network: Network) -> Counter[str]:
    """The rewrites that every conversion needs."""
    network.remove_unread()
    fired = rewrite(network, (folding.fold_constants, movement.merge_reshapes, *quantization.RULES))
    note_float_layers(network)
    return fired


def optimize(network: Network) -> Counter[str]:
    network.remove_unread()
    # Constant arithmetic joins the weights while both are still float.
    fired = rewrite(network, _SIMPLIFYING)
    fired += share_equal_layers(network)
    fired += rewrite(network, (*_SIMPLIFYING, activations.merge_clamps, *quantization.RULES))
    note_float_layers(network)
    fired += rewrite(
        network, (*_SIMPLIFYING, *activations.RULES, movement.recognise_channel_shuffle, layout.use_channels_last)
    )
    fired += layout.cancel_transposes(network)
    return fired + clean_up(network)


def clean_up(network: Network) -> Counter[str]:
    """The optimizer's last stage, which runs again on what composite layers are expanded to."""
    final = (*activations.RULES, weights.fold_transpose_into_weights, movement.transpose_as_reshape)
    fired = rewrite(network, (*_SIMPLIFYING, *final, movement.fold_transpose_into_matmul))
    return fired + share_equal_layers(network)
