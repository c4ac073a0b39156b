"""Finds the true class of each sample: in a CSV file, or in the name of the sample's folder."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from armconv.base.errors import UsageError
from armconv.base.files import read_file
from armconv.base.folders import list_folder
from armconv.base.wording import counted

# A spreadsheet may give a whole number decimals.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0*)?")
# The last is for lists such as ImageNet's val.txt.
_SEPARATORS = ",;\t| "
_LABEL_HEADINGS = ("label", "class", "category", "target")


@dataclass(frozen=True)
class Labels:
    """The class of each sample, by the sample's name, and in words how the classes got their numbers."""

    classes: Mapping[str, int]
    numbering: str


def find_labels(paths: Sequence[Path], samples: Sequence[str], class_count: int) -> Labels:
    """The labels of the samples with these names. Raises UsageError unless each gets a class of the model's.

    Each path is a table of samples and their classes, a list of the classes, or a folder with one for each class.
    Without a table, a sample's class is its folder.
    """
    given: Mapping[str, str] | None = None
    listed: Sequence[str] | None = None
    numbering = ""
    for path in paths:
        text = None if path.is_dir() else _read_text(path)
        is_list = text is None or len(_lines(text)) == class_count < len(samples)
        table = _table(path, text, samples) if text and not is_list else None
        if table and given is None:
            given = table
        elif not table and listed is None:
            listed = _class_folders(path) if text is None else _lines(text)
            numbering = f"in the order of {path}"
            if len(listed) != class_count:
                entries = counted(len(listed), "folder" if text is None else "line")
                raise UsageError(
                    f"--labels: {path} names no sample, such as {samples[0]!r}, beside a class. Nor does it list the "
                    f"model's {class_count} classes: it has {entries}"
                )
        else:
            raise UsageError("--labels takes one table of samples, and one list of classes, at most")
    given = given or _folders(samples)
    names = set(given.values())
    if listed is not None:
        numbers = _listed_numbers(listed)
    elif all(map(_WHOLE_NUMBER.fullmatch, names)):
        numbers, numbering = {}, "as given"
    elif len(names) == class_count:
        numbers, numbering = _listed_numbers(sorted(names)), "in the order of their names"
    else:
        raise UsageError(
            f"the samples have {len(names)} of the model's {class_count} classes, so their names do not give their "
            "numbers. Pass --labels with a file that lists all classes in the model's order, one to a line"
        )
    return Labels({sample: _number(sample, name, numbers, class_count) for sample, name in given.items()}, numbering)


def are_in_folders(samples: Iterable[str]) -> bool:
    """Whether each of the samples with these names lies in a subfolder."""
    return all("/" in sample for sample in samples)


def _folders(samples: Sequence[str]) -> dict[str, str]:
    loose = [sample for sample in samples if "/" not in sample]
    if loose:
        raise UsageError(f"--labels: the sample {loose[0]!r} is in no class's folder, and no table gives its class")
    return {sample: sample.partition("/")[0] for sample in samples}


def _class_folders(root: Path) -> list[str]:
    """The subfolders' names, sorted as torchvision and Keras number them."""
    listing = list_folder(root)
    if listing.problem:
        raise UsageError(listing.problem)
    return sorted(folder.name for folder in listing.subfolders)


def _key(name: str) -> str:
    """A name without the differences that file systems and spreadsheets make."""
    return unicodedata.normalize("NFC", name).strip().casefold().replace("\\", "/")


def _listed_numbers(listed: Sequence[str]) -> dict[str, int]:
    """The number of each class by its line, or else by a part of it, as in "n01440764 tench, Tinca tinca"."""
    by_part = defaultdict(set)
    for number, line in enumerate(listed):
        first, _, rest = line.partition(" ")
        for part in (first, rest, *re.split(r"[,;\t]", line), *rest.split(",")):
            by_part[_key(part)].add(number)
    numbers = {part: min(found) for part, found in by_part.items() if len(found) == 1}
    return numbers | {_key(line): number for number, line in enumerate(listed)}


