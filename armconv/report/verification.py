"""What verify found, as tables, as a page and as JUnit XML."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from armconv.report import page
from armconv.report.junit import Case, junit
from armconv.report.markup import Markup, element
from armconv.report.plot import error_plot
from armconv.verification.results import Findings, LayerResult, OutputResult

OUTPUT_HEADINGS = ("output", "result", "max error", "of peak", "cosine", "SNR", "steps", "top-1", "limit")
LAYER_HEADINGS = ("tensor", "operator", "result", "own error", "of peak", "steps", "accumulated", "of peak", "SNR")


def _decibels(ratio: float) -> str:
    return "exact" if ratio == math.inf else f"{ratio:.1f} dB"


def _steps(steps: float | None) -> str:
    return "-" if steps is None else f"{steps:g}"


def output_row(result: OutputResult) -> list[str]:
    found = result.metrics
    errors = [
        f"{found.max_abs_error:.3g}",
        f"{found.max_rel_error:.2g}",
        f"{found.cosine:.6f}",
        _decibels(found.snr_db),
    ]
    top1 = "-" if found.top1 is None else f"{found.top1:.0%}"
    return [result.name, "ok" if result.passed else "DIFFERS", *errors, _steps(found.steps), top1, result.limit]


def layer_row(layer: LayerResult) -> list[str]:
    own, total = layer.own, layer.accumulated
    return [
        *(layer.name, layer.operator, "ok" if layer.agrees else "DIVERGES"),
        *(f"{own.max_abs_error:.3g}", f"{own.max_rel_error:.2g}", _steps(own.steps)),
        *(f"{total.max_abs_error:.3g}", f"{total.max_rel_error:.2g}", _decibels(total.snr_db)),
    ]


def remarks(results: Sequence[OutputResult]) -> list[str]:
    return [
        f"{result.name!r} {'is beyond its limit, but ' if result.passed else 'differs: '}{result.remark}."
        for result in results
        if result.remark
    ]


def verdict(findings: Findings) -> str:
    return f"{'Verified' if findings.passed else 'Mismatch'}: {findings.summary}."


def _coloured(row: list[str], column: int, passed: bool) -> list[str]:
    return [*row[:column], page.status(passed, row[column]), *row[column + 1 :]]


def _output_section(heading: str, results: Sequence[OutputResult]) -> Markup:
    rows = [_coloured(output_row(result), 1, result.passed) for result in results]
    return page.section(heading, page.table(OUTPUT_HEADINGS, rows), page.bullets(remarks(results)))


def _binding_row(binding: Mapping[str, Any]) -> list[object]:
    quantization = "-" if binding["scale"] is None else f"scale {binding['scale']:.6g}, offset {binding['offset']}"
    return [
        binding["side"],
        binding["name"],
        binding["binding_id"],
        list(binding["shape"]),
        binding["type"],
        quantization,
    ]


def verification_page(findings: Findings, source: str, file: str, bindings: Sequence[Mapping[str, Any]]) -> bytes:
    layers = page.table(LAYER_HEADINGS, (_coloured(layer_row(layer), 2, layer.agrees) for layer in findings.layers))
    explanation = (
        "A layer's own error is what it adds when it is fed the source's values. "
        "The accumulated error is that of the file running by itself."
    )
    return page.page(
        f"Verification of {file}",
        element("p", f"Source: {source}. The file ran on armconv's reference runtime.", class_="faint"),
        page.verdict(findings.passed, verdict(findings)),
        page.bullets(f"Warning: {warning}" for warning in findings.warnings),
        _output_section("Outputs", findings.results),
        *([_output_section("Outputs on the device", findings.device_results)] if findings.device_results else []),
        page.section(
            "Error along the network",
            element("p", explanation, class_="faint"),
            error_plot(findings.layers),
            element("details", element("summary", f"All {len(findings.layers):,} tensors"), layers),
        ),
        page.section(
            "Bindings",
            page.table(("", "name", "binding id", "shape", "type", "quantization"), map(_binding_row, bindings)),
        ),
    )


def verification_junit(findings: Findings) -> bytes:
    def case(kind: str, result: OutputResult) -> Case:
        figures = ", ".join(map(": ".join, zip(OUTPUT_HEADINGS[2:], output_row(result)[2:], strict=True)))
        message = "\n".join([*remarks([result]), figures])
        return Case(f"{kind} {result.name}", "passed" if result.passed else "failure", message)

    cases = [case("output", result) for result in findings.results]
    cases += [case("device output", result) for result in findings.device_results]
    message = "\n".join([verdict(findings), *findings.warnings])
    return junit(
        "armconv verify", [*cases, Case("layers", "failure" if findings.first_divergence else "passed", message)]
    )
