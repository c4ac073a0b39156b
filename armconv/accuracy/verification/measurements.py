"""What a verification measured, as plain data and before any judgement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from armconv.accuracy.metrics import Metrics
from armconv.accuracy.verification.results import DeviceFindings, Divergence, LayerResult
from armconv.accuracy.verification.structured import StructuredResult


class Cause(Enum):
    """What is known about why an output deviates in one sample."""

    # It is beyond its limit, and nothing explains that.
    UNKNOWN = auto()
    # It is a choice between values that are equal but for rounding.
    TIE = auto()
    # It is within its limit, except where the source has NaN.
    SOURCE_NAN = auto()
    # Every segment agrees when it starts from the source's values.
    ACCUMULATED_ROUNDING = auto()
    # A device's output is beyond the limit of the source's, but within that of the file's on the reference runtime.
    FOLLOWS_FILE = auto()
    # A device's output is beyond only the guard for sparse tensors, with an error of the size of the file's own.
    AS_NOISY_AS_FILE = auto()
    # A device's output is within its limit, but is a constant where the source and the file agree on something else.
    BLANK = auto()


@dataclass(frozen=True)
class Deviation:
    """One sample in which an output is not as expected."""

    cause: Cause
    description: str


@dataclass(frozen=True)
class OutputMeasurement:
    """One output of the file, or of a device, against the source's, over all the samples."""

    name: str
    metrics: Metrics
    # The limit in words, and the worst sample's error as a share of it.
    limit: str
    share_of_limit: float
    deviations: Sequence[Deviation] = ()


@dataclass(frozen=True)
class Measurements:
    """Everything that the verdict is drawn from."""

    # What ran the source, and on which inputs.
    framework: str
    samples: str
    outputs: Sequence[OutputMeasurement]
    device_outputs: Sequence[OutputMeasurement] = ()
    layers: Sequence[LayerResult] = ()
    inner_tensor_count: int = 0
    first_divergence: Divergence | None = None
    # By the name of an output, what is degenerate about the source's values of it.
    degenerate_outputs: Mapping[str, str] = field(default_factory=dict)
    # No output of the source showed a sign of depending on its inputs.
    all_outputs_constant: bool = False
    # By operator, where the framework is known to depart from the format's definition.
    known_differences: Mapping[str, str] = field(default_factory=dict)
    # The real Arm NN that gave `device_outputs`, unless the user brought them.
    device: DeviceFindings | None = None
    structured: StructuredResult = field(default_factory=StructuredResult)
