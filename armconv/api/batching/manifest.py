"""Reads a TOML manifest: `[defaults]`, and a `[[model]]` table for each model."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, cast

from armconv.armnn.device.options import MAX_THREADS, MAX_TIMEOUT_SECONDS, DeviceOptions, check_device_options
from armconv.base.errors import ConversionError, UsageError
from armconv.base.files import read_file
from armconv.base.targets import BACKENDS, CPUS, RELEASES, SOURCE_FORMATS
from armconv.frontend.interface.options import FRAME_ORDERS
from armconv.frontend.interface.ranges import checked_ranges
from armconv.frontend.samples import Range

_BACKSLASH_HINT = "In a path, write / or use single quotes: between double quotes, a backslash starts an escape."


@dataclass(frozen=True)
class ManifestEntry:
    """One `[[model]]` table. `options` are keyword arguments of `convert`."""

    path: Path
    weights: Path | None
    output: Path | None
    skip: bool
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Manifest:
    """A manifest file, read and checked."""

    path: Path
    defaults: Mapping[str, Any]
    entries: list[ManifestEntry]


class _WrongValueError(Exception):
    """A value of the wrong form. The text says what it must be."""


def _expect(condition: object, expected: str) -> None:
    if not condition:
        raise _WrongValueError(expected)


def _flag(value: Any) -> Any:
    _expect(isinstance(value, bool), "true or false, without quotes")
    return value


def _text(value: Any) -> str:
    _expect(isinstance(value, str) and value, "text in quotes")
    return str(value)


def _names(value: Any) -> list[str]:
    return [_text(name) for name in (value if isinstance(value, list) else [value])]


def _path(value: Any) -> Path:
    _expect(all(character >= " " for character in _text(value)), f"a path. {_BACKSLASH_HINT.removesuffix('.')}")
    return Path(value.replace("\\", "/"))


def _paths(value: Any) -> list[Path]:
    return [_path(name) for name in _names(value)]


def _output(value: Any) -> Path:
    path = _path(value)
    _expect(path.name and not path.anchor and ".." not in path.parts, "a file inside the output folder")
    return path if path.suffix.lower() == ".armnn" else path.with_name(f"{path.name}.armnn")


def _one_of(choices: Collection[str]) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        # A release without its quotes is a number.
        given = f"{value:.2f}" if isinstance(value, float) else str(value).strip()
        found = [choice for choice in choices if choice.lower() == given.lower()]
        _expect(found, f"one of {', '.join(choices)}")
        return found[0]

    return choose


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and all(type(size) is int and size > 0 for size in values)


def _shapes(value: Any) -> Any:
    shapes = value.values() if isinstance(value, dict) else [value]
    _expect(all(map(_are_sizes, shapes)), 'a shape, [1, 3, 224, 224], or one for each input, { "x.1" = [1, 8] }')
    return value


def _count(value: Any) -> Any:
    _expect(_are_sizes([value]), "a positive whole number")
    return value


def _dims(value: Any) -> Any:
    _expect(isinstance(value, dict) and _are_sizes(list(value.values())), "names and sizes, as in { batch = 4 }")
    return value


def _numbers(value: Any) -> list[float]:
    numbers = value if isinstance(value, list) else [value]
    _expect(all(type(number) in (int, float) for number in numbers), "a number, or one for each channel")
    return list(map(float, numbers))


def _frame_size(value: Any) -> list[int]:
    match = re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", value) if isinstance(value, str) else None
    sides = list(map(int, match.groups())) if match else value
    _expect(_are_sizes(sides) and len(sides) == 2, 'a width and a height, as in [640, 480] or "640x480"')
    return list(sides)


def _new_names(value: Any) -> dict[str, str]:
    _expect(isinstance(value, dict), 'old names with their new ones, as in { "input.1" = "image" }')
    return {old: _text(new) for old, new in value.items()}


def _input_values(value: Any) -> dict[str, Any]:
    is_table = isinstance(value, dict) and all(isinstance(each, int | float | list | str) for each in value.values())
    _expect(is_table, 'names with numbers or files, as in { scale = 2.0, "x.1" = "x.npy" }')
    return {name: _path(each) if isinstance(each, str) else each for name, each in value.items()}


def _input_ranges(value: Any) -> dict[str, Range]:
    try:
        return checked_ranges(value if isinstance(value, dict) else {"": value})
    except UsageError:
        raise _WrongValueError('a range, [0, 255], or one for each input, { "x.1" = [-1, 1] }') from None


def _device_option(key: str, types: type | UnionType, expected: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        _expect(isinstance(value, types) and not isinstance(value, bool), expected)
        given = _names(value) if isinstance(value, list) else value
        try:
            check_device_options(cast(DeviceOptions, {key: given}))
        except UsageError:
            raise _WrongValueError(expected) from None
        return given

    return read


_OPTIONS: Mapping[str, Callable[[Any], Any]] = {
    "input_shapes": _shapes,
    "dims": _dims,
    "input_names": _names,
    "output_names": _names,
    "format": _one_of(SOURCE_FORMATS),
    "signature": _text,
    "max_detections": _count,
    "input_values": _input_values,
    "input_ranges": _input_ranges,
    "rename": _new_names,
    "embed_preprocessing": _flag,
    "mean": _numbers,
    "std": _numbers,
    "bgr": _flag,
    "frame_order": _one_of(FRAME_ORDERS),
    "frame_size": _frame_size,
    "plugins": _paths,
    "target": _one_of(RELEASES),
    "backend": _one_of(BACKENDS),
    "cpu": _one_of(CPUS),
    **dict.fromkeys(("expose_state", "optimize", "fp16", "check", "verify", "fast_math", "fp16_turbo"), _flag),
    "on": _device_option("on", str, '"emulator", "local" or "ssh://[user@]host[:port]"'),
    "backends": _device_option("backends", str | list, 'a list of backends, as in ["GpuAcc", "CpuRef"]'),
    "threads": _device_option("threads", int, f"a number from 1 to {MAX_THREADS}"),
    "device_timeout": _device_option("device_timeout", int | float, f"seconds above 0, up to {MAX_TIMEOUT_SECONDS:,}"),
}
_MODEL_KEYS = {"path": _path, "weights": _path, "output": _output, "skip": _flag, **_OPTIONS}


def read_manifest(path: Path) -> Manifest:
    """Read a manifest. Raises UsageError, naming the place, for an unknown key or a wrong value."""
    document = _parse(path)
    for key in document:
        _check_key(key, ("defaults", "model"), str(path))
    defaults = document.get("defaults", {})
    models = document.get("model", [])
    if not isinstance(defaults, dict):
        raise UsageError(f"{path}: write [defaults] once, in single brackets")
    if not isinstance(models, list) or not all(isinstance(model, dict) for model in models):
        raise UsageError(f"{path}: start each model with [[model]], in double brackets")
    entries = [_entry(model, path.parent, f"{path}, model {number}") for number, model in enumerate(models, 1)]
    return Manifest(path, _options(_read_table(defaults, _OPTIONS, f"{path}, [defaults]"), path.parent), entries)


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = read_file(path).decode("utf-8-sig")
        return tomllib.loads(text)
    except ConversionError as error:
        raise UsageError(str(error)) from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        hint = f" {_BACKSLASH_HINT}" if "\\" in text else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{hint}") from error


def _check_key(key: str, known: Collection[str], where: str) -> None:
    if key not in known:
        close = difflib.get_close_matches(key.lower(), known, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(known)}"
        raise UsageError(f"{where}: unknown key {key!r}; {hint}")


def _read_table(table: Mapping[str, Any], readers: Mapping[str, Callable[[Any], Any]], where: str) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        _check_key(key, readers, where)
        try:
            values[key] = readers[key](value)
        except _WrongValueError as expected:
            raise UsageError(f"{where}: {key} is {value!r}, but must be {expected}") from None
    return values


def _options(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The keyword arguments of `convert` among a table's values, with paths that start at the manifest's folder."""
    options = {key: value for key, value in values.items() if key in _OPTIONS}
    if "plugins" in options:
        options["plugins"] = [folder / plugin for plugin in options["plugins"]]
    if "input_values" in options:
        given = options["input_values"].items()
        options["input_values"] = {name: folder / each if isinstance(each, Path) else each for name, each in given}
    return options


def _entry(table: Mapping[str, Any], folder: Path, where: str) -> ManifestEntry:
    values = _read_table(table, _MODEL_KEYS, where)
    if "path" not in values:
        raise UsageError(f"{where}: it has no path")
    return ManifestEntry(
        path=folder / values["path"],
        weights=folder / values["weights"] if "weights" in values else None,
        output=values.get("output"),
        skip=values.get("skip", False),
        options=_options(values, folder),
    )
