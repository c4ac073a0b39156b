"""Finds the samples in what the user gave: files, folders and arrays, for all the bindings or for each."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armconv.errors import UsageError
from armconv.files import PathLike
from armconv.graph import Array, TensorInfo
from armconv.verification import pictures, tensor_files
from armconv.verification.tensor_files import Stored

Given = PathLike | Array
Reader = Callable[[], Array]
Sample = dict[str, Reader]

_SUFFIXES = frozenset({*tensor_files.SUFFIXES, *pictures.SUFFIXES})
# How ONNX's test data and --save-case name their files.
_NUMBERED = re.compile(r"(input|output|expected)_\d+", re.IGNORECASE)


def find_name(name: str, names: Collection[str], side: str) -> str:
    if name not in names:
        raise UsageError(f"there is no {side} {name!r}; the {side}s are {_listed(names)}")
    return name


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names))


def _natural_order(path: Path) -> list[tuple[int, str]]:
    """So that 2.npy comes before 10.npy."""
    return [(int(number or -1), text) for number, text in re.findall(r"([0-9]+)|([^0-9]+)", path.name)]


@dataclass(frozen=True)
class SampleFinder:
    infos: Mapping[str, TensorInfo]
    # "input" or "output".
    side: str
    normalization: pictures.Normalization = field(default_factory=pictures.Normalization)

    def find(self, sources: Mapping[str, Given]) -> list[Sample]:
        """Sources run side by side. One with a single sample goes with every sample of the others."""
        columns = [self._samples(name, source) for name, source in sources.items()]
        count = max(map(len, columns))
        if any(len(column) not in (1, count) for column in columns):
            counts = ", ".join(f"{len(column)} for {name!r}" for name, column in zip(sources, columns, strict=True))
            raise UsageError(f"the {self.side}s have different numbers of samples: {counts}")
        return [
            {name: read for column in columns for name, read in column[index % len(column)].items()}
            for index in range(count)
        ]

    def _samples(self, name: str, source: Given) -> list[Sample]:
        if name and len(self.infos) > 1:
            only = {find_name(name, self.infos, self.side): self.infos[name]}
            return SampleFinder(only, self.side, self.normalization)._samples(name, source)
        if name:
            find_name(name, self.infos, self.side)
        if not isinstance(source, str | os.PathLike):
            return self._split(self._only_name("an array"), tensor_files.in_memory(np.asarray(source)))
        path = Path(source)
        try:
            samples = self._in_folder(path) if path.is_dir() else self._in_file(path)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror}") from error
        if not samples:
            raise UsageError(f"{path} holds no {self.side}s: no files that end in {', '.join(sorted(_SUFFIXES))}")
        return samples

    def _only_name(self, what: object) -> str:
        if len(self.infos) != 1:
            raise UsageError(
                f"{what} is one tensor, but the {self.side}s are {_listed(self.infos) or 'none'}. "
                "Write NAME=FILE for each, or give an .npz file with those names"
            )
        return next(iter(self.infos))

    def _in_folder(self, root: Path) -> list[Sample]:
        samples: list[Sample] = []
        pending, seen = [root], set()
        while pending:
            folder = pending.pop()
            if (real := folder.resolve()) in seen:
                continue
            seen.add(real)
            entries = sorted(folder.iterdir(), key=_natural_order)
            entries = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
            samples += self._among([entry for entry in entries if self._is_sample(entry)])
            pending += reversed([entry for entry in entries if entry.is_dir()])
        return samples

    def _is_sample(self, path: Path) -> bool:
        numbered = _NUMBERED.fullmatch(path.stem)
        for_other_side = numbered and numbered[1].lower() != self.side and path.stem not in self.infos
        return path.suffix.lower() in _SUFFIXES and not for_other_side and path.is_file()

    def _among(self, files: list[Path]) -> list[Sample]:
        """The files of one folder: a sample each, or one sample together if they are named after the bindings."""
        if len(self.infos) > 1:
            stems = {file.stem: file for file in files}
            for keys in (list(self.infos), [f"{self.side}_{position}" for position in range(len(self.infos))]):
                if all(key in stems for key in keys):
                    return self.find({name: stems[key] for name, key in zip(self.infos, keys, strict=True)})
        # Beside pictures, text files are labels and licences.
        files = [file for file in files if file.suffix.lower() in pictures.SUFFIXES] or files
        return [sample for file in files for sample in self._in_file(file)]

    def _in_file(self, path: Path) -> list[Sample]:
        if path.stat() and not path.is_file():
            raise UsageError(f"{path} is a device or a pipe, not a file")
        if path.suffix.lower() == ".npz":
            return self._in_archive(path)
        name = self._only_name(path)
        if path.suffix.lower() in pictures.SUFFIXES:
            return [{name: functools.partial(pictures.read_picture, path, name, self.infos[name], self.normalization)}]
        return self._split(name, tensor_files.open_tensor(path, self.infos[name]))

    def _in_archive(self, path: Path) -> list[Sample]:
        members = tensor_files.open_archive(path)
        if len(members) == len(self.infos) == 1:
            members = dict(zip(self.infos, members.values(), strict=True))
        if self.infos.keys() - members.keys():
            wanted = f"the {self.side}s are {_listed(self.infos)}"
            raise UsageError(f"{path} holds {_listed(members) or 'nothing'}, but {wanted}")
        columns = [self._split(name, members[name]) for name in self.infos]
        if len(set(map(len, columns))) > 1:
            raise UsageError(f"the arrays in {path} hold different numbers of samples: {list(map(len, columns))}")
        return [{name: read for part in parts for name, read in part.items()} for parts in zip(*columns, strict=True)]

    def _split(self, name: str, stored: Stored) -> list[Sample]:
        """A tensor is one sample, or several along its first axis."""
        count = stored.count_samples(f"the {self.side} {name!r}", self.infos[name])
        return [{name: functools.partial(stored.sample, index, count, self.infos[name])} for index in range(count)]