def _number(sample: str, name: str, numbers: Mapping[str, int], class_count: int) -> int:
    if _key(name) in numbers:
        return numbers[_key(name)]
    whole = _WHOLE_NUMBER.fullmatch(name)
    if not whole:
        raise UsageError(f"the class {name!r} of the sample {sample!r} is not among those that --labels lists")
    if int(whole[1]) >= class_count:
        raise UsageError(f"the sample {sample!r} has the class {name}, but the model's are 0 to {class_count - 1}")
    return int(whole[1])


def _read_text(path: Path) -> str:
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    return io.StringIO(text, newline=None).read()


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _table(path: Path, text: str, samples: Sequence[str]) -> dict[str, str] | None:
    """Each sample's class as the text spells it, or None if the text is no table of these samples."""
    index = _SampleIndex(samples)
    try:
        readings = [_rows(text, separator) for separator in _SEPARATORS]
    except csv.Error as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    choices = [(rows, column) for rows in readings for column in range(min(max(map(len, rows), default=0), 3))]

    def fit(choice: tuple[list[list[str]], int]) -> tuple[int, int]:
        rows, column = choice
        cells = {row[column] for row in rows if len(row) > max(column, 1)}
        found = {cell: sample for cell in cells if (sample := index.find(cell))}
        # A column of row numbers or classes may pass for files that are named by numbers.
        return len(set(found.values())), sum(not cell.isdigit() for cell in found)

    best = max(choices, key=fit, default=None)
    if best is None or not fit(best)[0]:
        return _in_order(_lines(text), samples)
    rows, column = best
    headings = [_key(cell) for cell in rows[0]]
    headed = [at for at, heading in enumerate(headings) if heading.startswith(_LABEL_HEADINGS) and at != column]
    table: dict[str, str] = {}
    for row in rows:
        if len(row) <= max(column, 1) or not (sample := index.find(row[column])):
            continue
        at = headed[0] if headed else column + 1 if column + 1 < len(row) else column - 1
        label = row[at] if at < len(row) else ""
        if label and table.setdefault(sample, label) != label:
            raise UsageError(f"{path} gives the sample {sample!r} two classes, {table[sample]!r} and {label!r}")
    missing = [sample for sample in samples if sample not in table]
    if missing:
        raise UsageError(f"{path} has no class for {counted(len(missing), 'sample')}, such as {missing[0]!r}")
    return table


def _rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader if any(row) and not row[0].startswith("sep=")]


def _in_order(lines: Sequence[str], samples: Sequence[str]) -> dict[str, str] | None:
    """The classes of an array's samples, if there is a number for each, perhaps below a heading."""
    numbers = lines[1:] if lines and not _WHOLE_NUMBER.fullmatch(lines[0]) else lines
    if are_in_folders(samples) or len(numbers) != len(samples) or not all(map(_WHOLE_NUMBER.fullmatch, numbers)):
        return None
    return dict(zip(samples, numbers, strict=True))


class _SampleIndex:
    """Finds a sample by its path, with more or fewer folders in front, and with or without its suffix."""

    def __init__(self, samples: Collection[str]) -> None:
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._ends: dict[str, set[str]] = defaultdict(set)
        for sample in samples:
            key = _key(sample)
            for spelling in (key, key.removesuffix(PurePosixPath(key).suffix)):
                self._whole[spelling].add(sample)
                for end in _ends(spelling):
                    self._ends[end].add(sample)

    def find(self, name: str) -> str | None:
        """The one sample that the name means, if there is one."""
        key = _key(name)
        found = next(filter(None, map(self._whole.get, _ends(key))), self._ends.get(key, set()))
        return min(found) if len(found) == 1 else None


def _ends(path: str) -> list[str]:
    """The path, and what is left of it without each folder in turn."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
