"""The table of measured costs, and its JSON file."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from armconv.armnn.costs.keys import ALL_KEYS, Amount, Key, TypeClass, WorkClass
from armconv.base.errors import ConversionError

TABLE_FILE = Path(__file__).with_name("table.json")


class Entry(NamedTuple):
    """The kernels that GpuAcc launches for a layer, and CpuAcc's instructions for one unit of each amount of work."""

    launches: int
    instructions: Mapping[Amount, float]


@dataclass(frozen=True, eq=False)
class CostTable:
    """The measured entries, by their keys."""

    entries: Mapping[Key, Entry]

    def __getitem__(self, key: Key) -> Entry:
        if key not in self.entries:
            raise ConversionError(f"the table of costs has no entry for {key}")
        return self.entries[key]

    @property
    def missing_keys(self) -> list[Key]:
        """The keys that a layer can have, and the table lacks."""
        return [key for key in ALL_KEYS if key not in self.entries]

    @staticmethod
    def from_json(text: str) -> CostTable:
        """Read what `to_json` wrote."""
        entries = {}
        for fields in json.loads(text):
            key = Key(WorkClass(fields["class"]), TypeClass(fields["type"]))
            rates = {Amount(name): rate for name, rate in fields["instructions"].items()}
            entries[key] = Entry(fields["launches"], rates)
        return CostTable(entries)

    def to_json(self) -> str:
        """A list with one entry on each line."""
        lines = [
            json.dumps({"class": key.work_class, "type": key.type_class, **entry._asdict()})
            for key, entry in sorted(self.entries.items())
        ]
        return "[\n  " + ",\n  ".join(lines) + "\n]\n"


@functools.cache
def shipped_table() -> CostTable:
    """The table that comes with armconv, which was measured on the emulator."""
    return CostTable.from_json(TABLE_FILE.read_text(encoding="utf-8"))
