"""Finds the samples in what the user gave: files, folders and arrays, for all the bindings or for each."""

from __future__ import annotations

import functools
import os
import re
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from armconv.base.errors import UsageError
from armconv.base.files import PathLike
from armconv.base.folders import list_folder, walk
from armconv.base.options.groups import PictureOptions
from armconv.base.wording import quoted
from armconv.frontend.samples import pictures, tensor_files, texts
from armconv.frontend.samples.left_out import describe_left_out
from armconv.frontend.samples.picture_files import is_picture, missing_decoder
from armconv.frontend.samples.tensor_files import LazyTensor
from armconv.ir.graph import Array, TensorInfo
from armconv.ir.graph.record import Record

# A file, a folder or an array that holds one sample or several.
SampleSource = PathLike | Array

# How ONNX's test data and --save-case name their files.
_NUMBERED = re.compile(r"(input|output|expected)_\d+", re.IGNORECASE)
# --save-case may write this beside a case, for another network.
SMALLEST_FILE_INPUTS = "smallest.inputs.npz"
_CASE_FILES = ("case.json", "smallest.armnn", SMALLEST_FILE_INPUTS)


def check_name(name: str, names: Collection[str], side: str) -> None:
    """Raise UsageError unless `name` is one of the network's inputs or outputs, whichever `side` says."""
    if name not in names:
        raise UsageError(f"there is no {side} {name!r}; the {side}s are {quoted(names)}")


def holds_several_tensors(path: Path, names: Collection[str]) -> bool:
    """Whether a file or a folder has more than one input in a sample: in an archive, or in files named for them."""
    first_sample = path / "sample_0"
    folder = first_sample if first_sample.is_dir() else path
    files = list_folder(folder).files if folder.is_dir() else [path]
    archive = next((file for file in files if file.suffix.lower() == ".npz"), None)
    if archive:
        return len(tensor_files.open_archive(archive)) > 1
    stems = {file.stem for file in files}
    return stems.issuperset(names) or (folder / "case.json").is_file()


def _is_tensor_file(path: Path) -> bool:
    return path.suffix.lower() in tensor_files.SUFFIXES


def _is_readable(path: Path) -> bool:
    """Whether it is a kind of file that samples can be read from."""
    return os.path.isfile(path) and (_is_tensor_file(path) or is_picture(path))


def _looks_like_picture(path: Path) -> bool:
    """Whether it is a picture, even if its decoder is missing."""
    return not _is_tensor_file(path) and os.path.isfile(path) and (is_picture(path) or bool(missing_decoder(path)))


@dataclass(frozen=True)
class FoundSample:
    """One sample that is not read yet."""

    # A function that reads each tensor, by the binding's name.
    readers: Mapping[str, Callable[[], Array]]
    # Its file or folder, within the folder that the user gave. Empty for an array.
    name: str = ""


def _merged(parts: Sequence[FoundSample], name: str) -> FoundSample:
    return FoundSample({binding: read for part in parts for binding, read in part.readers.items()}, name)


def _named(samples: Sequence[FoundSample], name: str) -> list[FoundSample]:
    """Name the samples of one file or folder after it, with their positions if there are several."""
    if len(samples) == 1:
        return [replace(samples[0], name=name)]
    return [replace(sample, name=f"{name}[{index}]") for index, sample in enumerate(samples)]


