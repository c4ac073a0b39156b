"""Detects a file's format, and recognises the files that are often mistaken for a model."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from armconv.base.errors import ConversionError, UsageError
from armconv.base.files import read_file
from armconv.base.targets import SOURCE_FORMATS

EXTENSIONS = {
    ".armnn": "armnn",
    **dict.fromkeys((".tflite", ".lite"), "tflite"),
    **dict.fromkeys((".onnx", ".onnxtxt", ".onnxtext", ".onnxjson"), "onnx"),
    **dict.fromkeys((".prototxt", ".caffemodel"), "caffe"),
    **dict.fromkeys((".pb", ".pbtxt"), "tensorflow"),
}
_HEAD_BYTES = 1 << 16
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"
_TO_TFLITE = "Export it with tf.lite.TFLiteConverter.{}, and convert the .tflite file"
_SAVED_MODEL = f"a TensorFlow SavedModel. {_TO_TFLITE.format('from_saved_model')}"
_KERAS = f"a Keras model. {_TO_TFLITE.format('from_keras_model')}"
_PYTORCH = "a PyTorch file. Export the model with torch.onnx.export, and convert the .onnx file"
# Each is matched at the start of a file, in this order.
_FAILED_DOWNLOADS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull` in its repository"),
    (_TEXT_START + rb"(?i:<!doctype html|<html|<head|<\?xml)", "a web page, not the model. Download the raw file"),
)
_NOT_MODELS = (
    (rb"\Z", "empty"),
    *_FAILED_DOWNLOADS,
    (rb"PK\x03\x04.{26}[^/]{0,200}/(data\.pkl|data/|code/|archive_format)|\x80[\x02-\x05]", _PYTORCH),
    (rb"PK\x03\x04.{26}(metadata|config)\.json|\x89HDF", _KERAS),
    (
        rb"PK\x03\x04|\x1f\x8b\x08|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar",
        "an archive. Unpack it first",
    ),
    (rb'.{8}\{"(__metadata__|[^"]+":\{"dtype)', "a safetensors file, which holds weights but no graph. Export ONNX"),
    (rb"\x08\x01\x12[\x80-\xff]{1,4}[\x00-\x7f]\x0a", _SAVED_MODEL),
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


def format_of_content(path: Path) -> str | None:
    """The format that the first bytes show. Raises ConversionError if they show something that is no model."""
    if path.is_dir() and (path / "saved_model.pb").exists():
        raise ConversionError(f"{path} is {_SAVED_MODEL}.")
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
