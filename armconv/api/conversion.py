"""armconv.convert."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.accuracy.verification.readback import ReadBackCheck
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.sources.advice import advising
from armconv.api.sources.opening import ModelLike, open_source, split_options
from armconv.api.sources.verifying import reference_for
from armconv.api.verification import ConversionOptions, VerificationReport, verify_conversion
from armconv.armnn.device.connecting import connect_if_any
from armconv.armnn.device.options import choose_device
from armconv.base.errors import UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.mapped_files import MappedFiles
from armconv.base.progress import silent, without_counts
from armconv.base.targets import DEFAULT_RELEASE, Target
from armconv.compiler.compiling import Compiled, compile_network, stream_network
from armconv.compiler.goal import Goal
from armconv.frontend.interface.options import take_binding_changes
from armconv.frontend.samples import Range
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


def convert(
    source: ModelLike,
    output: PathLike | None = None,
    *,
    target: str = DEFAULT_RELEASE,
    backend: str | None = None,
    cpu: str | None = None,
    optimize: bool = True,
    fp16: bool = False,
    check: bool = True,
    verify: bool = False,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    progress: Callable[[str], None] = silent,
    **options: Unpack[ConversionOptions],
) -> ConversionReport:
    """Convert a model to a .armnn file, by default beside it, or raise ConversionError and write nothing.

    `check` compares the file with the graph as parsed, and `verify` with the source run by its own framework.
    With `on`, it is verified on the real Arm NN too. `progress` is called with the name of each stage.
    `mean`, `std` and `bgr` are the preprocessing that `embed_preprocessing` puts into the file.
    `input_ranges` promises what the inputs lie between, and the file may be wrong outside them.
    """
    changes = take_binding_changes(options, mean, std, bgr, input_ranges)
    goal = Goal(Target(target, backend, cpu), optimize, fp16, changes.apply)
    source_options, device_options = split_options(options)
    device = choose_device(device_options, backend, target)
    progress("reading")
    # If nothing runs the model, its weights go from the source to the file without staying in memory.
    mapped_files = None if check or verify or device else MappedFiles()
    opened = open_source(source, mapped_files, **source_options)
    if output is not None:
        destination = Path(output)
    elif opened.path is not None:
        destination = opened.path.with_suffix(".armnn")
    else:
        raise UsageError("the model is a Network, which has no path to write beside; pass an output")
    check_outputs([destination], opened.files_read)
    network = opened.build(goal)
    parsed = network.copy() if verify or device else None
    changes.apply(network)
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
                compiled = compile_network(network, goal, check=check, progress=stages)
            if reference:
                progress("verifying")
                verification = verify_conversion(opened, reference, destination, compiled.data, session, progress)
        write_file(destination, compiled.data)
    return ConversionReport(
        source=opened.name,
        format=opened.format,
        output=str(destination),
        target=target,
        backend=backend,
        inputs=describe_bindings(compiled.network.inputs),
        outputs=describe_bindings(compiled.network.outputs),
        layer_count=compiled.layer_count,
        size_bytes=len(compiled.data),
        notes=compiled.network.notes,
        rewrites=dict(compiled.rewrites),
        check=compiled.check,
        verification=verification,
    )
