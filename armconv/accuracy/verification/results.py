"""What verify found."""

from __future__ import annotations

from dataclasses import dataclass, field

from armconv.accuracy.metrics import Metrics
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import LoadOptions
from armconv.base.errors import INCONCLUSIVE_STATUS, MismatchError


@dataclass(frozen=True)
class OutputResult:
    """The verdict on one output, over all the samples."""

    name: str
    passed: bool
    metrics: Metrics
    # The limit in words, and the worst sample's error as a share of it.
    limit: str
    share_of_limit: float
    # What is wrong with it, why that cannot be told, or which of its decisions were left open.
    remark: str
    # False if it has not passed, but these inputs cannot show whether it is right.
    conclusive: bool = True

    @property
    def differs(self) -> bool:
        """Whether it was found to be wrong."""
        return self.conclusive and not self.passed


@dataclass(frozen=True)
class LayerResult:
    """The comparison of a tensor that both the source and the file hold, over all the samples."""

    name: str
    # The source's operator that gives it.
    operator: str
    agrees: bool
    # The error of the layer alone, when it is fed the source's own values. The share leaves out what rounding explains.
    own: Metrics
    share_of_limit: float
    # Together with the errors of all the layers before it.
    accumulated: Metrics


@dataclass(frozen=True)
class Divergence:
    """A layer whose own error is beyond its limit, in the first sample that shows it."""

    name: str
    operator: str
    # Counted from 0: among the structured samples, if the detail names one.
    sample: int
    detail: str


@dataclass(frozen=True)
class NamedLayer:
    """A layer of the file. `operator` is the type of the source's operator that it comes from, if that is known."""

    name: str
    kind: str
    operator: str | None

    def __str__(self) -> str:
        origin = f", from {self.operator}" if self.operator not in (None, self.kind) else ""
        return f"{self.name!r} ({self.kind}{origin})"


@dataclass(frozen=True)
class Narrowing:
    """The smallest subgraph of a file that a device was found to get wrong."""

    # The layer that gives the first wrong tensor or, if Arm NN gives no result, the first at which it fails.
    first_wrong: NamedLayer
    sample: int
    detail: str
    layers: list[NamedLayer]
    # The subgraph is right once its inner tensors are outputs too.
    is_hidden_by_exposing: bool
    # What --save-case wrote.
    saved_file: str | None = None
    saved_inputs: str | None = None
    has_random_weights: bool = False


@dataclass(frozen=True)
class DeviceFindings:
    """Where the real Arm NN ran the file and, if that went wrong, what is known about why."""

    title: str
    description: DeviceDescription
    load_options: LoadOptions
    # Arm NN's message, if it refused the file, crashed or hung.
    failure: str | None
    narrowing: Narrowing | None
    # What `check` says of the layers that are in doubt.
    known_problems: list[str]


@dataclass(frozen=True)
class Findings:
    """The verdict of a verification, with all that it rests on."""

    passed: bool
    summary: str
    # What ran the source, and on which inputs.
    framework: str
    samples: str
    results: list[OutputResult]
    # The same for the outputs that a device returned, if any were given.
    device_results: list[OutputResult]
    first_divergence: Divergence | None
    layers: list[LayerResult]
    warnings: list[str]
    # None unless the real Arm NN ran the file.
    device: DeviceFindings | None
    # False if it has not passed, but no fault was found either: these inputs cannot show whether the file is right.
    conclusive: bool = field(default=True, kw_only=True)

    @property
    def exit_status(self) -> int:
        """That of `armconv verify`."""
        if not self.conclusive:
            return INCONCLUSIVE_STATUS
        return 0 if self.passed else MismatchError.exit_status
