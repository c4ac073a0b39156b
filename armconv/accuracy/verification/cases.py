"""Writes a sample's inputs and expected outputs as text, for ExecuteNetwork or an application on a device."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armconv.base.files import write_file
from armconv.frontend.samples import Feeds
from armconv.frontend.samples.finding import SMALLEST_FILE_INPUTS
from armconv.frontend.samples.tensor_files import archive_bytes
from armconv.ir.graph import Array, Layer, Network

_INDEX = "case.json"
_SMALLEST_FILE = "smallest.armnn"


def case_folders(folder: Path, sample_count: int) -> list[Path]:
    """Where each sample's case goes: in the folder itself if there is one sample, and otherwise in subfolders."""
    return [folder] if sample_count == 1 else [folder / f"sample_{index}" for index in range(sample_count)]


def case_files(folder: Path, network: Network) -> list[Path]:
    """The files that `save_case` writes."""
    names = [_INDEX, *_file_names("input", network.inputs), *_file_names("expected", network.outputs)]
    return [folder / name for name in names]


def save_case(folder: Path, model_name: str, network: Network, inputs: Feeds, outputs: Feeds) -> None:
    """Write one sample's stored values, and an index with the bindings and an ExecuteNetwork command."""
    index = {
        "model": model_name,
        "inputs": _save_tensors(folder, "input", network.inputs, inputs),
        "outputs": _save_tensors(folder, "expected", network.outputs, outputs),
        "command": _execute_network_command(model_name, network),
    }
    write_file(folder / _INDEX, json.dumps(index, indent=2).encode() + b"\n")


def smallest_files(folder: Path) -> tuple[Path, Path]:
    """The files that `save_smallest` writes."""
    return folder / _SMALLEST_FILE, folder / SMALLEST_FILE_INPUTS


def save_smallest(folder: Path, data: memoryview, samples: Sequence[Feeds]) -> tuple[Path, Path]:
    """Write the smallest file that a device gets wrong, and the samples for it. Returns their paths."""
    model, inputs = smallest_files(folder)
    write_file(inputs, archive_bytes({name: np.stack([feeds[name] for feeds in samples]) for name in samples[0]}))
    write_file(model, data)
    return model, inputs


def _file_names(prefix: str, bindings: Sequence[Layer]) -> list[str]:
    """A file name for each binding. They are numbered, since a binding's name may not be a valid one."""
    return [f"{prefix}_{position}.txt" for position in range(len(bindings))]


def _execute_network_command(model_name: str, network: Network) -> str:
    command = ["ExecuteNetwork", "-c", "CpuAcc", "-c", "CpuRef", "-m", model_name]
    lists = {
        "-i": [layer.name for layer in network.inputs],
        "-d": _file_names("input", network.inputs),
        "-o": [layer.name for layer in network.outputs],
        "-w": _file_names("output", network.outputs),
    }
    for flag, words in lists.items():
        if words:
            command += [flag, ",".join(words)]
    return shlex.join(command)


def _save_tensors(folder: Path, prefix: str, bindings: Sequence[Layer], values: Feeds) -> list[dict[str, object]]:
    """Write a file for each binding, and return their entries for the index."""
    entries: list[dict[str, object]] = []
    for name, layer in zip(_file_names(prefix, bindings), bindings, strict=True):
        write_file(folder / name, _as_text(values[layer.name]).encode())
        info = layer.bound_info
        entries.append(
            {
                "file": name,
                "name": layer.name,
                "binding_id": layer.binding_id,
                "shape": info.shape,
                "type": info.dtype.name,
            }
        )
    return entries


def _as_text(values: Array) -> str:
    # Nine digits give back the same float32.
    line = "{:.9g}\n" if values.dtype.kind == "f" else "{:d}\n"
    return "".join(map(line.format, np.ravel(values).tolist()))
