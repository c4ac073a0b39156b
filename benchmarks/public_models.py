"""Fetches the public models and checks their hashes: python -m benchmarks.public_models [NAME_OR_FORMAT...]

A file that is there already, with the right hash, is not fetched again. Each model has a licence of its own, which
public_models.toml names.
"""

import argparse
import hashlib
import os
import sys
import tomllib
import urllib.parse
import urllib.request
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

from armconv.base.errors import ArmconvError
from armconv.base.files import write_file

ROOT = Path(__file__).resolve().parents[1]
UPSTREAM = "https://github.com"
TIMEOUT_SECONDS = 60


def models_folder() -> Path:
    """$ARMCONV_MODELS; or else ../shared/models, which several clones can share, if it exists; or else ./models."""
    shared = ROOT.parent / "shared/models"
    return Path(os.environ.get("ARMCONV_MODELS") or (shared if shared.is_dir() else ROOT / "models"))


@dataclass(frozen=True)
class PublicModel:
    """An entry of public_models.toml."""

    name: str
    format: str
    licence: str
    repository: str
    commit: str
    # By suffix, each file's `path` in the repository and its `sha256`. A Caffe model's prototxt comes first.
    files: Mapping[str, Mapping[str, str]]
    inputs: Mapping[str, Sequence[int]]
    # For random float inputs. Some differ from the range of real data, so that the outputs do not saturate.
    input_range: Sequence[float]
    # The tensors to pass as --output-name.
    cut_at: Sequence[str] = ()
    # The outputs to compare, if not all. On noise, boxes of nearly equal scores come in no stable order.
    compared: Sequence[str] = ()
    quantized: bool = False
    # A factor on the limit. Either the framework rounds activations that the file keeps in float, or this allows about
    # twice what LiteRT's own three sets of kernels differ by.
    widening: float = 1
    # Whether it has an operator that only LiteRT's default delegate knows.
    needs_delegate: bool = False

    def path_of(self, suffix: str) -> Path:
        """Where one of its files is kept."""
        return models_folder() / self.format / f"{self.name}.{suffix}"

    @property
    def paths(self) -> list[Path]:
        """The file to convert, and then any weights."""
        return list(map(self.path_of, self.files))

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which armconv reads it."""
        weights = self.paths[1] if len(self.paths) > 1 else None
        return {"weights": weights, "input_shapes": self.inputs, "output_names": self.cut_at}


_ENTRIES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MODELS = {name: PublicModel(name, **entry) for name, entry in _ENTRIES.items()}


def chosen_models(words: Collection[str]) -> list[PublicModel]:
    """The models of these names or formats, or all if there are none. Ends the program on an unknown word."""
    known = {word for model in MODELS.values() for word in (model.name, model.format)}
    if unknown := sorted(set(words) - known):
        sys.exit(f"public_models.toml has no model or format called {', '.join(unknown)}")
    return [model for model in MODELS.values() if not words or model.name in words or model.format in words]


def require_fetched(models: Sequence[PublicModel]) -> None:
    """End the program unless each of these models is there, and is the one listed."""
    absent = [model.name for model in models if not all(_is_fetched(model, suffix) for suffix in model.files)]
    if absent:
        sys.exit(
            f"Missing or changed in {models_folder()}: {', '.join(absent)}. Run: python -m benchmarks.public_models"
        )


def sources_from_command_line(description: str | None) -> dict[Path, dict[str, Any]]:
    """The public models and other files that the command line names, each with the keywords that read it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", metavar="NAME_OR_FORMAT", help="of the public models (default: all)")
    parser.add_argument("--file", type=Path, action="append", default=[], help="a model of your own; repeatable")
    arguments = parser.parse_args()
    public = chosen_models(arguments.only) if arguments.only or not arguments.file else []
    require_fetched(public)
    return {model.paths[0]: model.options for model in public} | {file: {} for file in arguments.file}


def _is_fetched(model: PublicModel, suffix: str) -> bool:
    path = model.path_of(suffix)
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == model.files[suffix]["sha256"]


def fetch(model: PublicModel, mirror: str) -> None:
    """Download those of a model's files that are missing or changed. A download with another hash is not kept."""
    for suffix, file in model.files.items():
        if _is_fetched(model, suffix):
            continue
        url = f"{mirror.rstrip('/')}/{model.repository}/raw/{model.commit}/{urllib.parse.quote(file['path'])}"
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                data = response.read()
        except (OSError, HTTPException, ValueError) as error:
            raise ArmconvError(f"cannot fetch {url}: {error}") from error
        digest = hashlib.sha256(data).hexdigest()
        if digest != file["sha256"]:
            raise ArmconvError(f"{url} has the SHA-256 {digest}, and not {file['sha256']}")
        write_file(model.path_of(suffix), data)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME_OR_FORMAT", help="default: all")
    parser.add_argument("--mirror", default=UPSTREAM, help="a URL that has OWNER/REPOSITORY/raw/COMMIT/PATH under it")
    options = parser.parse_args(arguments)
    models = chosen_models(options.only)
    failures = 0
    for model in models:
        try:
            fetch(model, options.mirror)
            print(f"{model.name:26}{model.licence}", flush=True)
        except ArmconvError as error:
            print(f"{model.name:26}{error}", file=sys.stderr)
            failures += 1
    print(f"{len(models) - failures} of {len(models)} models are in {models_folder()}, with the right hashes.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
