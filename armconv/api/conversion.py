"""armconv.convert."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from armconv.accuracy.verification.readback import ReadBackCheck
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.requests import ConvertRequest, takes
from armconv.api.sources.advice import advising
from armconv.api.sources.opening import Source, open_source
from armconv.api.sources.parsing import goal_for, parse
from armconv.api.sources.provenance import record_source
from armconv.api.sources.verifying import reference_for
from armconv.api.verification import VerificationReport, verify_conversion
from armconv.armnn.device.connecting import connect_if_any
from armconv.armnn.device.options import choose_device
from armconv.base.errors import UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.mapped_files import MappedFiles
from armconv.base.progress import without_counts
from armconv.compiler.compiling import Compiled, compile_network, stream_network
from armconv.serializer.streaming import StreamedFile


@dataclass(frozen=True)
class ConversionReport:
    """What `convert` wrote. `rewrites` counts how often each fired; `check` and `verification` are None if not run."""

    source: str
    format: str
    output: str
    target: str
    backend: str | None
    inputs: list[Binding]
    outputs: list[Binding]
    layer_count: int
    size_bytes: int
    notes: list[str]
    rewrites: dict[str, int]
    check: ReadBackCheck | None
    verification: VerificationReport | None


@takes(ConvertRequest)
def convert(request: ConvertRequest) -> ConversionReport:
    """Convert a model to a .armnn file, by default beside it, or raise ConversionError and write nothing.

    `check` compares the file with the graph as parsed, and `verify` with the source run by its own framework.
    With `on`, it is verified on the real Arm NN too. `progress` is called with the name of each stage.
    `mean`, `std` and `bgr` are the preprocessing that `embed_preprocessing` puts into the file.
    `input_ranges` promises what the inputs lie between, and the file may be wrong outside them.
    """
    goal = goal_for(request)
    device = choose_device(request, made_for=request)
    verifies = request.verify or device is not None
    progress = request.progress
    progress("reading")
    # If nothing runs the model, its weights go from the source to the file without staying in memory.
    mapped_files = None if request.check or verifies else MappedFiles()
    opened = open_source(request.source, request, mapped_files)
    destination = _destination(opened, request.output)
    check_outputs([destination], opened.files_read)
    network = parse(opened, goal)
    parsed = network.copy() if verifies else None
    goal.change_bindings(network)
    record_source(network, opened)
    verification = None
    stages = without_counts(progress)
    compiled: Compiled[memoryview] | Compiled[StreamedFile]
    if mapped_files:
        with advising(opened, goal):
            compiled = stream_network(network, goal, stages)
        write_file(destination, mapped_files.releasing(compiled.data))
    else:
        # The device and the framework are looked for first, as converting may take long.
        with connect_if_any(device) as session:
            reference = None if parsed is None else reference_for(opened, parsed, network.copy(), session)
            # Otherwise it would keep the weights that the optimizer replaces.
            del parsed
            with advising(opened, goal):
                compiled = compile_network(network, goal, check=request.check, progress=stages)
            if reference:
                progress("verifying")
                verification = verify_conversion(opened, reference, destination, compiled.data, session, progress)
        write_file(destination, compiled.data)
    return ConversionReport(
        source=opened.name,
        format=opened.format,
        output=str(destination),
        target=request.target,
        backend=request.backend,
        inputs=describe_bindings(compiled.network.inputs),
        outputs=describe_bindings(compiled.network.outputs),
        layer_count=compiled.layer_count,
        size_bytes=len(compiled.data),
        notes=compiled.network.notes,
        rewrites=dict(compiled.rewrites),
        check=compiled.check,
        verification=verification,
    )


def _destination(source: Source, output: PathLike | None) -> Path:
    if output is not None:
        return Path(output)
    if source.path is None:
        raise UsageError("the model is a Network, which has no path to write beside; pass an output")
    return source.path.with_suffix(".armnn")
