"""Reads tensors from the user's files (NumPy's, ONNX's, raw bytes and text), and writes .npz files."""

from __future__ import annotations

import contextlib
import io
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from armconv.base.errors import MALFORMED, UsageError
from armconv.ir.graph import Array, DataType, Shape, TensorInfo

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_RAW_SUFFIXES = (".bin", ".raw")
SUFFIXES = (".npy", ".npz", ".pb", *TEXT_SUFFIXES, *_RAW_SUFFIXES)
MAX_BYTES = 2 << 30
_MAX_STACKED = 1_000_000
# ExecuteNetwork starts an output file with "name, Float32 : ", Excel with "sep=;" and NumPy with "# comment".
_HEADING = re.compile(r"\A.*, (Float|Signed|QAsymm|QSymm|Boolean)\w* : |\Asep=.$|^# .*", re.MULTILINE)
_TOKEN = re.compile(r"[^\s,;:\[\]\"]+")
# A leading slash, or .. as a whole component of a path.
_LEAVES_FOLDER = re.compile(r"(?<![^/\\])\.\.(?![^/\\])|^[/\\]")


@dataclass
class LazyTensor:
    """A tensor whose shape and type are known, and whose values are read when they are needed."""

    origin: str
    shape: Shape
    dtype: np.dtype[Any]
    load: Callable[[], Array]
    _loaded: Array | None = field(default=None, init=False)

    def count_samples(self, what: str, info: TensorInfo) -> int:
        """How many samples for `info` it holds. Raises UsageError for a wrong shape or type."""
        if self._has_type_for(info):
            # A batch axis of 1 may be left out, and a scalar may be given as one element.
            other_shape = info.shape[1:] if info.shape[:1] == (1,) else info.shape or (1,)
            shapes = (info.shape, other_shape)
            if self.shape in shapes:
                return 1
            if self.shape and self.shape[1:] in shapes and 0 < self.shape[0] <= _MAX_STACKED:
                return self.shape[0]
        quantized = f", quantized with {info.quantization}" if info.is_scaled else ""
        given = f"{self.dtype.name}{list(self.shape)}"
        raise UsageError(f"{what} is {info.dtype.numpy}{list(info.shape)}{quantized}, but {self.origin} is {given}")

    def _has_type_for(self, info: TensorInfo) -> bool:
        wanted = info.dtype.numpy
        if wanted.kind in "fb":
            return self.dtype.kind == wanted.kind
        if info.dtype.is_quantized and self.dtype.itemsize == wanted.itemsize:
            # Signed bytes for unsigned ones would be silently off by 128.
            return self.dtype.kind == wanted.kind
        return self.dtype.kind in "iu"

    def read(self) -> Array:
        """Read all of it, in its own type and shape."""
        with _reading(self.origin):
            return np.array(self.load())

    def sample(self, index: int, count: int, info: TensorInfo) -> Array:
        """Read sample number `index` of the `count` that it holds, in the type and shape of `info`."""
        with _reading(self.origin):
            values = self.load() if self._loaded is None else self._loaded
            # A stack is read once, and let go after its last sample.
            self._loaded = values if index < count - 1 else None
            return _convert((values[index] if count > 1 else values).reshape(info.shape), info, self.origin)


def _convert(values: Array, info: TensorInfo, origin: str) -> Array:
    with np.errstate(all="ignore"):
        converted = np.array(values, info.dtype.numpy)
    if info.dtype.is_float:
        return converted
    misfits = values[converted != values]
    if misfits.size:
        stored = f"; give the stored integers, quantized with {info.quantization}" if info.is_scaled else ""
        raise UsageError(f"{origin} holds {misfits[0]}, which does not fit {info.dtype.numpy}{stored}")
    return converted


