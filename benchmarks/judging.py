"""Converts a model, runs the file on the emulator, and judges its outputs, without armconv's own comparison."""

import argparse
import enum
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import armconv

# The worst element's error, as a share of the expected peak. It is ten times this for a float16 output.
FLOAT_LIMIT = 1e-3
# The RMS error as a share of the expected RMS, since each engine rounds each layer in its own way.
QUANTIZED_LIMIT = 0.06


class Verdict(enum.StrEnum):
    """What became of one case, as the heading of its column."""

    MATCH = "Match"
    WIDER = "Match, given a wider limit"
    REFUSED = "Refused"
    WRONG = "Wrong"
    # armconv crashed, or Arm NN did not run the file.
    FAILED = "Failed"


@dataclass(frozen=True)
class Case:
    """A model, an input, and the outputs that it must give."""

    source: Path
    feeds: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray]
    quantized: bool
    # A factor on the limit.
    widening: float = 1
    # For armconv.convert.
    options: Mapping[str, Any] = field(default_factory=dict)


def add_device_arguments(parser: argparse.ArgumentParser, backends: str) -> None:
    """Add the flags whose values `judge` takes."""
    parser.add_argument("--release", default="23.08", help="of the emulator's Arm NN (default: %(default)s)")
    parser.add_argument("--backends", default=backends, help="one alone is also --backend (default: %(default)s)")


def judge(case: Case, release: str, backends: str) -> tuple[Verdict, str]:
    """The verdict on a case, and a line that explains it."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.armnn")
        backend = None if "," in backends else backends
        try:
            report = armconv.convert(case.source, file, target=release, backend=backend, **case.options)
        except armconv.ConversionError as error:
            return Verdict.REFUSED, _one_line(error)
        except armconv.UsageError:
            raise
        except Exception as error:
            return Verdict.FAILED, repr(error)
        if extra := [x.name for x in report.inputs if x.name not in case.feeds]:
            return Verdict.WRONG, f"the file has inputs that the source lacks: {extra}"
        feeds = {x.name: case.feeds[x.name].astype(armconv.DataType[x.type].numpy) for x in report.inputs}
        try:
            actual = armconv.run(file, feeds, on=f"emulator:{release}", backends=backends)
        except armconv.ConversionError as error:
            return Verdict.FAILED, _one_line(error)
        except armconv.UsageError as error:
            # An input lies outside the range that the file records.
            return Verdict.REFUSED, str(error)
    return compare(case, actual, {y.name: y.offset or 0 for y in report.outputs})


def compare(case: Case, actual: Mapping[str, np.ndarray], zero_points: Mapping[str, int]) -> tuple[Verdict, str]:
    """Compare each expected output by name, shape and values."""
    worst = 0.0
    for name, expected in case.expected.items():
        if name not in actual:
            return Verdict.WRONG, f"there is no output {name!r} among {list(actual)}"
        # Arm NN binds a scalar as a vector of one.
        if (actual[name].shape or (1,)) != (expected.shape or (1,)):
            return Verdict.WRONG, f"{name!r} has the shape {actual[name].shape}, and not {expected.shape}"
        worst = max(worst, _share_of_limit(expected, actual[name], case.quantized, zero_points[name]))
    detail = f"the error is {worst:.2g} of the usual limit"
    if worst > case.widening:
        return Verdict.WRONG, detail
    return Verdict.MATCH if case.widening == 1 else Verdict.WIDER, detail


def _share_of_limit(expected: np.ndarray, actual: np.ndarray, quantized: bool, zero_point: int) -> float:
    """The error divided by what is allowed. NaNs, infinities and plain integers must be equal."""
    want, got = (values.astype(np.float64).ravel() for values in (expected, actual))
    finite = np.isfinite(want)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    want, error = want[finite], np.abs(want[finite] - got[finite])
    if not error.any():
        return 0.0
    is_float = expected.dtype.kind == "f"
    if quantized and is_float:
        return _rms(error) / (QUANTIZED_LIMIT * _rms(want) + 1e-12)
    if quantized:
        return _rms(error) / (QUANTIZED_LIMIT * _rms(want - zero_point) + 1)
    if not is_float:
        return math.inf
    limit = FLOAT_LIMIT * (10 if expected.dtype == np.float16 else 1)
    return float(error.max() / (limit * np.abs(want).max() + 1e-6))


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(values**2))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def summarize(verdicts: Iterable[Verdict]) -> int:
    """Print the counts as a table, and return the exit status: 1 if a case was wrong or failed."""
    counts = Counter(verdicts)
    print()
    for cells in (Verdict, ["---"] * len(Verdict), [str(counts[verdict]) for verdict in Verdict]):
        print(f"| {' | '.join(cells)} |")
    return int(counts[Verdict.WRONG] + counts[Verdict.FAILED] > 0)
