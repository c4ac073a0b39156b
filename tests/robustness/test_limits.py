"""docs/limits.md states the values that the code has."""

import pkgutil
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
ROW = re.compile(r'\| ([\d,]+) ?(MiB|GiB)? \| `([\w.]+)(?:\["(\w+)"\])?` \|')
UNITS = {None: 1, "MiB": 1 << 20, "GiB": 1 << 30}


def test_no_stated_limit_is_stale():
    rows = [line for line in PAGE.read_text().splitlines() if line.startswith("|")][2:]
    assert rows
    for row in rows:
        number, unit, name, key = ROW.search(row).groups()
        value = pkgutil.resolve_name(f"armconv.{name}")
        assert (value[key] if key else value) == int(number.replace(",", "")) * UNITS[unit], row
