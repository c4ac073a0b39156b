"""Finds the models among files and in folders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from armconv.api.batching.jobs import BatchModel
from armconv.api.batching.pairing import definitions_for, is_for_training
from armconv.base.errors import ConversionError
from armconv.base.folders import list_folder, walk
from armconv.parsers.formats import EXTENSIONS, MODEL_EXTENSIONS, exporting_framework, format_of_content

# Solvers, label maps and stored tensors have these extensions too.
_SHARED_EXTENSIONS = (".pb", ".pbtxt", ".prototxt")


def output_name(file: Path) -> Path:
    """The name of a model's .armnn file. An unknown extension stays, since the 0 of net_1.0 is not one."""
    return Path(f"{file.stem if file.suffix.lower() in MODEL_EXTENSIONS else file.name}.armnn")


def _with_extension(files: Sequence[Path], extension: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() == extension]


def _is_caffe(file: Path) -> bool:
    return EXTENSIONS.get(file.suffix.lower()) == "caffe"


def _is_source_model(file: Path) -> bool:
    """Whether a file in a folder is to be converted. A damaged model counts, so that it fails visibly."""
    extension = file.suffix.lower()
    if extension not in _SHARED_EXTENSIONS:
        return extension in MODEL_EXTENSIONS and EXTENSIONS.get(extension) != "armnn"
    try:
        return bool(exporting_framework(file) or format_of_content(file))
    except ConversionError:
        return True


def _caffe_models(files: Sequence[Path], place: Path) -> list[BatchModel]:
    """The models in one folder's Caffe files.

    A pair is named after its weights, since many definitions are just called `deploy`.
    """
    definitions = _with_extension(files, ".prototxt")
    chosen = definitions_for(_with_extension(files, ".caffemodel"), definitions)
    models = [_caffe_model(weights, found, place) for weights, found in chosen.items()]
    taken = {definition for found in chosen.values() for definition in found}
    alone = [file for file in definitions if file not in taken and not (chosen and is_for_training(file))]
    return models + [BatchModel(file, place / output_name(file)) for file in alone]


def _caffe_model(weights: Path, definitions: Sequence[Path], place: Path) -> BatchModel:
    output = place / output_name(weights)
    if len(definitions) == 1:
        return BatchModel(definitions[0], output, weights)
    if not definitions:
        return BatchModel(weights, output)
    candidates = " or ".join(definition.name for definition in definitions)
    problem = f"{weights} could belong to {candidates}; give the pair as `path` and `weights` in a manifest"
    return BatchModel(weights, output, problem=problem)


def in_folder(root: Path) -> Iterator[BatchModel | Path]:
    """Yield the models in a folder at any depth, and as bare paths the files that belong to none."""
    for listing in walk(root):
        place = listing.folder.relative_to(root)
        if listing.problem:
            yield BatchModel(listing.folder, place, problem=listing.problem)
        files = listing.files
        sources = list(filter(_is_source_model, files))
        models = [BatchModel(file, place / output_name(file)) for file in sources if not _is_caffe(file)]
        models += _caffe_models(sources, place)
        used = {file for model in models for file in model.files}
        yield from sorted(models, key=lambda model: model.output)
        yield from (file for file in files if file not in used)


def among_files(files: Sequence[Path]) -> list[BatchModel]:
    """The models in files that the user named, each of which is tried.

    A Caffe file finds its other half among the named ones, or else beside it.
    """
    models = [BatchModel(file, output_name(file)) for file in files if not _is_caffe(file)]
    by_folder: dict[Path, list[Path]] = {}
    for file in filter(_is_caffe, files):
        by_folder.setdefault(file.parent, []).append(file)
    for folder, named in by_folder.items():
        models += _named_caffe_models(folder, named)
    return models


def _named_caffe_models(folder: Path, named: Sequence[Path]) -> list[BatchModel]:
    both_halves = len({file.suffix.lower() for file in named}) > 1
    candidates = named if both_halves else list_folder(folder).files
    paired = _caffe_models([file for file in candidates if _is_caffe(file) and _is_source_model(file)], Path())
    models = [model for model in paired if any(file in named for file in model.files)]
    used = {file for model in models for file in model.files}
    return models + [BatchModel(file, output_name(file)) for file in named if file not in used]
