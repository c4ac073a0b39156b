"""armconv.starter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from armconv.api.codegen.starter import EDITABLE_FILES, generate_starter
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.requests import takes
from armconv.api.requests.starter import StarterRequest
from armconv.api.sources.contents import read_contents
from armconv.api.sources.opening import open_converted
from armconv.api.sources.parsing import goal_for
from armconv.armnn.device.options import LoadOptions, choose_load_options
from armconv.base.errors import UsageError
from armconv.base.files import check_outputs, write_file
from armconv.base.options.groups import SampleOptions, TargetOptions
from armconv.base.wording import quoted
from armconv.frontend.samples import load_samples
from armconv.ir.runtime.cost import check_affordable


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


@takes(StarterRequest)
def starter(request: StarterRequest) -> StarterReport:
    """Write a small program for a .armnn file into the folder `output`, in C++ and in Python.

    The load options become its defaults. It takes the others from `tune`, or else from the file's record.
    The first sample is stored for its self-test.
    """
    source = open_converted(request.file, "convert it first")
    folder = Path(request.output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"the output {folder} is a file; name a folder")
    made_for = TargetOptions.of(source.provenance)
    options = choose_load_options(request, made_for)
    contents = read_contents(source, goal_for(made_for))
    network = contents.network
    check_affordable(network, "The self-test needs its outputs. Cut the model, or give it smaller input shapes.")
    loaded = load_samples(network, SampleOptions.of(request, samples=1))
    generated = generate_starter(contents.data, network, loaded[0], request)
    files = generated.files

    # What is there already need not be written, and so the model may be in the folder.
    changed = {name: data for name, data in files.items() if not _holds(folder / name, data)}
    kept = [name for name in EDITABLE_FILES if name in changed and (folder / name).exists()]
    notes = [f"{name} differs from the starter's, and was left as it is. Delete it to get a new one." for name in kept]
    notes += _backend_notes(options, made_for)
    if generated.barely_tested:
        notes.append(
            f"On this sample, most of {quoted(generated.barely_tested)} is near a tie or a threshold, so the self-test "
            "leaves it open. Give a typical sample with --input."
        )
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


def _backend_notes(options: LoadOptions, made_for: TargetOptions) -> list[str]:
    """A note for each listed backend that the file was not made for."""
    return [
        f"The file was made for {made_for.backend}, not for {backend}. See: armconv check --backend {backend}"
        for backend in options.backends
        if not made_for.as_target().serves(backend)
    ]


def _holds(path: Path, data: bytes | memoryview) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _check_is_starter_or_apart(folder: Path, paths: Sequence[Path]) -> None:
    """Raise UsageError if a file would be overwritten that is not an earlier starter's, such as the user's README."""
    existing = [path for path in paths if path.exists()]
    if existing and not (folder / "self_test.hpp").exists():
        raise UsageError(f"the starter would overwrite {existing[0]}; name a folder of its own")
