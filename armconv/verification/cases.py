"""Writes a sample's inputs and expected outputs as text, for ExecuteNetwork or an application on a device."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from armconv.files import write_file
from armconv.graph import Array, Layer, Network


def save_case(
    folder: Path, file: Path, network: Network, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> None:
    """Both hold stored values. Files are numbered, since a binding's name may be no file name."""
    given = [_save(folder, f"input_{at}.txt", layer, inputs[layer.name]) for at, layer in enumerate(network.inputs)]
    wanted = [_save(folder, f"expected_{at}.txt", x, outputs[x.name]) for at, x in enumerate(network.outputs)]
    lists = {
        "-i": [layer.name for layer in network.inputs],
        "-d": [f"input_{position}.txt" for position in range(len(given))],
        "-o": [layer.name for layer in network.outputs],
        "-w": [f"output_{position}.txt" for position in range(len(wanted))],
    }
    flags = [word for flag, words in lists.items() if words for word in (flag, ",".join(words))]
    command = shlex.join(["ExecuteNetwork", "-c", "CpuAcc", "-c", "CpuRef", "-m", file.name, *flags])
    index = {"model": file.name, "inputs": given, "outputs": wanted, "command": command}
    write_file(folder / "case.json", json.dumps(index, indent=2).encode() + b"\n")


def _save(folder: Path, name: str, layer: Layer, values: Array) -> dict[str, object]:
    # Nine digits give back the same float32.
    form = "{:.9g}\n" if values.dtype.kind == "f" else "{:d}\n"
    write_file(folder / name, "".join(map(form.format, np.ravel(values).tolist())).encode())
    info = layer.bound_info
    return {
        "file": name,
        "name": layer.name,
        "binding_id": layer.binding_id,
        "shape": info.shape,
        "type": info.dtype.name,
    }
