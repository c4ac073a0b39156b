"""Reads a TOML manifest: `[defaults]`, and a `[[model]]` table for each model."""

from __future__ import annotations

import difflib
import functools
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armconv.api.batching.jobs import with_paths
from armconv.api.requests.convert import ConversionOptions
from armconv.base.errors import ConversionError, UsageError
from armconv.base.files import read_file
from armconv.base.options.declaring import Option
from armconv.base.options.values import File, Switch
from armconv.frontend.exporting.locating import hub_address

_BACKSLASH_HINT = "In a path, write / or use single quotes: between double quotes, a backslash starts an escape."
_OPTIONS = ConversionOptions.declared()
_MODEL_KEYS: Mapping[str, Option[Any, Any]] = {
    "path": File("The model."),
    "weights": File("Caffe: the .caffemodel file."),
    "output": File("A file inside the output folder."),
    "skip": Switch("Leave the model out."),
    **_OPTIONS,
}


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


def _read_table(table: Mapping[str, Any], known: Mapping[str, Option[Any, Any]], where: str) -> dict[str, Any]:
    """Check each value of a table. Paths get forward slashes, and stay relative."""
    values = {}
    for key, value in table.items():
        _check_key(key, known, where)
        subject = f"{where}: {key}"
        values[key] = with_paths(known[key].checked(value, subject), functools.partial(_portable, subject=subject))
    return values


def _portable(path: Path, subject: str) -> Path:
    if any(character < " " for character in str(path)):
        raise UsageError(f"{subject} has {str(path)!r}, which is no path. {_BACKSLASH_HINT}")
    return Path(str(path).replace("\\", "/"))


def _options(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The keyword arguments of `convert` among a table's values, with paths that start at the manifest's folder."""
    return {key: with_paths(value, folder.joinpath) for key, value in values.items() if key in _OPTIONS}


def _entry(table: Mapping[str, Any], folder: Path, where: str) -> ManifestEntry:
    values = _read_table(table, _MODEL_KEYS, where)
    if "path" not in values:
        raise UsageError(f"{where}: it has no path")
    return ManifestEntry(
        path=folder / values["path"] if hub_address(values["path"]) is None else values["path"],
        weights=folder / values["weights"] if "weights" in values else None,
        output=_output(values["output"], where) if "output" in values else None,
        skip=values.get("skip", False),
        options=_options(values, folder),
    )


def _output(path: Path, where: str) -> Path:
    if not path.name or path.anchor or ".." in path.parts:
        raise UsageError(f"{where}: output is {str(path)!r}, but takes a file inside the output folder")
    return path if path.suffix.lower() == ".armnn" else path.with_name(f"{path.name}.armnn")
