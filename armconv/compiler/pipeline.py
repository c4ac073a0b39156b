"""The compiler's stages, in their order. They rewrite a valid network into one that the target runs, or refuse it.

`convert` runs the list once. `quantize` runs the first half for the float network that it calibrates, inserts Quantize
and Dequantize layers, and runs the whole list on the result, as on any quantized model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.compiler import admission, legalize, packing, passes, tuning
from armconv.compiler.composites import expand_composites
from armconv.compiler.composites.differences import note_differences
from armconv.compiler.goal import Goal
from armconv.compiler.integers.overflow import settle_integers
from armconv.compiler.precision import preparing
from armconv.compiler.tuning import frame_rows, plain_products, products, tied_tables
from armconv.ir.graph import Kind, Network
from armconv.ir.layers.composites import Composite
from armconv.serializer.custom_kinds import is_custom


@frozen
class Stage:
    """One stage of the compiler. `run` rewrites the network in place, and may return how often each rule fired."""

    name: str
    run: Callable[[Network, Goal], Counter[str] | None]
    # What holds after it.
    ensures: str
    when: Callable[[Goal], bool] = lambda goal: True
    # If any stages are named here, it runs only if one of them fired a rule.
    follows: tuple[str, ...] = ()
    # The kinds that no layer has from here on.
    removes: Callable[[Kind], bool] = lambda kind: False


def _optimizing(goal: Goal) -> bool:
    return goal.optimize


def _calibrating(goal: Goal) -> bool:
    return goal.for_calibration


def _in_float16(goal: Goal) -> bool:
    return goal.fp16


def _convert_to_fp16(network: Network, goal: Goal) -> None:
    # Imported only here, with the samples and the metrics that it needs, to keep every other start quick.
    from armconv.compiler.float16.converting import convert_to_fp16

    convert_to_fp16(network, goal)


# These keep the network general: it may still have any rank and type, and layers that the target lacks.
_GENERAL_STAGES = (
    Stage(
        "admit",
        admission.admit,
        ensures="Every tensor is within the limits, and no layer is one that the target can never run.",
        removes=is_custom,
    ),
    Stage(
        "settle integers",
        settle_integers,
        ensures="No integer outgrows 32 bits while the inputs keep to the ranges in the record.",
    ),
    Stage(
        "remove the views of frames",
        lambda network, goal: frame_rows.remove_row_views(network),
        when=_optimizing,
        ensures="A Dequantize reads each frame directly, even in a network that was read from a file.",
    ),
    Stage(
        "restore plain products",
        plain_products.restore_plain_products,
        when=_optimizing,
        ensures="No BatchMatMul has large weights, even in a network that was read from a file.",
    ),
    Stage(
        "dequantize weights",
        preparing.dequantize_weights,
        when=_calibrating,
        ensures="Only quantized layers have quantized weights.",
    ),
    Stage(
        "fold preprocessing for 8 bits",
        preparing.fold_preprocessing_for_8_bits,
        when=_calibrating,
        ensures="Where it can, the first convolution reads a frame's own 8 bits.",
    ),
    Stage(
        "optimize",
        passes.optimize,
        when=_optimizing,
        ensures="Constants are folded, quantized layers and activations are fused, and the layout is chosen.",
    ),
    Stage(
        "canonicalize",
        passes.canonicalize,
        when=lambda goal: not goal.optimize,
        ensures="Constants are folded, and quantized layers are fused.",
    ),
    Stage(
        "untie weights",
        preparing.untie_weights,
        when=_calibrating,
        ensures="No product shares its weights with a table of embeddings.",
    ),
    Stage(
        "mark normalizations",
        lambda network, goal: preparing.mark_normalizations(network),
        when=_calibrating,
        ensures="The normalizations of a transformer's blocks are marked, and so is all that they are expanded to.",
    ),
    Stage(
        "note differences",
        note_differences,
        ensures="A note names the operators that the target computes differently for NaN.",
    ),
    Stage(
        "unroll recurrences",
        tuning.unroll_recurrences,
        when=lambda goal: goal.optimize and not goal.for_calibration,
        ensures="A recurrent layer is left only where it is quicker than its time steps.",
    ),
    Stage(
        "expand composites",
        expand_composites,
        ensures="Every layer is of a kind that some release of Arm NN has.",
        removes=lambda kind: isinstance(kind, Composite),
    ),
    Stage(
        "clean up",
        passes.clean_up,
        when=_optimizing,
        follows=("unroll recurrences", "expand composites"),
        ensures="The new layers are fused and shared like the others.",
    ),
    Stage(
        "split linear activations",
        preparing.split_linear_activations,
        when=_calibrating,
        ensures="No Linear activation is left, which only CpuRef has quantized.",
    ),
)

# These fit the network to the target.
_TARGET_STAGES = (
    Stage(
        "spell out GELU",
        legalize.spell_out_gelu,
        when=_in_float16,
        ensures="No Gelu activation is left that is too coarse in float16.",
    ),
    Stage(
        "legalize",
        lambda network, goal: legalize.narrow(network, goal, passes.LEGALIZATION_CLEANUP if goal.optimize else ()),
        ensures="Each layer by itself is one that the target runs correctly, or has no substitute.",
    ),
    Stage(
        "convert to float16",
        _convert_to_fp16,
        when=_in_float16,
        ensures="The layers whose values float16 can hold compute in it.",
    ),
    Stage(
        "legalize float16",
        legalize.narrow_float16,
        when=_in_float16,
        ensures="The float16 layers are legal too, and a GELU that stayed float32 is exact again.",
    ),
    Stage(
        "tune",
        tuning.tune,
        when=_optimizing,
        ensures="Each layer has the cheapest of its legal forms.",
    ),
    Stage(
        "pack blocks",
        packing.pack_blocks,
        ensures="Weights with a scale for each block, or a zero point for each channel, are stored in 8 bits.",
    ),
    Stage(
        "renew workarounds",
        legalize.renew_workarounds,
        follows=("tune", "pack blocks"),
        ensures="No layer relies on a range of values that tuning has made uncertain.",
    ),
    Stage(
        "view frames as rows",
        lambda network, goal: frame_rows.dequantize_frames_by_rows(network),
        when=frame_rows.is_worthwhile,
        ensures="CpuAcc dequantizes frames in long rows.",
    ),
    Stage(
        "pack weights",
        packing.pack_weights,
        ensures="Weights that were quantized are stored in 8 bits, even where the layer computes in float.",
    ),
    Stage(
        "choose the forms of products",
        products.choose_product_forms,
        when=_optimizing,
        ensures="No product holds more copies of its weights than the time that they save is worth.",
    ),
    Stage(
        "arrange tied tables",
        tied_tables.arrange_tied_tables,
        when=_optimizing,
        ensures="The same holds for a product whose weights are a table of embeddings too.",
    ),
    Stage(
        "renew workarounds after packing",
        legalize.renew_workarounds,
        follows=("pack weights", "choose the forms of products", "arrange tied tables"),
        ensures="No layer relies on a range of values that these three stages have widened.",
    ),
    Stage(
        "finish",
        legalize.finish,
        ensures="The network breaks no constraint of the target. Any further rewrite could undo that.",
    ),
)

STAGES = (*_GENERAL_STAGES, *_TARGET_STAGES)


# A model may hold infinities and NaNs, and computing with them is no cause for a warning.
@np.errstate(all="ignore")
def prepare(network: Network, goal: Goal) -> Counter[str]:
    """Run the stages that the goal calls for on the network, in place. Returns how often each rule fired."""
    if goal.fp16:
        goal = replace(goal, source=network.copy())
    fired: dict[str, Counter[str]] = {}
    for stage in _GENERAL_STAGES if goal.for_calibration else STAGES:
        has_cause = not stage.follows or any(map(fired.get, stage.follows))
        if stage.when(goal) and has_cause:
            fired[stage.name] = stage.run(network, goal) or Counter()
            if goal.validate_stages:
                _validate_after(stage, network)
    network.validate()
    return sum(fired.values(), Counter())


def _validate_after(stage: Stage, network: Network) -> None:
    """Raise ValidationError, naming the stage, if the network is ill formed or has a kind that should be gone."""
    try:
        network.validate()
        for earlier in STAGES[: STAGES.index(stage) + 1]:
            for layer in network:
                if earlier.removes(layer.kind):
                    raise ValidationError(f"{layer}: the stage {earlier.name!r} removes its kind")
    except ValidationError as error:
        raise ValidationError(f"after the stage {stage.name!r}: {error}") from None
