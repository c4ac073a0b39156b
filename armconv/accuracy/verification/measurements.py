"""What a verification measured, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from armconv.accuracy.verification.results import DeviceFindings, Divergence, LayerResult, OutputResult
from armconv.accuracy.verification.structured import StructuredResult


@dataclass(frozen=True)
class Measurements:
    """Everything that the verdict is drawn from."""

    # What ran the source, and on which inputs.
    framework: str
    samples: str
    outputs: Sequence[OutputResult]
    device_outputs: Sequence[OutputResult] = ()
    # Whether the user gave the inputs.
    has_own_inputs: bool = False
    layers: Sequence[LayerResult] = ()
    inner_tensor_count: int = 0
    first_divergence: Divergence | None = None
    # The layer that computes with the largest loss of its own.
    lossiest_layer: LayerResult | None = None
    # By the name of an output, what is degenerate about the source's values of it.
    degenerate_outputs: Mapping[str, str] = field(default_factory=dict)
    # No output of the source showed a sign of depending on its inputs.
    all_outputs_constant: bool = False
    # By operator, where the framework is known to depart from the format's definition.
    known_differences: Mapping[str, str] = field(default_factory=dict)
    # The real Arm NN that gave `device_outputs`, unless the user brought them.
    device: DeviceFindings | None = None
    structured: StructuredResult = field(default_factory=StructuredResult)
