"""Addresses on the Hugging Face Hub, and the download of single files."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from armconv.base.errors import UsageError, require
from armconv.frontend.exporting.calling import framework_call
from armconv.parsers.formats import EXTENSIONS, MODEL_EXTENSIONS

# The only revisions that have slashes are those of pull requests and of the hub's own conversions.
_ADDRESS = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*?))?/?"
)


class Address(NamedTuple):
    """A repository at a revision, or a file or folder in it."""

    repository: str
    revision: str
    path: str

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return f"hf://{self.repository}{revision}/{self.path}".removesuffix("/")

    @property
    def is_file(self) -> bool:
        """Whether it names a model's file, and not a folder that Transformers saved."""
        return PurePosixPath(self.path).suffix.lower() in MODEL_EXTENSIONS

    @property
    def stem(self) -> str:
        """What a converted file is called, without its extension."""
        return PurePosixPath(self.path).stem if self.is_file else self.repository.partition("/")[2]


def parse_address(text: str) -> Address:
    """Parse what follows hf://."""
    found = _ADDRESS.fullmatch(text)
    if found is None or ".." in text.split("/"):
        raise UsageError(f"hf://{text} is no address on the hub. Write hf://OWNER/NAME[@REVISION][/PATH]")
    return Address(found["repository"], found["revision"] or "main", found["path"] or "")


def download(address: Address) -> Path:
    """Put a file into the hub's cache, with those that hold an ONNX model's weights, and return its path there."""
    file = _download_file(address, address.path)
    if EXTENSIONS.get(file.suffix.lower()) == "onnx":
        from armconv.parsers.onnx.files import external_locations, parse_model

        for location in external_locations(parse_model(file)):
            is_inside = not PurePosixPath(location).is_absolute() and ".." not in PurePosixPath(location).parts
            require(is_inside, f"{address} keeps weights in {location!r}, which is outside its folder")
            _download_file(address, str(PurePosixPath(address.path).parent / location))
    return file


def _download_file(address: Address, path: str) -> Path:
    with framework_call(f"cannot download {address._replace(path=path)}"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(address.repository, path, revision=address.revision))