@dataclass(frozen=True)
class SampleFinder:
    """Finds samples for the tensors of `infos`, and checks their shapes and types."""

    infos: Mapping[str, TensorInfo]
    # "input" or "output".
    side: str
    picture_options: PictureOptions = field(default_factory=PictureOptions)
    # The network's, for its frames and for the preprocessing that came with it.
    record: Record = field(default_factory=Record)
    # Every file in which samples have been found.
    files: list[Path] = field(default_factory=list)
    # The files in folders that are no samples.
    left_out: list[Path] = field(default_factory=list)

    def find(self, sources: Mapping[str, SampleSource]) -> list[FoundSample]:
        """List the samples. The nth of each source go together; a source with only one goes with every sample."""
        columns = [self._samples(name, source) for name, source in sources.items()]
        count = max(map(len, columns))
        if any(len(column) not in (1, count) for column in columns):
            counts = ", ".join(f"{len(column)} for {name!r}" for name, column in zip(sources, columns, strict=True))
            raise UsageError(f"the {self.side}s have different numbers of samples: {counts}")
        # Files say more than arrays, and a folder's subfolders may be classes.
        naming = max(columns, key=lambda column: (len(column), bool(column[0].name), "/" in column[-1].name))
        return [
            _merged([column[index % len(column)] for column in columns], naming[index].name) for index in range(count)
        ]

    def candidates(self, path: Path) -> list[Path]:
        """The files that `find` would look at for this path, whatever they hold."""
        if not path.is_dir():
            return [path]
        files = (file for listing in walk(path) for file in listing.files)
        return [file for file in files if _is_readable(file) and not self._is_for_other_use(file)]

    def _samples(self, name: str, source: SampleSource) -> list[FoundSample]:
        if name:
            check_name(name, self.infos, self.side)
        if name and len(self.infos) > 1:
            return replace(self, infos={name: self.infos[name]})._samples(name, source)
        if not isinstance(source, str | os.PathLike):
            return self._split(self._only_name("an array"), tensor_files.in_memory(np.asarray(source)))
        path = Path(source)
        left_out_before = len(self.left_out)
        try:
            samples = self._in_folder(path) if path.is_dir() else _named(self._in_file(path), path.name)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror}") from error
        if not samples:
            wanted = f"no pictures, and no files that end in {', '.join(tensor_files.SUFFIXES)}"
            others = self.left_out[left_out_before:]
            found = f" ({describe_left_out(others)})" if others else ""
            raise UsageError(f"{path} holds no {self.side}s: {wanted}{found}")
        return samples

    def _only_name(self, what: object) -> str:
        if len(self.infos) != 1:
            raise UsageError(
                f"{what} is one tensor, but the {self.side}s are {quoted(self.infos) or 'none'}. "
                "Write NAME=FILE for each, or give an .npz file with those names"
            )
        return next(iter(self.infos))

    def _in_folder(self, root: Path) -> list[FoundSample]:
        listings = list(walk(root))
        for listing in listings:
            if listing.problem:
                raise UsageError(listing.problem)
        folders = [[file for file in listing.files if not self._is_for_other_use(file)] for listing in listings]
        with_pictures = [any(map(_looks_like_picture, files)) for files in folders]
        # Among pictures, text files are labels and licences, in whichever folder they are.
        tensor_suffixes = set(tensor_files.SUFFIXES) - set(tensor_files.TEXT_SUFFIXES if any(with_pictures) else ())
        samples: list[FoundSample] = []
        for files, has_pictures in zip(folders, with_pictures, strict=True):
            samples += self._among(files, root, () if has_pictures else tensor_suffixes)
        used = set(self.files)
        self.left_out.extend(file for files in folders for file in files if file not in used)
        return samples

    def _is_for_other_use(self, path: Path) -> bool:
        """Whether it is a file of a test case that holds nothing for this side."""
        numbered = _NUMBERED.fullmatch(path.stem)
        for_other_side = numbered and numbered[1].lower() != self.side and path.stem not in self.infos
        return bool(for_other_side) or path.name in _CASE_FILES

    def _among(self, files: list[Path], root: Path, tensor_suffixes: Collection[str]) -> list[FoundSample]:
        """The files of one folder: a sample each, or one sample together if they are named after the bindings."""
        files = list(filter(_is_readable, files))
        if len(self.infos) > 1:
            stems = {file.stem: file for file in files}
            for keys in (list(self.infos), [f"{self.side}_{position}" for position in range(len(self.infos))]):
                if all(key in stems for key in keys):
                    together = self.find({name: stems[key] for name, key in zip(self.infos, keys, strict=True)})
                    folder = files[0].parent
                    return _named(together, root.name if folder == root else folder.relative_to(root).as_posix())
        files = [file for file in files if file.suffix.lower() in tensor_suffixes or not _is_tensor_file(file)]
        return [sample for file in files for sample in _named(self._in_file(file), file.relative_to(root).as_posix())]

    def _in_file(self, path: Path) -> list[FoundSample]:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is a device or a pipe, not a file")
        self.files.append(path)
        if path.suffix.lower() == ".npz":
            return self._in_archive(path)
        if self.record.processors and (text := texts.read_prose(path)):
            return list(map(FoundSample, texts.readers_by_line(text, path, self.infos, self.record)))
        name = self._only_name(path)
        info = self.infos[name]
        if not _looks_like_picture(path):
            return self._split(name, tensor_files.open_tensor(path, info))
        if advice := missing_decoder(path):
            raise UsageError(f"cannot read {path}: {advice}")
        if name in self.record.frames:
            return [FoundSample({name: functools.partial(pictures.read_frame, path, info, self.record.frames[name])})]
        return [FoundSample({name: functools.partial(pictures.read_picture, path, name, info, self._preprocessing)})]

    @functools.cached_property
    def _preprocessing(self) -> pictures.Preprocessing:
        return pictures.Preprocessing.chosen(self.picture_options, self.record.processors)

    def _in_archive(self, path: Path) -> list[FoundSample]:
        members = tensor_files.open_archive(path)
        if len(members) == len(self.infos) == 1:
            members = dict(zip(self.infos, members.values(), strict=True))
        if self.infos.keys() - members.keys():
            wanted = f"the {self.side}s are {quoted(self.infos)}"
            raise UsageError(f"{path} holds {quoted(members) or 'nothing'}, but {wanted}")
        columns = [self._split(name, members[name]) for name in self.infos]
        if len(set(map(len, columns))) > 1:
            raise UsageError(f"the arrays in {path} hold different numbers of samples: {list(map(len, columns))}")
        return [_merged(parts, "") for parts in zip(*columns, strict=True)]

    def _split(self, name: str, tensor: LazyTensor) -> list[FoundSample]:
        """The samples in a tensor: itself, or its slices along the first axis."""
        count = tensor.count_samples(f"the {self.side} {name!r}", self.infos[name])
        return [
            FoundSample({name: functools.partial(tensor.sample, index, count, self.infos[name])})
            for index in range(count)
        ]
