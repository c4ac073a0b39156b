"""Detects a file's format, and recognises the files that are often mistaken for a model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from armconv.base.errors import ConversionError, UsageError, require
from armconv.base.files import read_file
from armconv.base.targets import SOURCE_FORMATS

EXTENSIONS = {
    ".armnn": "armnn",
    **dict.fromkeys((".tflite", ".lite"), "tflite"),
    **dict.fromkeys((".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"), "onnx"),
    **dict.fromkeys((".prototxt", ".caffemodel"), "caffe"),
    **dict.fromkeys((".pb", ".pbtxt"), "tensorflow"),
}
# Those of the files that their framework exports first.
EXPORTED_EXTENSIONS = (".pt2", ".keras")
MODEL_EXTENSIONS = (*EXTENSIONS, *EXPORTED_EXTENSIONS)
_HEAD_BYTES = 1 << 16
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"
_PICKLED = (
    "a pickle of PyTorch's, which could run any code and is never loaded. "
    "Save the model with torch.export.save, or pass the module to armconv.convert in Python"
)
_SAVED_MODEL_FILE = "saved_model.pb"
_SAVED_MODEL_START = b"\x08\x01"
_KERAS_WEIGHTS = "model.weights.h5"
_HDF5 = b"\x89HDF"
_ZIP = b"PK\x03\x04"
# Each is matched at the start of a file, in this order.
_FAILED_DOWNLOADS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull` in its repository"),
    (_TEXT_START + rb"(?i:<!doctype html|<html|<head|<\?xml)", "a web page, not the model. Download the raw file"),
)
_NOT_MODELS = (
    (rb"\Z", "empty"),
    *_FAILED_DOWNLOADS,
    (rb"PK\x03\x04.{26}[^/]{0,200}/(data\.pkl|data/\d|code/)|\x80[\x02-\x05]", _PICKLED),
    (
        rb"PK\x03\x04|\x1f\x8b\x08|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar",
        "an archive. Unpack it first",
    ),
    (rb'.{8}\{"(__metadata__|[^"]+":\{"dtype)', "a safetensors file, which holds only weights. Name its folder"),
    (
        rb"\x08\x01\x12[\x80-\xff]{1,4}[\x00-\x7f]\x0a",
        f"a SavedModel's graph. Keep it as {_SAVED_MODEL_FILE} in its folder",
    ),
    (rb"....ORTM", "in ONNX Runtime's own format. Convert the .onnx file that it was made from"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text. Save it as UTF-8"),
)
_SIGNATURES = (
    (rb"....TFL3", "tflite"),
    (rb"....ARMN", "armnn"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "onnx"),
    (rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a[\x01-\x7f][ -~]", "tensorflow"),
    (rb"(\x0a[\x00-\x7f][ -~]{0,127})?\xa2\x06", "caffe"),
)
_TEXT_SIGNATURES = (
    (rb'^\W*(ir_version|"irVersion")\s*:', "onnx"),
    (rb"^(\xef\xbb\xbf)?\s*layers?\s*:?\s*\{", "caffe"),
    (rb"^(\xef\xbb\xbf)?node\s*:?\s*\{", "tensorflow"),
)


def _refuse_any(patterns: Iterable[tuple[bytes, str]], path: Path, head: bytes) -> None:
    for pattern, what in patterns:
        if re.match(pattern, head, re.DOTALL):
            raise ConversionError(f"{path} is {what}.")


def check_downloaded(path: Path) -> None:
    """Refuse a file that is what a failed download leaves.

    This is for the files that go with a model. Raw weights can start with any bytes, so nothing else is judged.
    """
    _refuse_any(_FAILED_DOWNLOADS, path, read_file(path, _HEAD_BYTES))


def exporting_framework(path: Path) -> str | None:
    """What has to export this file or folder first: "pytorch", "transformers", "keras", "saved_model", or nothing."""
    if os.path.isdir(path):
        marks = {_SAVED_MODEL_FILE: "saved_model", _KERAS_WEIGHTS: "keras", "config.json": "transformers"}
        return next((framework for name, framework in marks.items() if os.path.isfile(path / name)), None)
    head = read_file(path, len(_HDF5))
    if path.name == _SAVED_MODEL_FILE and head.startswith(_SAVED_MODEL_START):
        return "saved_model"
    if head == _HDF5:
        return "keras"
    members = _members(path) if head == _ZIP else []
    if any(member.endswith("/archive_format") for member in members):
        return "pytorch"
    return "keras" if _KERAS_WEIGHTS in members else None


def files_to_export(path: Path) -> list[Path]:
    """The files of a model that has an `exporting_framework`. A SavedModel is its whole folder."""
    folder = path.parent if path.name == _SAVED_MODEL_FILE else path
    if not folder.is_dir():
        return [path]
    return sorted(file for file in folder.rglob("*") if file.is_file() and file.suffix != ".armnn")


def _members(archive: Path) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            return opened.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        require(archive.suffix.lower() not in EXPORTED_EXTENSIONS, f"{archive} is damaged or cut short")
        return []


def format_of_content(path: Path) -> str | None:
    """The format that the first bytes show. Raises ConversionError if they show something that is no model."""
    head = read_file(path, _HEAD_BYTES)
    found = next((name for pattern, name in _SIGNATURES if re.match(pattern, head, re.DOTALL)), None)
    if found not in ("tflite", "armnn"):
        _refuse_any(_NOT_MODELS, path, head)
    if found is None and b"\0" not in head:
        found = next((name for pattern, name in _TEXT_SIGNATURES if re.search(pattern, head, re.MULTILINE)), None)
    return found


def detect_format(path: Path, stated: str | None = None) -> str:
    """The format that the user stated, or else that the content shows, or else that the extension shows."""
    if stated is not None and stated.lower() not in SOURCE_FORMATS:
        raise UsageError(f"{stated!r} is no format; choose from {', '.join(SOURCE_FORMATS)}")
    shown = format_of_content(path)
    found = stated.lower() if stated else shown or EXTENSIONS.get(path.suffix.lower())
    if found is None:
        raise ConversionError(f"{path} is in no format that armconv knows. If it is a model, name its --format.")
    return found
