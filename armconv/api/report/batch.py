"""A batch's results as a table, as a page and as JUnit XML."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from armconv.api.batching.results import BatchReport, ModelResult
from armconv.api.report import page
from armconv.api.report.junit import JUnitCase, junit
from armconv.api.report.markup import element
from armconv.base.errors import ConversionError, MismatchError
from armconv.base.wording import counted, size_in_units

MODEL_HEADINGS = ("model", "status", "layers", "size", "seconds", "details")
_LONGEST_BRIEF = 72


def model_row(model: ModelResult) -> list[object]:
    """The cells of a table under MODEL_HEADINGS."""
    return [model.name, model.status, *_figures(model), _brief(model)]


def batch_page(report: BatchReport) -> bytes:
    """The HTML page of `batch --report`. Failures come first, since they are what the reader is looking for."""
    ordered = sorted(report.models, key=_passed)
    sections = [
        page.banner(report.exit_status == 0, report.summary),
        page.section("Models", page.table(MODEL_HEADINGS, map(_page_row, ordered))),
    ]
    if report.skipped_files:
        heading = element("summary", f"Other files, not converted: {len(report.skipped_files)}")
        sections.append(element("details", heading, page.bullets(report.skipped_files)))
    return page.page("armconv batch", *sections)


def batch_junit(report: BatchReport) -> bytes:
    """The XML of `batch --junit`: a test case for each model."""
    return junit("armconv batch", list(map(_junit_case, report.models)))


def _passed(model: ModelResult) -> bool:
    return model.exit_status == 0


def _junit_case(model: ModelResult) -> JUnitCase:
    if _passed(model):
        return JUnitCase(model.name, "passed", _details(model), model.seconds)
    if model.error is None:
        return JUnitCase(model.name, "skipped", _details(model), model.seconds)
    is_mismatch = model.exit_status == MismatchError.exit_status
    return JUnitCase(model.name, "failure" if is_mismatch else "error", _details(model), model.seconds)


def _page_row(model: ModelResult) -> list[object]:
    details = _details(model)
    if _passed(model):
        details = element("details", element("summary", _brief(model), style="margin: 0"), details)
    return [model.name, page.status(_passed(model), model.status), *_figures(model), details]


def _figures(model: ModelResult) -> list[object]:
    """The number of layers, the size and the seconds."""
    seconds = f"{model.seconds:.1f}"
    if model.conversion is None:
        return ["-", "-", seconds]
    return [model.conversion["layer_count"], size_in_units(model.conversion["size_bytes"]), seconds]


def _verdict(verification: Mapping[str, Any]) -> str:
    return "verified" if verification["conclusive"] else "inconclusive"


def _details(model: ModelResult) -> str:
    """Why the model failed, or else what was compared, with the warnings and the notes."""
    conversion = model.conversion
    if error := model.error:
        return str(ConversionError(error.message, error.blockers, error.way_out))
    assert conversion is not None
    lines = [f"Paired with {model.source}"] if model.weights else []
    lines.append(f"Checked: {conversion['check']['compared']}" if conversion["check"] else "Not checked.")
    if verification := conversion["verification"]:
        lines.append(f"{_verdict(verification).capitalize()}: {verification['summary']}")
        lines += [f"Warning: {warning}" for warning in verification["warnings"]]
    lines += [f"Note: {note}" for note in conversion["notes"]]
    return "\n".join(lines)


def _brief(model: ModelResult) -> str:
    """The details in a few words."""
    conversion = model.conversion
    if error := model.error:
        operators = ", ".join(dict.fromkeys(blocker.operator for blocker in error.blockers))
        line = f"blocked by {operators}" if operators else error.message.partition("\n")[0]
        return line if len(line) <= _LONGEST_BRIEF else line[: _LONGEST_BRIEF - len("...")] + "..."
    assert conversion is not None
    if verification := conversion["verification"]:
        words = [_verdict(verification)]
        if verification["warnings"]:
            words.append(counted(len(verification["warnings"]), "warning"))
    else:
        words = ["checked" if conversion["check"] else "not checked"]
    if conversion["notes"]:
        words.append(counted(len(conversion["notes"]), "note"))
    return ", ".join(words)
