"""The order of the tuning passes. Each leaves the network legal, but for the late workarounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.passes import activations, identities
from armconv.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from armconv.compiler.tuning import (
    columns,
    convolutions,
    elementwise,
    fourier,
    rearrangements,
    rows,
    short_rows,
    siblings,
    windows,
)
from armconv.compiler.tuning.choosing import Choice
from armconv.ir import layers
from armconv.ir.graph import Network
from armconv.ir.rewrite import cleanup, rewrite

# These change what is computed, and may leave Reshapes and Transposes for the later passes.
_ARITHMETIC = (
    fourier.transform_in_two_stages,
    convolutions.convolve_by_phases,
    convolutions.join_groups,
    convolutions.convolve_over_heads,
    convolutions.fold_dilation_into_height,
    windows.gather_dilated_cells,
    windows.convolve_few_channels,
    convolutions.single_channel_as_depthwise,
    elementwise.mean_as_pooling,
    elementwise.softmax_of_two_as_sigmoid,
    elementwise.offset_before_mean,
    elementwise.square_as_product,
    siblings.activate_before_slicing,
)
# These give single layers the shapes that their kernels are quickest on.
_SHAPES = (
    elementwise.regroup_rows,
    elementwise.flatten_rows,
    elementwise.scale_and_shift_as_depthwise,
    short_rows.lengthen_rows,
    short_rows.multiply_by_columns,
)


def tune(network: Network, goal: Goal) -> Counter[str]:
    """Rewrite a narrowed network in place, for the target's backend or else for CpuAcc and GpuAcc together."""
    target = goal.target
    costs = goal.costs
    fired: Counter[str] = Counter()
    if not costs.has_rates:
        return fired

    def choose(choices: Sequence[Choice], backwards: bool = False) -> Counter[str]:
        rules = [each.rule(costs) for each in choices]
        chosen = rewrite(network, rules, target, backwards=backwards, optional=True)
        return chosen + _tidy(network, target) if chosen else chosen

    fired += choose(_ARITHMETIC)
    fired += columns.stand_sequences_upright(network, goal)
    fired += siblings.join_projections(network, target)
    # From the outputs back, so that the longest chain is tried first.
    fired += choose([rearrangements.fuse_rearrangements, rearrangements.gather_in_shape], backwards=True)
    fired += rows.choose_row_shapes(network, goal)
    fired += choose(_SHAPES)
    if fired:
        fired += eliminate_common_subexpressions(network)
    # Last, as tidying would drop the copies.
    return fired + rewrite(network, [short_rows.copy_instead_of_reshaping.rule(costs)], target, optional=True)


def _tidy(network: Network, target: Target) -> Counter[str]:
    fired = rewrite(
        network, (cleanup.merge_reshapes, identities.drop_identity, activations.activate_before_reshaping), target
    )
    return fired + eliminate_common_subexpressions(network, layers.Reshape)