@contextlib.contextmanager
def _reading(origin: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {origin}: {error.strerror or error}") from error
    except (*MALFORMED, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise UsageError(f"cannot read {origin}: {error}") from error


def in_memory(values: Array) -> LazyTensor:
    """Wrap an array that the caller gave."""
    return LazyTensor("the array", values.shape, values.dtype, lambda: values)


def open_tensor(path: Path, info: TensorInfo) -> LazyTensor:
    """Open a tensor file. Text and raw bytes have no shape or type of their own, and take those of `info`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"{path} is neither a picture nor a tensor file, which ends in {', '.join(SUFFIXES)}")
    if suffix != ".npy" and path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of 2 GiB; .npy files have no limit")
    if suffix in TEXT_SUFFIXES:
        return open_text(path, info)
    if suffix in _RAW_SUFFIXES:
        return LazyTensor(str(path), info.shape, info.dtype.numpy, lambda: _read_raw(path, info))
    read = _map_npy if suffix == ".npy" else _read_onnx
    with _reading(path):
        values = read(path)
    return LazyTensor(str(path), values.shape, values.dtype, lambda: read(path))


def open_text(path: Path, info: TensorInfo) -> LazyTensor:
    """Open a text file of numbers, whatever its extension."""
    return LazyTensor(str(path), info.shape, info.dtype.numpy, lambda: _read_numbers(path, info))


def _map_npy(path: Path) -> Array:
    return np.asarray(np.lib.format.open_memmap(path, "r"))


def _read_onnx(path: Path) -> Array:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise UsageError(f"{path} is not an ONNX tensor") from error
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise UsageError(f"{path} keeps its values in another file; save them as .npy")
    return onnx.numpy_helper.to_array(tensor)


def _read_raw(path: Path, info: TensorInfo) -> Array:
    size = path.stat().st_size
    if size != info.nbytes:
        raise UsageError(f"{path} has {size:,} bytes, but {info} takes {info.nbytes:,}")
    return np.fromfile(path, np.uint8) != 0 if info.dtype is DataType.Boolean else np.fromfile(path, info.dtype.numpy)


def read_text(path: Path) -> str:
    """The text of a file in UTF-8."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def has_only_numbers(text: str) -> bool:
    """Whether `open_text` would take every word of it for a number."""
    return _first_non_number(_without_headings(text)) is None


def _without_headings(text: str) -> str:
    return _HEADING.sub("", text).replace("\N{MINUS SIGN}", "-")


def numbers_in(text: str, path: Path) -> Array:
    """All the numbers in the text of a file."""
    text = _without_headings(text)
    try:
        return np.array(_TOKEN.findall(text), np.float64)
    except ValueError:
        raise UsageError(
            f"{path}, {_first_non_number(text) or 'something'} is not a number; the file must hold only numbers"
        ) from None


def _read_numbers(path: Path, info: TensorInfo) -> Array:
    text = read_text(path)
    values = numbers_in(text, path)
    if values.size != info.size:
        commas = values.size > info.size and re.search(r"\d,\d", _without_headings(text))
        hint = ". A comma separates numbers: write one and a half as 1.5, and a thousand as 1000" if commas else ""
        raise UsageError(f"{path} holds {values.size:,} numbers, but {info} takes {info.size:,}{hint}")
    # CpuAcc stores true as 255.
    return np.where(values == 255, 1, values) if info.dtype is DataType.Boolean else values


def _first_non_number(text: str) -> str | None:
    for match in _TOKEN.finditer(text):
        try:
            float(match[0])
        except ValueError:
            line = text.count("\n", 0, match.start()) + 1
            return f"line {line}: {match[0][:40]!r}"
    return None


def open_archive(path: Path) -> dict[str, LazyTensor]:
    """Open an .npz file, reading only the shape and the type of each array."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        return {member.removesuffix(".npy"): _open_member(path, archive, member) for member in members}


def _open_member(path: Path, archive: zipfile.ZipFile, member: str) -> LazyTensor:
    def load() -> Array:
        with zipfile.ZipFile(path) as reopened, reopened.open(member) as file:
            return np.lib.format.read_array(file)

    with archive.open(member) as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    origin = f"{member.removesuffix('.npy')!r} in {path}"
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise UsageError(f"{origin} is larger than the limit of 2 GiB; .npy files have no limit")
    return LazyTensor(origin, shape, dtype, load)


def archive_bytes(tensors: Mapping[str, Array]) -> memoryview:
    """The bytes of an .npz file. numpy.savez would take a tensor named "file" for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in tensors.items():
            # A name such as ../x or /x must not unpack outside its folder.
            key = _LEAVES_FOLDER.sub("_", name)
            while key != name and (key in tensors or f"{key}.npy" in archive.NameToInfo):
                key += "_"
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as member:
                np.save(member, values)
    return buffer.getbuffer()
