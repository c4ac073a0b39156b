"""armconv.verify."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.api.bindings import Binding, describe_bindings
from armconv.api.pipeline import Progress, silent
from armconv.api.sources import Source, SourceOptions, open_source
from armconv.errors import MismatchError, UsageError
from armconv.files import PathLike, check_destination, write_file
from armconv.graph import Network
from armconv.parsers.formats import detect_format
from armconv.parsers.source import SourceModel
from armconv.report.verification import verification_junit, verification_page
from armconv.samples import Range, SampleOptions, SampleSource, by_name
from armconv.samples.finding import SampleFinder, SampleReaders
from armconv.verification import cases
from armconv.verification.frameworks import find_framework
from armconv.verification.limits import Limit
from armconv.verification.references import FrameworkReference, Reference
from armconv.verification.results import Findings
from armconv.verification.verifier import Verifier
from armconv.wording import counted

DEFAULT_SAMPLES = 3


@dataclass(frozen=True)
class VerificationReport(Findings):
    source: str
    file: str
    inputs: list[Binding]
    outputs: list[Binding]


def verify(
    source: PathLike,
    file: PathLike,
    *,
    inputs: Mapping[str, SampleSource] | SampleSource | None = None,
    samples: int | None = None,
    seed: int = 0,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    actual: Mapping[str, SampleSource] | SampleSource | None = None,
    save_case: PathLike | None = None,
    report: PathLike | None = None,
    junit: PathLike | None = None,
    progress: Progress = silent,
    **options: Unpack[SourceOptions],
) -> VerificationReport:
    """Compare a .armnn file with its source, run by the source's own framework. The verdict is the report's `passed`.

    Raises MismatchError if the two cannot be compared, because they have different inputs or outputs.
    """
    limit = _stated_limit(rtol, atol)
    sampling = SampleOptions(inputs, samples, seed, input_ranges or {}, mean, std, bgr)
    progress("reading")
    written = _read_converted(Path(file))
    opened, parsed = _parse_like(written, source, options)
    documents = {Path(path): make for path, make in ((report, _page), (junit, verification_junit)) if path is not None}
    for destination in documents:
        check_destination(destination, [*opened.files, Path(file)])
    returned = _find_device_outputs(written, actual)
    folder = None if save_case is None else Path(save_case)
    comparison = Verifier(prepare_original(opened, parsed), written, limit)
    feeds = comparison.load_samples(sampling, len(returned) or (1 if folder else DEFAULT_SAMPLES))
    if returned and len(returned) != len(feeds):
        raise UsageError(f"--actual holds {counted(len(returned), 'sample')}, but the inputs are {feeds.description}")
    for index, sample in enumerate(feeds):
        progress(f"comparing sample {index + 1} of {len(feeds)}")
        expected = comparison.add(
            sample, {name: read() for name, read in returned[index].items()} if returned else None
        )
        if folder:
            place = folder / f"sample_{index}" if len(feeds) > 1 else folder
            cases.save_case(place, Path(file).name, written, sample, expected)
    result = _report(comparison.findings(feeds.description), opened, Path(file), written)
    for destination, make in documents.items():
        write_file(destination, make(result))
    return result


def prepare_original(source: Source, parsed: Network) -> Reference:
    if source.model is None:
        return Reference(parsed)
    return FrameworkReference(parsed, source.model, source.options, find_framework(source.format))


def verify_conversion(source: Source, original: Reference, file: Path, written: Network) -> VerificationReport:
    """For a file that is not yet in its place. Raises MismatchError if it fails."""
    comparison = Verifier(original, written)
    feeds = comparison.load_samples(SampleOptions(), DEFAULT_SAMPLES)
    for sample in feeds:
        comparison.add(sample)
    findings = comparison.findings(feeds.description)
    if not findings.passed:
        way_out = "No file was written. To look closer, convert without --verify, then run: armconv verify --layers"
        raise MismatchError(findings.summary, way_out=way_out)
    return _report(findings, source, file, written)


def _report(findings: Findings, source: Source, file: Path, written: Network) -> VerificationReport:
    inputs, outputs = describe_bindings(written.inputs), describe_bindings(written.outputs)
    return VerificationReport(**vars(findings), source=str(source.path), file=str(file), inputs=inputs, outputs=outputs)


def _page(report: VerificationReport) -> bytes:
    sides = (("input", report.inputs), ("output", report.outputs))
    rows = [{"side": side, **dataclasses.asdict(binding)} for side, bindings in sides for binding in bindings]
    return verification_page(report, report.source, report.file, rows)


def _stated_limit(rtol: float | None, atol: float | None) -> Limit | None:
    if rtol is None and atol is None:
        return None
    if not all(0 <= (number or 0) < math.inf for number in (rtol, atol)):
        raise UsageError("--rtol and --atol take finite numbers that are not negative")
    return Limit(of_value=rtol or 0) if atol is None else Limit(of_value=rtol or 0, absolute=atol)


def _read_converted(path: Path) -> Network:
    if detect_format(path) != "armnn":
        raise UsageError(f"{path} is no .armnn file; give the source model first, and the converted file last")
    return open_source(path).build()


def _parse_like(written: Network, path: PathLike, options: SourceOptions) -> tuple[Source, Network]:
    """The source, cut and shaped as the file is wherever the user does not say how."""
    source = open_source(path, **options)
    if source.model is None:
        return source, source.build()
    implied = _implied_options(written, source.model)
    stated = {key for key, value in options.items() if value} | ({"input_shapes"} if options.get("dims") else set())
    adopted = {key: value for key, value in implied.items() if key not in stated}
    if adopted.keys() & {"input_names", "output_names"}:
        source = open_source(path, **{**options, **adopted})  # type: ignore[arg-type]
    else:
        source = dataclasses.replace(source, options=dataclasses.replace(source.options, **adopted))  # type: ignore[arg-type]
    try:
        return source, source.build()
    except UsageError as error:
        if stated & {"input_names", "output_names", "input_shapes"}:
            raise
        way_out = "If it was converted with --signature or --expose-state, pass the same here."
        raise MismatchError(f"the file does not fit the source: {error}", way_out=way_out) from error


def _implied_options(written: Network, model: SourceModel) -> SourceOptions:
    own_inputs = {model.binding_name(name, True): name for name in model.inputs}
    own_outputs = {model.binding_name(name, False) for name in model.outputs}
    shapes = {own_inputs.get(layer.name, layer.name): layer.bound_info.shape for layer in written.inputs}
    # A file has no scalars, so a shape of [1] may stand for one.
    declared = {name: model.declared(name) for name in model.inputs if shapes.get(name) == (1,)}
    scalars = {name for name, tensor in declared.items() if tensor and tensor.shape is not None and not tensor.shape}
    implied = SourceOptions(input_shapes={name: shape for name, shape in shapes.items() if name not in scalars})
    if cuts := [layer.name for layer in written.inputs if layer.name not in own_inputs]:
        implied["input_names"] = cuts
    if (ends := [layer.name for layer in written.outputs]) and set(ends) != own_outputs:
        implied["output_names"] = ends
    return implied


def _find_device_outputs(
    written: Network, actual: Mapping[str, SampleSource] | SampleSource | None
) -> list[SampleReaders]:
    if not (sources := by_name(actual)):
        return []
    infos = {layer.name: layer.bound_info for layer in written.outputs}
    returned = SampleFinder(infos, "output").find(sources)
    if missing := infos.keys() - returned[0].keys():
        raise UsageError(f"--actual needs every output, but lacks {', '.join(map(repr, sorted(missing)))}")
    return returned
