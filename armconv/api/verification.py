"""armconv.verify."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.errors import MismatchError, UsageError
from armconv.files import PathLike, check_outputs, write_file
from armconv.graph import Network
from armconv.parsers.formats import detect_format
from armconv.pipeline.implied_options import parse_like
from armconv.pipeline.sources import ModelLike, Source, SourceOptions, open_source
from armconv.progress import silent
from armconv.report.tensors import Binding, describe_bindings
from armconv.report.verification import verification_junit, verification_page
from armconv.samples import Range, SampleOptions, SampleSources, by_name, load_outputs
from armconv.verification import cases
from armconv.verification.limits import Limit
from armconv.verification.references import FrameworkReference, Reference
from armconv.verification.results import Findings
from armconv.verification.verifier import Verifier
from armconv.wording import counted

_DEFAULT_SAMPLES = 3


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
    **options: Unpack[SourceOptions],
) -> VerificationReport:
    """Compare a .armnn file with its source, run by the source's own framework. The verdict is the report's `passed`.

    Either may be a Network, which runs on the reference runtime. `progress` is called with the name of each stage.
    Raises MismatchError if the two cannot be compared, because they have different inputs or outputs.
    """
    limit = _stated_limit(rtol, atol)
    sample_options = SampleOptions(inputs, samples, seed, input_ranges or {}, mean, std, bgr)
    progress("reading")
    converted = _open_converted(file)
    written = converted.build()
    opened, parsed = parse_like(written, source, options)
    on_device = load_outputs(written, actual) if by_name(actual) else None
    verifier = Verifier(reference_for(opened, parsed), written, limit)

    default_count = _DEFAULT_SAMPLES if save_case is None else 1
    loaded = verifier.load_samples(sample_options, len(on_device) if on_device else default_count)
    if on_device and len(on_device) != len(loaded):
        raise UsageError(f"--actual holds {counted(len(on_device), 'sample')}, but the inputs are {loaded.description}")
    case_folders = [] if save_case is None else cases.case_folders(Path(save_case), len(loaded))
    case_files = [path for folder in case_folders for path in cases.case_files(folder, written)]
    files_read = [*opened.files_read, *converted.files_read, *loaded.files, *(on_device.files if on_device else ())]
    check_outputs([report, junit, *case_files], files_read)

    for index, feeds in enumerate(loaded):
        progress(f"comparing sample {index + 1} of {len(loaded)}")
        expected = verifier.add(feeds, on_device[index] if on_device else None)
        if case_folders:
            model_name = converted.path.name if converted.path else "model.armnn"
            cases.save_case(case_folders[index], model_name, written, feeds, expected)
    result = _report(verifier.findings(loaded.description), opened.name, converted.name, written)
    if report is not None:
        write_file(Path(report), verification_page(result, result.source, result.file, result.inputs, result.outputs))
    if junit is not None:
        write_file(Path(junit), verification_junit(result))
    return result


def reference_for(source: Source, parsed: Network) -> Reference:
    """What runs a source: its own framework, or the reference runtime for a .armnn file or a Network."""
    if source.model is None:
        return Reference(parsed)
    return FrameworkReference(parsed, source.model, source.options, source.format)


def verify_conversion(source: Source, reference: Reference, file: Path, written: Network) -> VerificationReport:
    """Verify for `convert`, before the file is put in its place. Raises MismatchError if it fails."""
    verifier = Verifier(reference, written)
    samples = verifier.load_samples(SampleOptions(), _DEFAULT_SAMPLES)
    for feeds in samples:
        verifier.add(feeds)
    findings = verifier.findings(samples.description)
    if not findings.passed:
        way_out = "No file was written. To look closer, convert without --verify, then run: armconv verify --layers"
        raise MismatchError(findings.summary, way_out=way_out)
    return _report(findings, source.name, str(file), written)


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
