"""Remembers, in the output folder, how each output was made."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from armconv.api.batching.jobs import JournalRecord
from armconv.base.errors import MALFORMED, OutputError
from armconv.base.files import write_file

JOURNAL_NAME = ".armconv-batch.jsonl"


class Journal:
    """The records of a folder's outputs, as JSON lines.

    A line is added as each model is done, so whatever stops the batch can damage only the last.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL_NAME
        self._records: dict[str, JournalRecord] = {}
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            # An unreadable line only means that its model is converted again.
            with contextlib.suppress(*MALFORMED):
                output, fields = json.loads(line)
                self._records[output] = JournalRecord(**fields)
        # Drops damaged and superseded lines, and shows at once whether the folder can be written.
        write_file(self._path, b"".join(map(self._line, self._records)))

    def _line(self, output: str) -> bytes:
        return json.dumps([output, vars(self._records[output])], default=str).encode() + b"\n"

    def get(self, output: Path) -> JournalRecord | None:
        """The record of an output, which is named by its path in the folder."""
        return self._records.get(output.as_posix())

    def add(self, output: Path, record: JournalRecord) -> None:
        """Record an output, and write that to the file at once."""
        self._records[output.as_posix()] = record
        try:
            with self._path.open("ab") as file:
                file.write(self._line(output.as_posix()))
        except OSError as error:
            raise OutputError(f"cannot write {self._path}: {error.strerror}") from error
