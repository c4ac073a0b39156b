"""The old ArmnnQuantizer's CSV: rows of pass id, binding id and the path of a text tensor."""

from __future__ import annotations

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from armconv.base.errors import UsageError
from armconv.base.files import read_file
from armconv.base.wording import counted
from armconv.frontend.samples.loading import Feeds, Samples
from armconv.frontend.samples.tensor_files import open_text
from armconv.ir.graph import Layer, Network

# A spreadsheet may give a whole number decimals, or an exponent.
_NUMBER = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?")
# The first separator that follows a number at the start of a line.
_SEPARATOR = re.compile(r"""^[ "']*[-+]?[0-9]+(?:,0+(?=[";\t])|[0-9.eE+]*)[ "']*([,;\t|])""", re.MULTILINE)
_ROW = "two whole numbers and a path (pass id, binding id, file)"


def read_sample_table(table: Path, network: Network) -> Samples:
    """Read the samples that a CSV file lists. The rows with one pass id make a sample."""
    inputs = {layer.binding_id: layer for layer in network.inputs}
    passes: dict[int, dict[Layer, Path]] = defaultdict(dict)
    for where, pass_id, binding_id, name in _rows(table):
        if binding_id not in inputs:
            known = ", ".join(f"{number} ({layer.name!r})" for number, layer in inputs.items())
            raise UsageError(f"{where}: no input has the binding id {binding_id}; the model's are {known}")
        if inputs[binding_id] in passes[pass_id]:
            raise UsageError(f"{where}: pass {pass_id} has a file for the binding id {binding_id} already")
        passes[pass_id][inputs[binding_id]] = _find(name, table, where)
    if not passes:
        raise UsageError(f"{table} has no rows of {_ROW}")
    for pass_id, files in passes.items():
        missing = [number for number, layer in inputs.items() if layer not in files]
        if missing:
            raise UsageError(f"{table}: pass {pass_id} has no file for the binding id {missing[0]}")
    ordered = [passes[pass_id] for pass_id in sorted(passes)]
    return Samples(
        count=len(ordered),
        read=lambda index: _read(ordered[index]),
        description=f"{counted(len(ordered), 'sample')} from {table}",
        files=[table, *(path for files in ordered for path in files.values())],
        names=[f"pass {pass_id}" for pass_id in sorted(passes)],
    )


def _read(files: dict[Layer, Path]) -> Feeds:
    return {
        layer.name: open_text(path, layer.bound_info).sample(0, 1, layer.bound_info) for layer, path in files.items()
    }


def _rows(table: Path) -> Iterator[tuple[str, int, int, str]]:
    """Yield each row's place, pass id, binding id and path. Empty rows, and headings above the data, are skipped."""
    started = False
    for where, cells in _cells(table):
        numbers = [float(cell.replace(",", ".")) for cell in cells[:2] if _NUMBER.fullmatch(cell)]
        if not cells or not (numbers or started):
            continue
        if len(numbers) != 2 or len(cells) != 3 or not all(map(float.is_integer, numbers)):
            raise UsageError(f"{where}: a row is {_ROW}, but this one is {', '.join(cells)!r:.200}")
        started = True
        yield where, int(numbers[0]), int(numbers[1]), cells[2]


def _cells(table: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, and those of its cells that are not empty."""
    try:
        text = io.StringIO(read_file(table).decode("utf-8-sig"), newline=None).read()
        separator = _SEPARATOR.search(text)
        reader = csv.reader(io.StringIO(text), delimiter=separator[1] if separator else ",", skipinitialspace=True)
        for row in reader:
            yield f"{table}, line {reader.line_num}", [cell.strip() for cell in row if cell.strip()]
    except UnicodeDecodeError as error:
        raise UsageError(f"{table} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise UsageError(f"cannot read {table}: {error}") from error


def _find(name: str, table: Path, where: str) -> Path:
    """Look for a file in the working folder, as the old tool did, and then in the table's folder."""
    for spelling in (name, name.replace("\\", "/")):
        for path in (Path(spelling), table.parent / spelling):
            if os.path.isfile(path):
                return path
    raise UsageError(f"{where}: there is no file {name!r}, in the working folder or beside the CSV")
