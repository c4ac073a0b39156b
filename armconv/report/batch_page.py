"""A batch's results as one page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.report.markup import element
from armconv.report.page import bullets, page, section, status, table, verdict


@dataclass(frozen=True)
class ModelRow:
    name: str
    passed: bool
    status: str
    # One for each of the page's figure headings.
    figures: Sequence[object]
    brief: str
    details: str


def _explanation(row: ModelRow) -> object:
    return (
        element("details", element("summary", row.brief, style="margin: 0"), row.details) if row.passed else row.details
    )


def batch_page(summary: str, figure_headings: Sequence[str], rows: Sequence[ModelRow], skipped: Sequence[str]) -> bytes:
    """Failures come first, since they are what the reader is looking for."""
    ordered = sorted(rows, key=lambda row: row.passed)
    cells = ([row.name, status(row.passed, row.status), *row.figures, _explanation(row)] for row in ordered)
    parts = [
        verdict(all(row.passed for row in rows), summary),
        section("Models", table(["model", "status", *figure_headings, "details"], cells)),
    ]
    if skipped:
        parts.append(
            element("details", element("summary", f"Other files, not converted: {len(skipped)}"), bullets(skipped))
        )
    return page("armconv batch", *parts)
