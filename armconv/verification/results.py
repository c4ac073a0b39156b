"""What verify found."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.verification.metrics import Metrics


@dataclass(frozen=True)
class OutputResult:
    """The verdict on one output, over all the samples."""

    name: str
    passed: bool
    metrics: Metrics
    # The limit in words, and the worst sample's error as a share of it.
    limit: str
    share_of_limit: float
    # Why it passed although it is beyond the limit, or what is wrong with it.
    remark: str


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
    # Counted from 0.
    sample: int
    detail: str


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
