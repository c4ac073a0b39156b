"""Quirks: ways of writing a file that Arm NN misreads or refuses.

They leave no trace in the network that is read from the file, so a `Constraint` cannot see them.
"""

from __future__ import annotations

from armconv.base.frozen import frozen
from armconv.base.targets import (
    BACKENDS,
    NEW_DEPTHWISE_LAYOUT_SINCE,
    OUTPUTS_BY_SLOT_SINCE,
    RELEASES,
    WEIGHTS_AS_INPUTS_SINCE,
    Platform,
)
from armconv.ir.graph import Layer


@frozen
class Quirk:
    """One such way of writing, with the backends and releases that it breaks. `sentence` is for the user."""

    name: str
    sentence: str
    backends: tuple[str, ...] = BACKENDS
    since: str = RELEASES[0]
    fixed_in: str | None = None

    def concerns(self, platform: Platform) -> bool:
        """Whether any of the platform's releases misreads or refuses it."""
        return platform.backend in self.backends and platform.overlaps(self.since, self.fixed_in)


# The quirks found in a file, each with its layer.
Quirks = list[tuple[Layer, Quirk]]

CONSTANT_IN_OLD_LAYOUT = Quirk(
    "constant_in_old_layout",
    "The file declares the old depthwise layout, so this release permutes every Constant as if it were such weights.",
    since="22.05",
)
NEW_DEPTHWISE_LAYOUT = Quirk(
    "new_depthwise_layout",
    "Its weights are [1, H, W, I*M], which this release reads as [M, I, H, W].",
    fixed_in=NEW_DEPTHWISE_LAYOUT_SINCE,
)
WEIGHTS_AS_INPUTS = Quirk(
    "weights_as_inputs",
    "Its weights are inputs, where this release wants them embedded.",
    fixed_in=WEIGHTS_AS_INPUTS_SINCE,
)
WEIGHTS_MISDECLARED = Quirk(
    "weights_misdeclared",
    "The file's feature versions are wrong about whether its weights are inputs, so the loader refuses it.",
    since="22.05",
)
OUTPUT_SLOT = Quirk(
    "output_slot",
    "The loader takes the type of the k-th output from slot k of its producer, and aborts if there is none.",
    fixed_in=OUTPUTS_BY_SLOT_SINCE,
)
CONCAT_AXIS = Quirk(
    "concat_axis",
    "Its axis contradicts its origins: CpuRef goes by the origins, but this backend by the axis.",
    backends=("CpuAcc", "GpuAcc"),
)
INDEX_IS_NOT_POSITION = Quirk(
    "layer_index", "Its index is not its position in the file, so the loader may abort or read the wrong layer."
)
UNTAGGED_PAYLOAD = Quirk(
    "untagged_payload", "One of its constants has no payload tag, as 20.08 writes QAsymmS8, so the loader refuses it."
)
MISSING_LSTM_PARAMETER = Quirk(
    "missing_lstm_parameter", "It lacks cellToInputWeights or projectionBias, which the loader demands even if unused."
)
NEGATIVE_STACK_AXIS = Quirk("negative_stack_axis", "Its axis is negative, which Arm NN reads as a huge positive one.")
WIDE_BIAS = Quirk("wide_bias", "It is a Signed64 bias, which no backend takes.")
OUTPUT_SHAPE = Quirk("output_shape", "Its written shape is not the one that Optimize infers, so Optimize refuses it.")
HYBRID_WEIGHTS = Quirk("hybrid_weights", "It has quantized weights for a float input, which no backend takes.")
