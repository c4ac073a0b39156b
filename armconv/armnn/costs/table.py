"""A table of measured costs, and its JSON file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from armconv.armnn.costs.keys import ALL_KEYS, Amount, Key
from armconv.armnn.device.options import MAX_THREADS
from armconv.base.errors import ConversionError, UsageError
from armconv.base.files import read_file
from armconv.base.frozen import frozen_by_identity

Rates = Mapping[Amount, float]

INSTRUCTIONS = "instructions"
NANOSECONDS = "nanoseconds"
CPU_BACKENDS = ("CpuAcc", "CpuRef")
# Raise the number when a class or an amount changes its meaning.
_FORMAT = "armconv costs 1"
_MAX_BYTES = 1 << 20
_MAX_RATE = 1e15
_KEYS_BY_NAME = {str(key): key for key in ALL_KEYS}


class GpuEntry(NamedTuple):
    """The kernels that GpuAcc launches for a layer, and their nanoseconds for one unit of each amount of work."""

    launches: int
    time: Rates
    # A second bound on the time. The emulator puts memory traffic into the first, and a board measures all in one.
    arithmetic: Rates


@frozen_by_identity
class CostTable:
    """What layers take on one device."""

    # In words.
    device: str
    # Those that were measured: one of `CPU_BACKENDS`, GpuAcc, or both.
    backends: tuple[str, ...]
    threads: int
    # That of `cpu`: INSTRUCTIONS or NANOSECONDS.
    unit: str
    # For one unit of each amount of the busiest thread's work.
    cpu: Mapping[Key, Rates]
    gpu: Mapping[Key, GpuEntry]

    def completed_from(self, other: CostTable) -> CostTable:
        """This table, with the other's entries where it has none. Those for the processor are scaled to its own."""
        shared = [(rates, other.cpu[key]) for key, rates in self.cpu.items()]
        ratios = [own[name] / theirs[name] for own, theirs in shared for name in own if own[name] and theirs.get(name)]
        scale = float(np.median(ratios)) if ratios else 1
        scaled = {key: {name: scale * rate for name, rate in rates.items()} for key, rates in other.cpu.items()}
        return replace(self, cpu={**scaled, **self.cpu}, gpu={**other.gpu, **self.gpu})

    def to_json(self) -> str:
        """An object with one entry on each line."""

        def lines(entries: Mapping[Key, object]) -> str:
            return ",".join(f'\n    "{key}": {json.dumps(entries[key])}' for key in sorted(entries))

        facts = {name: getattr(self, name) for name in ("device", "backends", "threads", "unit")}
        header = "".join(f'  "{name}": {json.dumps(fact)},\n' for name, fact in {"format": _FORMAT, **facts}.items())
        gpu = {key: entry._asdict() for key, entry in self.gpu.items()}
        return f'{{\n{header}  "cpu": {{{lines(self.cpu)}\n  }},\n  "gpu": {{{lines(gpu)}\n  }}\n}}\n'


def read_table(path: Path) -> CostTable:
    """Read what `CostTable.to_json` wrote. Raises UsageError, with the cause, for any other file."""
    try:
        data = read_file(path, _MAX_BYTES + 1)
    except ConversionError as error:
        raise UsageError(str(error)) from error
    try:
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        return _table(json.loads(data))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f"it is not JSON ({error})"
    except ValueError as error:
        cause = str(error)
    raise UsageError(f"{path} is not a table of costs for this armconv: {cause}. `armconv device calibrate` writes one")


def _table(fields: Any) -> CostTable:
    found = _field(fields, "format", str)
    if found != _FORMAT:
        raise ValueError(f"its format is {found!r:.60}, and not {_FORMAT!r}")
    table = CostTable(
        device=_field(fields, "device", str),
        backends=tuple(_field(fields, "backends", list)),
        threads=_field(fields, "threads", int),
        unit=_field(fields, "unit", str),
        cpu={_key(name): _rates(rates) for name, rates in _field(fields, "cpu", dict).items()},
        gpu={_key(name): _gpu_entry(entry) for name, entry in _field(fields, "gpu", dict).items()},
    )
    if not 1 <= table.threads <= MAX_THREADS or table.unit not in (INSTRUCTIONS, NANOSECONDS):
        raise ValueError(f"it needs from 1 to {MAX_THREADS} threads, and the unit {INSTRUCTIONS!r} or {NANOSECONDS!r}")
    if not table.cpu and not table.gpu:
        raise ValueError("it has no entries")
    on_gpu = ("GpuAcc",) if table.gpu else ()
    if table.backends not in ([(name, *on_gpu) for name in CPU_BACKENDS] if table.cpu else [on_gpu]):
        raise ValueError("its backends are not those that it has entries for")
    return table


def _field(fields: Any, name: str, kind: type) -> Any:
    if not isinstance(fields, dict) or name not in fields:
        raise ValueError(f"{name!r} is missing")
    if type(fields[name]) is not kind:
        raise ValueError(f"{name!r} is {fields[name]!r:.60}")
    return fields[name]


def _key(name: str) -> Key:
    if name not in _KEYS_BY_NAME:
        raise ValueError(f"{name!r:.60} is no class of layers")
    return _KEYS_BY_NAME[name]


def _gpu_entry(fields: Any) -> GpuEntry:
    launches = _field(fields, "launches", int)
    _check_rate("launches", launches)
    return GpuEntry(launches, _rates(_field(fields, "time", dict)), _rates(_field(fields, "arithmetic", dict)))


def _rates(fields: Any) -> Rates:
    if not isinstance(fields, dict):
        raise ValueError(f"{fields!r:.60} stands in place of rates")
    for name, rate in fields.items():
        _check_rate(name, rate)
    return {Amount(name): rate for name, rate in fields.items()}


def _check_rate(name: str, rate: Any) -> None:
    if type(rate) not in (int, float) or not 0 <= rate <= _MAX_RATE:
        raise ValueError(f"{name!r:.60} is {rate!r:.60}, and not a number from 0 to {_MAX_RATE:g}")
