"""armconv.convert."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.api.bindings import Binding, describe_bindings
from armconv.api.pipeline import Progress, compile_network, silent
from armconv.api.sources import SourceOptions, open_source
from armconv.api.verification import VerificationReport, prepare_original, verify_conversion
from armconv.files import PathLike, check_destination, write_file
from armconv.serializer import deserialize
from armconv.targets import DEFAULT_RELEASE, Target
from armconv.verification.readback import ReadBackCheck


@dataclass(frozen=True)
class ConversionReport:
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
    source: PathLike,
    output: PathLike | None = None,
    *,
    target: str = DEFAULT_RELEASE,
    backend: str | None = None,
    optimize: bool = True,
    fp16: bool = False,
    check: bool = True,
    verify: bool = False,
    progress: Progress = silent,
    **options: Unpack[SourceOptions],
) -> ConversionReport:
    """Convert a model to a .armnn file, by default beside it, or raise ConversionError and write nothing.

    `check` compares the file with the graph as parsed, and `verify` with the source run by its own framework.
    """
    goal = Target(target, backend)
    progress("reading")
    opened = open_source(source, **options)
    destination = opened.path.with_suffix(".armnn") if output is None else Path(output)
    check_destination(destination, opened.files)
    network = opened.build()
    original = prepare_original(opened, network.copy()) if verify else None
    compiled = compile_network(network, goal, optimize=optimize, check=check, fp16=fp16, progress=progress)
    verification = None
    if original:
        progress("verifying")
        verification = verify_conversion(opened, original, destination, deserialize(compiled.data))
    write_file(destination, compiled.data)
    return ConversionReport(
        source=str(opened.path),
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
