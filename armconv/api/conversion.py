"""armconv.convert."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.requests import takes
from armconv.api.requests.convert import ConvertRequest
from armconv.api.sources.opening import Source, open_source
from armconv.api.sources.parsing import advising, goal_for, parse, parse_for_file
from armconv.api.sources.provenance import record_source
from armconv.armnn.costs.memory import peak_bytes_by_backend
from armconv.armnn.device.options import Device, choose_device
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.base.frozen import frozen
from armconv.base.mapped_files import MappedFiles
from armconv.base.progress import without_counts
from armconv.compiler.compiling import Compiled, compile_network, stream_network
from armconv.compiler.goal import Goal
from armconv.ir.graph import Network
from armconv.serializer.streaming import StreamedFile

if TYPE_CHECKING:
    from armconv.accuracy.verification.readback import ReadBackCheck
    from armconv.api.verification import VerificationReport


@frozen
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
    # By backend, the estimated peak of what Arm NN takes for the file, its first inference included.
    memory_bytes: dict[str, int]

    @property
    def exit_status(self) -> int:
        """That of `armconv convert`: 0, or 4 if the verification was inconclusive."""
        return self.verification.exit_status if self.verification else 0


@takes(ConvertRequest)
def convert(request: ConvertRequest) -> ConversionReport:
    """Convert a model to a .armnn file, by default beside it, or raise ConversionError and write nothing.

    `check` compares the file with the graph as parsed, and `verify` with the source run by its own framework.
    With `on`, it is verified on the real Arm NN too. `progress` is called with the name of each stage.
    Both comparisons, and the choices of `fp16`, use the samples in `inputs`, or else random ones.
    `mean`, `std` and `bgr` are how a picture becomes an input, which `embed_preprocessing` puts into the file.
    `input_ranges` promises what the inputs lie between, and the file may be wrong outside them.
    """
    goal = goal_for(request)
    device = choose_device(request, made_for=request, needs=request.target)
    request.progress("reading")
    # If nothing runs the model, its weights go from the source to the file without staying in memory.
    mapped_files = None if request.check or request.verifies else MappedFiles()
    opened = open_source(request.source, request, mapped_files)
    destination = opened.default_output(".armnn") if request.output is None else Path(request.output)
    check_outputs([destination], [*opened.files_read, *as_paths(request.costs)])
    verification = None
    compiled: Compiled[memoryview] | Compiled[StreamedFile]
    if mapped_files:
        network = parse_for_file(opened, goal)
        _admit_samples(network, goal, destination)
        with advising(opened, goal):
            compiled = stream_network(network, goal, without_counts(request.progress))
        write_file(destination, mapped_files.releasing(compiled.data))
    elif request.verifies:
        compiled, verification = _compile_and_verify(opened, goal, device, destination, request)
        write_file(destination, compiled.data)
    else:
        network = parse_for_file(opened, goal)
        _admit_samples(network, goal, destination)
        compiled = _compile(network, opened, goal, request)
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
        memory_bytes=peak_bytes_by_backend(compiled.network, goal.target),
    )


def _admit_samples(network: Network, goal: Goal, destination: Path) -> None:
    """Raise UsageError, before any long work, if the user's samples do not suit the network or the output."""
    if not goal.samples.inputs:
        return
    # Imported only here, to keep the start of every other conversion quick.
    from armconv.frontend.interface.ranges import check_samples_within_stated
    from armconv.frontend.samples import load_samples

    samples = load_samples(network, goal.samples)
    check_outputs([destination], samples.files)
    check_samples_within_stated(network, samples)
    for note in samples.notes:
        network.note(note)


def _compile(network: Network, source: Source, goal: Goal, request: ConvertRequest) -> Compiled[memoryview]:
    with advising(source, goal):
        return compile_network(network, goal, check=request.check, progress=without_counts(request.progress))


def _compile_and_verify(
    source: Source, goal: Goal, device: Device | None, destination: Path, request: ConvertRequest
) -> tuple[Compiled[memoryview], VerificationReport]:
    # Imported only here, to keep the start of every other conversion quick.
    from armconv.api.sources.verifying import reference_for
    from armconv.api.verification import verify_conversion
    from armconv.armnn.device.connecting import connect_if_any

    parsed = parse(source, goal)
    network = goal.change_bindings(parsed.copy())
    record_source(network, source)
    _admit_samples(network, goal, destination)
    # The device and the framework are looked for first, as converting may take long.
    with connect_if_any(device) as connected:
        reference = reference_for(source, parsed, network.copy(), connected)
        # Otherwise it would keep the weights that the optimizer replaces.
        del parsed
        compiled = _compile(network, source, goal, request)
        request.progress("verifying")
        data = compiled.data
        return compiled, verify_conversion(
            source, reference, destination, data, goal.samples, connected, request.progress
        )
