"""What verify found, as tables, as a page and as JUnit XML."""

from __future__ import annotations

import math
from collections.abc import Sequence

from armconv.accuracy.metrics import Metrics
from armconv.accuracy.verification.results import Findings, LayerResult, OutputResult
from armconv.api.report import page
from armconv.api.report.junit import JUnitCase, junit
from armconv.api.report.markup import Markup, element
from armconv.api.report.plot import error_plot
from armconv.api.report.tensors import BINDING_HEADINGS, Binding, binding_rows
from armconv.base.wording import quoted

OUTPUT_HEADINGS = ("output", "result", "max error", "of peak", "cosine", "SNR", "steps", "top-1", "limit")
LAYER_HEADINGS = ("tensor", "operator", "result", "own error", "of peak", "steps", "accumulated", "of peak", "SNR")


def _decibels(ratio: float) -> str:
    return "exact" if ratio == math.inf else f"{ratio:.1f} dB"


def _steps(steps: float | None) -> str:
    return "-" if steps is None else f"{steps:g}"


def _errors(metrics: Metrics) -> tuple[str, str]:
    return f"{metrics.max_abs_error:.3g}", f"{metrics.max_rel_error:.2g}"


def output_row(result: OutputResult) -> list[str]:
    """The cells of a table under OUTPUT_HEADINGS."""
    metrics = result.metrics
    return [
        result.name,
        "ok" if result.passed else "DIFFERS" if result.differs else "INCONCLUSIVE",
        *_errors(metrics),
        f"{metrics.cosine:.6f}",
        _decibels(metrics.snr_db),
        _steps(metrics.steps),
        "-" if metrics.top1 is None else f"{metrics.top1:.0%}",
        result.limit,
    ]


def layer_row(layer: LayerResult) -> list[str]:
    """The cells of a table under LAYER_HEADINGS."""
    return [
        layer.name,
        layer.operator,
        "ok" if layer.agrees else "DIVERGES",
        *_errors(layer.own),
        _steps(layer.own.steps),
        *_errors(layer.accumulated),
        _decibels(layer.accumulated.snr_db),
    ]


def remarks(results: Sequence[OutputResult]) -> list[str]:
    """A sentence for each finding on the outputs. Those of a list of detections share theirs."""
    names: dict[str, list[str]] = {}
    for result in results:
        if result.remark:
            names.setdefault(result.remark, []).append(result.name)
    return [f"{quoted(names[remark])}: {remark}." for remark in names]


def verdict_sentence(findings: Findings) -> str:
    """The verdict and its summary, as one line."""
    if not findings.conclusive:
        return f"Inconclusive: {findings.summary}."
    return f"{'Verified' if findings.passed else 'Mismatch'}: {findings.summary}."


def _with_coloured_result(row: list[str], headings: Sequence[str], passed: bool) -> list[str]:
    cells = zip(headings, row, strict=True)
    return [page.status(passed, cell) if heading == "result" else cell for heading, cell in cells]


def _output_section(heading: str, results: Sequence[OutputResult]) -> Markup:
    rows = [_with_coloured_result(output_row(result), OUTPUT_HEADINGS, result.passed) for result in results]
    return page.section(heading, page.table(OUTPUT_HEADINGS, rows), page.bullets(remarks(results)))


def verification_page(
    findings: Findings, source: str, file: str, inputs: Sequence[Binding], outputs: Sequence[Binding]
) -> bytes:
    """The HTML page of `verify --report`."""
    rows = (_with_coloured_result(layer_row(layer), LAYER_HEADINGS, layer.agrees) for layer in findings.layers)
    layers = page.table(LAYER_HEADINGS, rows)
    explanation = (
        "A layer's own error is what it adds when it is fed the source's values. "
        "The accumulated error is that of the file running by itself."
    )
    device = f", and on {findings.device.title}" if findings.device else ""
    return page.page(
        f"Verification of {file}",
        element("p", f"Source: {source}. The file ran on armconv's reference runtime{device}.", class_="faint"),
        page.banner(findings.passed, verdict_sentence(findings)),
        page.bullets(f"Warning: {warning}" for warning in findings.warnings),
        _output_section("Outputs", findings.results),
        *([_output_section("Outputs on the device", findings.device_results)] if findings.device_results else []),
        page.section(
            "Error along the network",
            element("p", explanation, class_="faint"),
            error_plot(findings.layers),
            element("details", element("summary", f"All {len(findings.layers):,} tensors"), layers),
        ),
        page.section("Bindings", page.table(BINDING_HEADINGS, binding_rows(inputs, outputs))),
    )


def verification_junit(findings: Findings) -> bytes:
    """The XML of `verify --junit`: a test case for each output, and one for the layers."""

    def case(kind: str, result: OutputResult) -> JUnitCase:
        cells = zip(OUTPUT_HEADINGS, output_row(result), strict=True)
        figures = ", ".join(f"{heading}: {cell}" for heading, cell in cells if heading not in ("output", "result"))
        message = "\n".join([*remarks([result]), figures])
        if not (findings.conclusive and result.conclusive):
            return JUnitCase(f"{kind} {result.name}", "skipped", f"{verdict_sentence(findings)}\n{message}")
        return JUnitCase(f"{kind} {result.name}", "passed" if result.passed else "failure", message)

    cases = [case("output", result) for result in findings.results]
    cases += [case("device output", result) for result in findings.device_results]
    if device := findings.device:
        cases.append(JUnitCase("device", "failure" if device.failure else "passed", device.failure or device.title))
    message = "\n".join([verdict_sentence(findings), *findings.warnings])
    return junit(
        "armconv verify", [*cases, JUnitCase("layers", "failure" if findings.first_divergence else "passed", message)]
    )
