"""armconv.verify."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from armconv.accuracy.limits import Limit
from armconv.accuracy.verification import cases
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.results import Findings
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.report.verification import verification_junit, verification_page
from armconv.api.requests import takes
from armconv.api.requests.verify import VerifyRequest
from armconv.api.sources.contents import Contents, read_contents
from armconv.api.sources.implied_options import open_like, parse_like
from armconv.api.sources.opening import Source, open_converted, read_armnn
from armconv.api.sources.parsing import goal_for
from armconv.api.sources.provenance import difference_from_record
from armconv.api.sources.verifying import Verification, reference_for
from armconv.armnn.device.connecting import ConnectedDevice, connect_if_any
from armconv.armnn.device.options import choose_device
from armconv.base.errors import MismatchError, UsageError
from armconv.base.files import check_outputs, write_file
from armconv.base.options.groups import SampleOptions, TargetOptions
from armconv.base.wording import counted
from armconv.frontend.interface import matching
from armconv.frontend.interface.ranges import check_within_recorded
from armconv.frontend.samples import load_outputs
from armconv.ir.graph import Network

_DEFAULT_SAMPLES = 3


@dataclass(frozen=True)
class VerificationReport(Findings):
    """What `verify` found, with the two models that it compared and the file's bindings."""

    source: str
    file: str
    inputs: list[Binding]
    outputs: list[Binding]


@takes(VerifyRequest)
def verify(request: VerifyRequest) -> VerificationReport:
    """Compare a .armnn file with its source, run by the source's own framework. The verdict is the report's `passed`.

    Either may be a Network, which runs on the reference runtime. With `on`, the real Arm NN runs the file too.
    `progress` is called with the name of each stage. Raises MismatchError if the two cannot be compared, because they
    have different inputs or outputs.
    """
    progress = request.progress
    progress("reading")
    converted = open_converted(request.file, "give the source model first, and the converted file last")
    with connect_if_any(choose_device(request, converted.provenance, needs=converted.file_target)) as connected:
        contents = None
        if connected:
            goal = goal_for(TargetOptions(target=connected.description.release), converted.provenance)
            contents = read_contents(converted, goal)
        written = contents.network if contents else converted.build()
        matching.check_recorded(written, request)
        for name, limits in request.input_ranges.items():
            check_within_recorded(written, name, limits)
        opened = open_like(written, request.source, request)
        verification = _pair(opened, written, request, connected, contents)
        brought = load_outputs(written, request.actual) if request.actual else None

        sample_options = SampleOptions.of(request)
        case_folder = request.save_case
        default_count = _DEFAULT_SAMPLES if case_folder is None else 1
        loaded = verification.load_samples(sample_options, len(brought) if brought else default_count)
        if brought and len(brought) != len(loaded):
            raise UsageError(
                f"--actual holds {counted(len(brought), 'sample')}, but the inputs are {loaded.description}"
            )
        sample_folders = cases.case_folders(case_folder, len(loaded)) if case_folder else []
        case_files = [path for folder in sample_folders for path in cases.case_files(folder, written)]
        if case_folder and connected:
            case_files += cases.smallest_files(case_folder)
        files_read = [*opened.files_read, *converted.files_read, *loaded.files, *(brought.files if brought else ())]
        check_outputs([request.report, request.junit, *case_files], files_read)

        for index, feeds, expected in verification.compare(loaded, brought, progress):
            if sample_folders:
                model_name = converted.path.name if converted.path else "model.armnn"
                cases.save_case(sample_folders[index], model_name, written, feeds, expected)
        if not request.inputs and not brought:
            verification.compare_structured(sample_options)
        result = _report(verification.findings(loaded, case_folder, progress), opened.name, converted.name, written)
    if request.report is not None:
        write_file(request.report, verification_page(result, result.source, result.file, result.inputs, result.outputs))
    if request.junit is not None:
        write_file(request.junit, verification_junit(result))
    return result


def _pair(
    source: Source,
    written: Network,
    request: VerifyRequest,
    connected: ConnectedDevice | None,
    contents: Contents | None,
) -> Verification:
    """Parse the source, and set up its comparison with the file. If it is not the recorded one, that is said."""
    difference = difference_from_record(source, written)
    try:
        parsed = parse_like(source, request)
        reference = reference_for(source, parsed, matching.bind_like(parsed, written), connected)
        if difference:
            reference.warnings.append(difference)
        return Verification(reference, written, _stated_limit(request), connected, contents)
    except MismatchError as mismatch:
        mismatch.way_out = difference or mismatch.way_out
        raise


def verify_conversion(
    source: Source,
    reference: Reference,
    file: Path,
    data: memoryview,
    sample_options: SampleOptions,
    connected: ConnectedDevice | None,
    progress: Callable[[str], None],
) -> VerificationReport:
    """Verify for `convert`, before the file is put in its place. Raises MismatchError if it differs."""
    contents = Contents(*read_armnn(file, data), data)
    verification = Verification(reference, contents.network, None, connected, contents)
    samples = verification.load_samples(sample_options, _DEFAULT_SAMPLES)
    for _ in verification.compare(samples, None, progress):
        pass
    verification.compare_structured(sample_options)
    findings = verification.findings(samples, None, progress)
    if findings.conclusive and not findings.passed:
        if connected:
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


def _stated_limit(request: VerifyRequest) -> Limit | None:
    if request.atol is not None:
        return Limit(of_value=request.rtol or 0, absolute=request.atol)
    return None if request.rtol is None else Limit(of_value=request.rtol)
