"""Finds out what kind of model the user has, and has it downloaded or exported where it needs that."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from pathlib import Path

from armconv.base.errors import UsageError
from armconv.base.files import write_file
from armconv.base.options.groups import SourceOptions
from armconv.frontend.exporting.calling import require_extra
from armconv.frontend.exporting.origin import Origin
from armconv.frontend.exporting.processors import HubProcessors
from armconv.parsers.formats import exporting_framework

# A path keeps only one of the two slashes.
_HUB_PREFIX = re.compile(r"hf:[/\\]+", re.IGNORECASE)


def hub_address(model: object) -> str | None:
    """What follows hf://, if the model is named that way."""
    text = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    prefix = _HUB_PREFIX.match(text)
    return text[prefix.end() :].replace("\\", "/") if prefix else None


def plain_file(model: object) -> Path | None:
    """The model's path, if it is a file that is read where it is and as it is."""
    if not isinstance(model, str | os.PathLike) or hub_address(model) is not None:
        return None
    return None if exporting_framework(Path(model)) else Path(model)


def locate(model: object, options: SourceOptions) -> Origin:
    """The file to parse for a path, an address on the hub, bytes, an ONNX model or a PyTorch module."""
    if _is_instance(model, "torch.nn", "Module") or _is_instance(model, "torch.export", "ExportedProgram"):
        require_extra("torch", "exporting a PyTorch model")
        from armconv.frontend.exporting.pytorch import export_in_memory

        return export_in_memory(model, options.example_inputs)
    options.refuse(["example_inputs"], "unless the model is a torch.nn.Module")
    if _is_instance(model, "onnx", "ModelProto"):
        return _stored_in_memory(model.SerializeToString(), "<ONNX model>", options)  # type: ignore[attr-defined]
    if isinstance(model, bytes | bytearray | memoryview):
        return _stored_in_memory(model, "<bytes>", options)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"the model is a {type(model).__name__}, but takes a path, an hf:// address, bytes, a Network, "
            "an onnx.ModelProto or a torch.nn.Module"
        )
    address = hub_address(model)
    return _on_disk(Path(model), options) if address is None else _on_hub(address, options)


def _is_instance(model: object, module: str, name: str) -> bool:
    """Whether it is of this class. Whoever has such an object has imported its module."""
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))


def _stored_in_memory(data: bytes | bytearray | memoryview, name: str, options: SourceOptions) -> Origin:
    from tempfile import TemporaryDirectory

    scratch = TemporaryDirectory(prefix="armconv-")
    file = Path(scratch.name, "model")
    write_file(file, memoryview(data))
    origin = _on_disk(file, options)
    return dataclasses.replace(origin, name=name, stem=None, scratch=(scratch, *origin.scratch))


def _on_disk(path: Path, options: SourceOptions) -> Origin:
    match exporting_framework(path):
        case "pytorch":
            require_extra("torch", f"exporting {path}")
            from armconv.frontend.exporting.pytorch import export_archive

            options.refuse(["signature"], "on a PyTorch model")
            return export_archive(path, _file_stem(path))
        case "transformers":
            return _transformers_model(str(path), str(path), _folder_stem(path), {}, options)
        case "keras":
            require_extra("tensorflow", f"exporting {path}")
            from armconv.frontend.exporting.tensorflow import export_keras

            return export_keras(path, _folder_stem(path) if path.is_dir() else _file_stem(path), options)
        case "saved_model":
            require_extra("tensorflow", f"exporting {path}", ["tensorflow"])
            from armconv.frontend.exporting.tensorflow import export_saved_model

            folder = path if path.is_dir() else path.parent
            return export_saved_model(folder, _folder_stem(folder), options)
    has_tokenizer = os.path.isfile(path.parent / "tokenizer_config.json")
    processors = HubProcessors(str(path.parent), {}, scales_pictures=False) if has_tokenizer else None
    return Origin(path, str(path), _file_stem(path), processors=processors)


def _on_hub(text: str, options: SourceOptions) -> Origin:
    from armconv.frontend.exporting import hub

    address = hub.parse_address(text)
    if not address.is_file:
        settings = {"revision": address.revision, "subfolder": address.path}
        return _transformers_model(address.repository, str(address), address.stem, settings, options)
    require_extra("hub", f"downloading {address}", ["huggingface_hub"])
    origin = _on_disk(hub.download(address), options)
    processors = HubProcessors(address.repository, {"revision": address.revision})
    return dataclasses.replace(origin, name=str(address), stem=address.stem, processors=processors)


def _transformers_model(
    repository: str, name: str, stem: str, settings: dict[str, str], options: SourceOptions
) -> Origin:
    require_extra("transformers", f"exporting {name}")
    from armconv.frontend.exporting.transformers import export_pretrained

    return export_pretrained(HubProcessors(repository, settings), name, stem, options)


def _file_stem(path: Path) -> str:
    return os.path.splitext(path)[0]


def _folder_stem(path: Path) -> str:
    """A folder's name has no extension, whatever dots are in it."""
    return str(path if path.name not in ("", "..") else path.resolve())
