"""What verify found."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.verification.metrics import Metrics


@dataclass(frozen=True)
class OutputResult:
    name: str
    passed: bool
    metrics: Metrics
    # In words, and the worst sample's error as a share of it.
    limit: str
    share_of_limit: float
    # Why it passed although it is beyond the limit, or what is wrong with it.
    remark: str


@dataclass(frozen=True)
class LayerResult:
    """A tensor that both the source and the file hold."""

    name: str
    # The source's operator that gives it.
    operator: str
    agrees: bool
    # Of the layer alone, when it is fed the source's own values. The share leaves out what rounding explains.
    own: Metrics
    share_of_limit: float
    # With the errors of all the layers before it.
    accumulated: Metrics


@dataclass(frozen=True)
class Divergence:
    name: str
    operator: str
    # Counted from 0.
    sample: int
    detail: str


@dataclass(frozen=True)
class Findings:
    passed: bool
    summary: str
    # What ran the source, and on which inputs.
    framework: str
    samples: str
    results: list[OutputResult]
    # Of the outputs that a device returned.
    device_results: list[OutputResult]
    first_divergence: Divergence | None
    layers: list[LayerResult]
    warnings: list[str]
