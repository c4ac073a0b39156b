"""Every elementwise operator of every format, on NaN, infinities, zeros, tiny and huge values, on the real backends.

Whatever differs from the source's framework must be in the table of docs/differences.md, and nothing else may be.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import armconv
from tests.special_values.sweeps import FEEDS, SWEEPS
from tests.support.engines import CPUACC, CPUREF, GPUACC

MANUAL = Path(__file__).parents[2] / "docs" / "differences.md"
# CpuAcc gives 0 for an exponential that is nearly subnormal, and Mish multiplies that by its operand.
SMALLEST_RESULT = 1e-35


def classify(operands, expected):
    """The first row of the manual's table that describes this element."""
    sizes = np.abs(operands)
    conditions = {
        "NaN operand": np.isnan(sizes).any(),
        "Infinite operand": np.isinf(sizes).any(),
        "Overflow": np.abs(expected) == np.finfo(np.float32).max,
        "Pole at a negative zero": (np.signbit(operands) & (sizes == 0)).any() and np.isinf(expected),
        "Subnormal operand": ((sizes > 0) & (sizes < np.finfo(np.float32).smallest_normal)).any(),
    }
    return next((name for name, holds in conditions.items() if holds), "Ordinary operands")


def differences(sweep, outputs):
    """Pairs of a row's name and an operator."""
    for name, expected in sweep.expected.items():
        operands = np.stack([FEEDS[each].ravel() for each in sweep.operands[name]], 1).astype(float)
        expected = expected.ravel().astype(float)
        actual = outputs[name].ravel().astype(float)
        agrees = np.isclose(actual, expected, rtol=2e-5, atol=SMALLEST_RESULT, equal_nan=True)
        for index in np.flatnonzero(~agrees):
            yield classify(operands[index], expected[index]), sweep.labels[name]
        both_zero = (expected == 0) & (actual == 0)
        if (both_zero & (np.signbit(expected) != np.signbit(actual))).any():
            yield "Sign of a zero result", sweep.labels[name]


def listed(source_format, backend):
    """The same pairs, from the manual's table for this format."""
    section = MANUAL.read_text(encoding="utf-8").split(f"### {source_format}\n")[1].split("\n#")[0]
    header, _, *rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")]
    for row in rows:
        for column in ("All backends", backend):
            yield from ((row[0], operator) for operator in re.findall(r"\w+", row[header.index(column)]))


@pytest.mark.parametrize("source_format", SWEEPS)
@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=lambda engine: engine.backend)
def test_the_manual_lists_exactly_the_differences(source_format, engine, tmp_path):
    sweep = SWEEPS[source_format](tmp_path, with_squared_difference=engine is not CPUREF)
    outputs = engine.installed().run(armconv.convert(sweep.path).output, FEEDS)
    assert set(differences(sweep, outputs)) == set(listed(source_format, engine.backend))
