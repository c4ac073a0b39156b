"""armconv.starter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from armconv.api.codegen.starter import EDITABLE_FILES, pyarmnn_obstacle, starter_files
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.sources.contents import read_contents
from armconv.api.sources.opening import ModelLike, open_source
from armconv.armnn.device.options import load_options
from armconv.base.errors import UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.targets import Target
from armconv.frontend.samples import Range, SampleOptions, SampleSources, load_samples
from armconv.ir.graph import Network
from armconv.ir.runtime.cost import check_affordable
from armconv.parsers.formats import detect_format


@dataclass(frozen=True)
class StarterReport:
    """What `starter` wrote. `files` are paths in the folder, and `sample` says in words what the self-test runs on."""

    file: str
    folder: str
    files: list[str]
    sample: str
    inputs: list[Binding]
    outputs: list[Binding]
    notes: list[str]


def starter(
    file: ModelLike,
    output: PathLike,
    *,
    backends: str | Sequence[str] | None = None,
    fast_math: bool = False,
    fp16_turbo: bool = False,
    threads: int | None = None,
    inputs: SampleSources | None = None,
    samples: int | None = None,
    seed: int = 0,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
) -> StarterReport:
    """Write a small C++ program for a .armnn file into the folder `output`, with the same in Python if that can be.

    The load options become its defaults. The first sample is stored for its self-test.
    """
    options = load_options({"backends": backends, "fast_math": fast_math, "fp16_turbo": fp16_turbo, "threads": threads})
    if not isinstance(file, Network) and detect_format(Path(file)) != "armnn":
        raise UsageError(f"{file} is not a .armnn file; convert it first")
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"the output {folder} is a file; name a folder")
    source = open_source(file)
    contents = read_contents(source, Target())
    network = contents.network
    check_affordable(network, "The self-test needs its outputs. Convert a part of the model, or smaller input shapes.")
    loaded = load_samples(network, SampleOptions(inputs, samples or 1, seed, input_ranges or {}, mean, std, bgr))
    files = starter_files(contents.data, network, loaded[0], options)

    # What is there already need not be written, and so the model may be in the folder.
    changed = {name: data for name, data in files.items() if not _holds(folder / name, data)}
    kept = [name for name in EDITABLE_FILES if name in changed and (folder / name).exists()]
    notes = [f"{name} differs from the starter's, and was left as it is. Delete it to get a new one." for name in kept]
    if obstacle := pyarmnn_obstacle(network):
        notes.append(f"There is no Python form: {obstacle}.")
    to_write = {folder / name: data for name, data in changed.items() if name not in kept}
    _check_is_starter_or_apart(folder, list(to_write))
    check_outputs(to_write, [*source.files_read, *loaded.files])
    for path, data in to_write.items():
        write_file(path, data)
    return StarterReport(
        file=source.name,
        folder=str(folder),
        files=[name for name in files if name not in kept],
        sample=loaded.description if len(loaded) == 1 else f"the first of {loaded.description}",
        inputs=describe_bindings(network.inputs),
        outputs=describe_bindings(network.outputs),
        notes=notes,
    )


def _holds(path: Path, data: bytes | memoryview) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _check_is_starter_or_apart(folder: Path, paths: Sequence[Path]) -> None:
    """Only an earlier starter's files may be overwritten, and not a README of the user's own."""
    existing = [path for path in paths if path.exists()]
    if existing and not (folder / "self_test.hpp").exists():
        raise UsageError(f"the starter would overwrite {existing[0]}; name a folder of its own")
