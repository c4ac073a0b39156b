"""armconv.verify."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.accuracy.limits import Limit
from armconv.accuracy.verification import cases
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.results import Findings
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.report.verification import verification_junit, verification_page
from armconv.api.sources.contents import Contents, read_contents
from armconv.api.sources.implied_options import parse_like
from armconv.api.sources.opening import (
    ModelLike,
    RunOptions,
    Source,
    SourceOptions,
    open_source,
    read_armnn,
    split_options,
)
from armconv.api.sources.verifying import Verification, reference_for
from armconv.armnn.device.connecting import Session, connect_if_any
from armconv.armnn.device.options import choose_device
from armconv.base.errors import MismatchError, UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.progress import silent
from armconv.base.targets import Target
from armconv.base.wording import counted
from armconv.frontend.interface import matching
from armconv.frontend.interface.options import BindingOptions, take_binding_changes
from armconv.frontend.interface.ranges import check_within_recorded
from armconv.frontend.samples import Range, SampleOptions, SampleSources, by_name, load_outputs
from armconv.ir.graph import Network
from armconv.parsers.formats import detect_format

_DEFAULT_SAMPLES = 3


class ConversionOptions(RunOptions, BindingOptions, total=False):
    """The keyword arguments that `convert` and `verify` share."""


@dataclass(frozen=True)
class VerificationReport(Findings):
    """What `verify` found, with the two models that it compared and the file's bindings."""

    source: str
    file: str
    inputs: list[Binding]
    outputs: list[Binding]


def verify(
    source: ModelLike,
    file: ModelLike,
    *,
    inputs: SampleSources | None = None,
    samples: int | None = None,
    seed: int = 0,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    actual: SampleSources | None = None,
    save_case: PathLike | None = None,
    report: PathLike | None = None,
    junit: PathLike | None = None,
    progress: Callable[[str], None] = silent,
    **options: Unpack[ConversionOptions],
) -> VerificationReport:
    """Compare a .armnn file with its source, run by the source's own framework. The verdict is the report's `passed`.

    Either may be a Network, which runs on the reference runtime. With `on`, the real Arm NN runs the file too.
    `progress` is called with the name of each stage. Raises MismatchError if the two cannot be compared, because they
    have different inputs or outputs.
    """
    limit = _stated_limit(rtol, atol)
    sample_options = SampleOptions(inputs, samples, seed, input_ranges or {}, mean, std, bgr)
    changes = take_binding_changes(options, mean, std, bgr, has_samples=True)
    source_options, device_options = split_options(options)
    device = choose_device(device_options)
    if device and by_name(actual):
        raise UsageError("--actual brings a device's outputs, and --on fetches them; give one of the two")
    progress("reading")
    converted = _open_converted(file)
    with connect_if_any(device) as session:
        contents = read_contents(converted, Target(session.description.release)) if session else None
        written = contents.network if contents else converted.build()
        matching.check_recorded(written, changes)
        for name, limits in sample_options.ranges.items():
            check_within_recorded(written, name, limits)
        opened, parsed = _parse_source(written, source, source_options)
        reference = reference_for(opened, parsed, matching.bind_like(parsed, written), session)
        brought = load_outputs(written, actual) if by_name(actual) else None
        verification = Verification(reference, written, limit, session, contents)

        default_count = _DEFAULT_SAMPLES if save_case is None else 1
        loaded = verification.load_samples(sample_options, len(brought) if brought else default_count)
        if brought and len(brought) != len(loaded):
            raise UsageError(
                f"--actual holds {counted(len(brought), 'sample')}, but the inputs are {loaded.description}"
            )
        case_folder = None if save_case is None else Path(save_case)
        sample_folders = cases.case_folders(case_folder, len(loaded)) if case_folder else []
        case_files = [path for folder in sample_folders for path in cases.case_files(folder, written)]
        if case_folder and session:
            case_files += cases.smallest_files(case_folder)
        files_read = [*opened.files_read, *converted.files_read, *loaded.files, *(brought.files if brought else ())]
        check_outputs([report, junit, *case_files], files_read)

        for index, feeds, expected in verification.compare(loaded, brought, progress):
            if sample_folders:
                model_name = converted.path.name if converted.path else "model.armnn"
                cases.save_case(sample_folders[index], model_name, written, feeds, expected)
        if not by_name(inputs) and not brought:
            verification.compare_structured(sample_options)
        result = _report(verification.findings(loaded, case_folder, progress), opened.name, converted.name, written)
    if report is not None:
        write_file(Path(report), verification_page(result, result.source, result.file, result.inputs, result.outputs))
    if junit is not None:
        write_file(Path(junit), verification_junit(result))
    return result


def _parse_source(written: Network, source: ModelLike, options: SourceOptions) -> tuple[Source, Network]:
    """Parse the source with the cuts, the shapes and the fixed inputs that the file has."""
    if written.record.values and not isinstance(source, Network):
        is_converted = detect_format(Path(source), options.get("format")) == "armnn"
        if not is_converted:
            options["input_values"] = matching.input_values_for(written, options.get("input_values") or {})
    return parse_like(matching.bindings_as_in_source(written), source, options)


def verify_conversion(
    source: Source,
    reference: Reference,
    file: Path,
    data: memoryview,
    session: Session | None,
    progress: Callable[[str], None],
) -> VerificationReport:
    """Verify for `convert`, before the file is put in its place. Raises MismatchError if it fails."""
    contents = Contents(*read_armnn(file, data), data)
    verification = Verification(reference, contents.network, None, session, contents)
    samples = verification.load_samples(SampleOptions(), _DEFAULT_SAMPLES)
    for _ in verification.compare(samples, None, silent):
        pass
    verification.compare_structured(SampleOptions())
    findings = verification.findings(samples, None, progress)
    if not findings.passed:
        if session:
            advice = "convert without --verify and --on, then run: armconv verify --on ... --save-case DIR"
        else:
            advice = "convert without --verify, then run: armconv verify --layers"
        way_out = f"No file was written. To look closer, {advice}"
        raise MismatchError(findings.summary, way_out=way_out)
    return _report(findings, source.name, str(file), contents.network)


def _report(findings: Findings, source: str, file: str, written: Network) -> VerificationReport:
    return VerificationReport(
        **vars(findings),
        source=source,
        file=file,
        inputs=describe_bindings(written.inputs),
        outputs=describe_bindings(written.outputs),
    )


def _stated_limit(rtol: float | None, atol: float | None) -> Limit | None:
    for flag, number in (("--rtol", rtol), ("--atol", atol)):
        if number is not None and not 0 <= number < math.inf:
            raise UsageError(f"{flag} is {number:g}, but takes a finite number that is not negative")
    if atol is not None:
        return Limit(of_value=rtol or 0, absolute=atol)
    return None if rtol is None else Limit(of_value=rtol)


def _open_converted(file: ModelLike) -> Source:
    if not isinstance(file, Network) and detect_format(Path(file)) != "armnn":
        raise UsageError(f"{file} is not a .armnn file; give the source model first, and the converted file last")
    return open_source(file)
