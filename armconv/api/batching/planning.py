"""Decides, before any work, which models a batch converts, with which options and to which files."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armconv.api.batching import discovery
from armconv.api.batching.jobs import BatchModel, as_text, with_paths
from armconv.api.batching.manifest import Manifest, ManifestEntry, read_manifest
from armconv.base.errors import UsageError
from armconv.base.options.groups import AccuracyOptions, PictureOptions
from armconv.frontend.exporting.locating import hub_address

# A model that turns off embed_preprocessing does not inherit these.
_FOR_FRAMES = ("frame_order", "frame_size")
# Nor these, unless it has samples.
_FOR_PICTURES = tuple(PictureOptions.declared())


@dataclass(frozen=True)
class BatchPlan:
    """The models to convert, each with an output of its own."""

    models: list[BatchModel]
    # Files in the folders that are not converted.
    skipped: list[Path]


def plan_batch(
    paths: Sequence[Path], folder: Path, manifest_path: Path | None, options: Mapping[str, Any]
) -> BatchPlan:
    """Find the models, and give each its options and its output. Raises UsageError if two outputs clash.

    A manifest among the paths lists models. The one at `manifest_path` only sets their options, unless there are no
    paths.
    """
    if not paths and manifest_path is None:
        raise UsageError("name models, folders of models, or a manifest")
    manifest_paths = [path for path in paths if path.suffix.lower() == ".toml" and not path.is_dir()]
    found = _find([path for path in paths if path not in manifest_paths])
    manifest = read_manifest(manifest_path) if manifest_path else Manifest(Path(), {}, [])
    if paths:
        models = _configure([model for model in found if isinstance(model, BatchModel)], manifest, options)
        listings = list(map(read_manifest, manifest_paths))
    else:
        models = []
        listings = [manifest]
    for listing in listings:
        shared = {**manifest.defaults, **listing.defaults, **options}
        models += [model for entry in listing.entries for model in _listed(entry, listing.path.parent, shared)]
    if not models:
        raise UsageError(f"there is no model to convert in {', '.join(map(str, paths or [manifest.path]))}")
    models = _with_outputs_of_their_own(models, folder)
    used = {file for model in models for file in model.files}
    seen = (file for item in found for file in (item.files if isinstance(item, BatchModel) else [item]))
    return BatchPlan(models, [file for file in dict.fromkeys(seen) if file not in used])


def _find(paths: Sequence[Path]) -> list[BatchModel | Path]:
    in_folders = [item for path in paths if path.is_dir() for item in discovery.in_folder(path)]
    return [*discovery.among_files([path for path in paths if not path.is_dir()]), *in_folders]


def _identity(file: Path) -> object:
    """A key for a file, which is the same for every spelling of its path."""
    try:
        return os.path.normcase(file.resolve())
    except (OSError, RuntimeError):
        return file


def _apply(entry: ManifestEntry, model: BatchModel, shared: Mapping[str, Any]) -> BatchModel:
    if entry.weights:
        model = replace(model, source=entry.path, weights=entry.weights, problem="")
    if entry.options.get("embed_preprocessing") is False:
        has_samples = {**shared, **entry.options}.get("inputs")
        unused = _FOR_FRAMES if has_samples else _FOR_FRAMES + _FOR_PICTURES
        shared = {key: value for key, value in shared.items() if key not in unused}
    if entry.options.get("fp16") is False:
        shared = {key: value for key, value in shared.items() if key not in AccuracyOptions.declared()}
    return replace(model, output=entry.output or model.output, options={**shared, **entry.options})


def _configure(models: Sequence[BatchModel], manifest: Manifest, options: Mapping[str, Any]) -> list[BatchModel]:
    """Apply a manifest: each model appears once for each of its entries, which may name either half of a pair."""
    entries: dict[object, list[ManifestEntry]] = {}
    for entry in manifest.entries:
        if not entry.path.is_file():
            raise UsageError(f"{manifest.path}: {entry.path} is not a file; paths start at the manifest's folder")
        entries.setdefault(_identity(entry.weights or entry.path), []).append(entry)
    paired = {_identity(entry.path) for entry in manifest.entries if entry.weights}
    shared = {**manifest.defaults, **options}
    configured = []
    for model in models:
        own = [entry for file in model.files for entry in entries.get(_identity(file), ())]
        configured += [_apply(entry, model, shared) for entry in own if not entry.skip]
        if not own and (model.weights or _identity(model.source) not in paired):
            configured.append(replace(model, options=shared))
    return configured


def _listed(entry: ManifestEntry, root: Path, shared: Mapping[str, Any]) -> list[BatchModel]:
    """The models of an entry in a manifest that lists them. Their outputs keep the folders below `root`."""
    if entry.skip:
        return []
    named = entry.weights or entry.path
    inside = hub_address(named) is None and named.is_relative_to(root) and ".." not in named.relative_to(root).parts
    place = named.parent.relative_to(root) if inside and not named.relative_to(root).anchor else Path()
    found = [BatchModel(named, discovery.output_name(named))] if entry.weights else discovery.among_files([named])
    return [_apply(entry, replace(model, output=place / model.output), shared) for model in found]


def _folded(path: Path) -> str:
    """A path as macOS and Windows compare it, so that a batch means the same everywhere."""
    return unicodedata.normalize("NFD", str(_identity(path))).casefold()


def _conversion(model: BatchModel) -> object:
    """The same for two entries that would write the same bytes."""
    return list(map(_identity, model.files)), as_text(with_paths(model.options, str))


def _with_outputs_of_their_own(models: Iterable[BatchModel], folder: Path) -> list[BatchModel]:
    """Drop a model that was merely named twice, and refuse any other clash."""
    owners: dict[str, BatchModel] = {}
    clashes = []
    for model in models:
        owner = owners.setdefault(_folded(folder / model.output), model)
        if owner is not model and _conversion(owner) != _conversion(model):
            clashes.append(f"{owner.files[-1]} and {model.files[-1]} would both become {folder / model.output}")
    for file in (file for model in owners.values() for file in model.files):
        if writer := owners.get(_folded(file)):
            clashes.append(f"the output of {writer.files[-1]} would overwrite the source {file}")
    if clashes:
        way_out = "Nothing was converted. Rename a file, or set `output` or `skip` for it in a manifest."
        raise UsageError("\n".join([*clashes, way_out]))
    return list(owners.values())
