"""The optimizer's passes, their order, and the rules of each.

Within a pass, rules run until none applies, and of two rules for one kind the earlier is tried first.
A new rule goes into the first pass at which its pattern is complete and it hides no later pass's pattern.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.passes import (
    activations,
    centring,
    folding,
    identities,
    layout,
    movement,
    preprocessing,
    quantization,
    ranks,
    recognition,
    scales,
    selected_rows,
    spatial,
    weights,
)
from armconv.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from armconv.compiler.passes.float_notes import note_float_layers
from armconv.ir.graph import Network
from armconv.ir.rewrite import RewriteRule, cleanup, rewrite

# Rewrites a network in place, and returns how often each rule fired.
Pass = Callable[[Network, Target], Counter[str]]

# Rules that never hide a pattern. Every pass that rewrites runs them too.
_SIMPLIFICATIONS = (
    folding.fold_constants,
    identities.drop_identity,
    identities.drop_neutral_operand,
    cleanup.cancel_inverse_casts,
    cleanup.merge_reshapes,
    cleanup.merge_transposes,
    movement.merge_slices,
    movement.slice_one_operand_of_concat,
    movement.merge_concats,
    weights.fold_affine_into_weights,
    preprocessing.fold_affine_into_preprocess,
    weights.batch_norm_as_affine,
    spatial.fold_pad_into_convolution,
    spatial.fold_pad_into_pooling,
    spatial.recognise_dilated_convolution,
    spatial.recognise_depth_to_space,
)
_QUANTIZATION_FUSIONS = (
    quantization.sink_dequantize,
    quantization.cancel_dequantize,
    quantization.raise_quantize,
    quantization.fuse_quantized_layer,
)
# Rules for float layers only, which must wait until the quantized layers are fused.
_ACTIVATION_FUSIONS = (
    activations.scalar_operand_as_activation,
    activations.divide_hard_swish,
    activations.merge_exact_linears,
    activations.merge_linears,
    activations.merge_clamps,
    activations.recognise_hard_swish,
    activations.recognise_leaky_relu,
    activations.recognise_prelu,
    activations.activate_before_reshaping,
)
# Rules that consume a Transpose, which must wait until the layout is chosen.
_TRANSPOSE_FUSIONS = (
    weights.fold_transpose_into_weights,
    cleanup.transpose_as_reshape,
    movement.transpose_matrices_last,
    movement.share_repeated_matrices,
    movement.fold_transpose_into_matmul,
)
# Rules that legalization may run beside its own, as they make no layer that it would replace again.
LEGALIZATION_CLEANUP = (
    identities.drop_identity,
    movement.merge_slices,
    movement.slice_one_operand_of_concat,
    movement.merge_concats,
)


def simplify(network: Network, target: Target) -> Counter[str]:
    """Fold constants, drop identities, and fold constant arithmetic into weights while both are still float."""
    return rewrite(network, _SIMPLIFICATIONS, target)


def fuse_quantization(network: Network, target: Target) -> Counter[str]:
    """Fuse each Dequantize, float layer and Quantize into a quantized layer, and note what stays float."""
    fired = rewrite(network, (*_SIMPLIFICATIONS, activations.merge_clamps, *_QUANTIZATION_FUSIONS), target)
    note_float_layers(network)
    return fired


def recognise_functions(network: Network, target: Target) -> Counter[str]:
    """Replace the GELUs and normalizations that are spelled out, before other rules merge some of their layers."""
    return rewrite(network, recognition.RULES, target)


def fuse_patterns(network: Network, target: Target) -> Counter[str]:
    """Recognise activations and channel shuffles, and put each NCHW layer in NHWC between two Transposes."""
    rules = (*_SIMPLIFICATIONS, *_ACTIVATION_FUSIONS, movement.recognise_channel_shuffle, layout.use_channels_last)
    return rewrite(network, (*rules, ranks.flat_convolution_as_2d), target)


def free_transposes(network: Network, target: Target) -> Counter[str]:
    """Move the Transposes round NHWC layers out across Reshapes, so that the next pass sees them."""
    return rewrite(network, (*_SIMPLIFICATIONS, ranks.transpose_before_reshape, ranks.transpose_after_reshape), target)


def fold_scales(network: Network, target: Target) -> Counter[str]:
    """Fold constant factors and offsets into weights that are a few layers away."""
    rules = (*_SIMPLIFICATIONS, *scales.RULES)
    fired = rewrite(network, rules, target)
    # Gamma can go only once beta has gone into all of its readers.
    return fired + rewrite(network, rules, target) if fired else fired


def drop_unused_rows(network: Network, target: Target) -> Counter[str]:
    """Select rows as early as can be. It comes late, as the copies of layers that it makes have lost their names."""
    return rewrite(network, [selected_rows.select_rows_early], target)


def fuse_transposes(network: Network, target: Target) -> Counter[str]:
    """Fold the Transposes that remain into their readers, and fuse the activations that they hid."""
    return rewrite(network, (*_SIMPLIFICATIONS, *_ACTIVATION_FUSIONS, *_TRANSPOSE_FUSIONS), target)


def _for_any_target(run: Callable[[Network], Counter[str]]) -> Pass:
    return lambda network, target: run(network)


_FINAL_PASSES: tuple[Pass, ...] = (fuse_transposes, _for_any_target(eliminate_common_subexpressions))
_ALL_PASSES: tuple[Pass, ...] = (
    simplify,
    _for_any_target(preprocessing.fold_preprocessing),
    _for_any_target(eliminate_common_subexpressions),
    fuse_quantization,
    recognise_functions,
    fuse_patterns,
    free_transposes,
    layout.cancel_transposes,
    fold_scales,
    _for_any_target(centring.centre_streams),
    drop_unused_rows,
    *_FINAL_PASSES,
)


def optimize(network: Network, goal: Goal) -> Counter[str]:
    """Run every pass on the network, in place. Returns how often each rule fired."""
    network.remove_unread()
    return _run_passes(network, _ALL_PASSES, goal.target)


def clean_up(network: Network, goal: Goal) -> Counter[str]:
    """Run the final passes again, on what composite layers were expanded to."""
    return _run_passes(network, _FINAL_PASSES, goal.target)


def canonicalize(network: Network, goal: Goal) -> Counter[str]:
    """Apply only the rewrites that a conversion needs even with the optimizer off."""
    network.remove_unread()
    # Arm NN's own folding of a BatchNormalization is not relied on. One that the user built stays as it is.
    batch_norm = _only_where_parsed(weights.batch_norm_as_affine)
    fired = rewrite(
        network, (folding.fold_constants, cleanup.merge_reshapes, batch_norm, *_QUANTIZATION_FUSIONS), goal.target
    )
    note_float_layers(network)
    return fired


def _only_where_parsed(rule: RewriteRule) -> RewriteRule:
    """The rule for layers that come from an operator of a source model."""
    return replace(rule, propose=lambda context: rule.propose(context) if context.layer.source else None)


def _run_passes(network: Network, passes: Iterable[Pass], target: Target) -> Counter[str]:
    fired: Counter[str] = Counter()
    for run_pass in passes:
        fired += run_pass(network, target)
    return fired
