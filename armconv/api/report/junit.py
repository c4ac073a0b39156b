"""JUnit XML, which CI servers show as test results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from armconv.api.report.markup import Markup, element


@dataclass(frozen=True)
class JUnitCase:
    """One test case of the report."""

    name: str
    # A failure is a wrong result; an error is no result.
    outcome: Literal["passed", "failure", "error", "skipped"] = "passed"
    message: str = ""
    seconds: float = 0.0


def junit(suite: str, cases: Sequence[JUnitCase]) -> bytes:
    """The bytes of a JUnit XML file with one test suite."""
    outcomes = Counter(case.outcome for case in cases)
    totals = {
        "tests": len(cases),
        "failures": outcomes["failure"],
        "errors": outcomes["error"],
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    tests = element(
        "testsuite", *(_case(suite, case) for case in cases), name=suite, skipped=outcomes["skipped"], **totals
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n{element("testsuites", tests, **totals)}\n'.encode()


def _case(suite: str, case: JUnitCase) -> Markup:
    if case.outcome == "passed":
        details = element("system-out", case.message)
    else:
        details = element(case.outcome, case.message, message=case.message.partition("\n")[0])
    return element("testcase", details, classname=suite, name=case.name, time=f"{case.seconds:.3f}")
