"""armconv.quantize."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from armconv.accuracy.quality import OutputQuality
from armconv.accuracy.tasks import Task
from armconv.accuracy.tasks.scores import Accuracy, Metric, Scores
from armconv.api.evaluation import Evaluation
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.requests import takes
from armconv.api.requests.quantize import QuantizeRequest
from armconv.api.sources.opening import Source, open_source
from armconv.api.sources.parsing import advising, goal_for, parse
from armconv.api.sources.provenance import record_source
from armconv.armnn.costs.memory import peak_bytes_by_backend
from armconv.base.errors import UsageError
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.base.options.groups import (
    WEIGHTS_ONLY,
    QuantizerOptions,
    SampleOptions,
    TargetOptions,
)
from armconv.base.progress import Progress
from armconv.base.wording import counted
from armconv.compiler.goal import Goal
from armconv.compiler.precision.naming import label
from armconv.compiler.quantizer.compiling import Quantized, Remedy, compile_quantized
from armconv.compiler.quantizer.losses import worst_ratio_db
from armconv.compiler.quantizer.quantization import Quantizer
from armconv.compiler.quantizer.static_ranges import FIXED_RANGES_WARNING
from armconv.frontend.samples import Samples, load_samples
from armconv.frontend.samples.loading import refuse_unused_picture_options
from armconv.frontend.samples.sample_table import read_sample_table
from armconv.frontend.samples.sequences import CALIBRATION_STEPS
from armconv.ir.graph import Network
from armconv.ir.runtime.cost import weight_bytes

_LOSSES_REPORTED = 5
_POOR_SNR_DB = 10
_DETECTIONS_NOTE = (
    "A signal-to-noise ratio compares detections in order, so one box more or less looks like a large error. "
    "Go by the matched detections, and by the ratios from before suppression."
)


@dataclass(frozen=True)
class LayerLoss:
    """The worst output's signal-to-noise ratio with only these layers' share of the file's noise.

    For layers that were kept float, which come last, it is the ratio that quantizing them alone gave.
    """

    layers: list[str]
    snr_db: float
    kept_float: bool


@dataclass(frozen=True)
class QuantizationReport:
    """What `quantize` wrote, and what quantizing lost. For a Network, `source_bytes` is the size of its weights."""

    source: str
    output: str
    target: str
    scheme: str
    # None without calibration samples.
    method: str | None
    sample_count: int
    inputs: list[Binding]
    outputs: list[Binding]
    layer_count: int
    size_bytes: int
    source_bytes: int
    quality: list[OutputQuality]
    worst_layers: list[LayerLoss]
    notes: list[str]
    warnings: list[str]
    backend: str | None = None
    # `quality` is measured on the test samples, or else on those that were held out of calibration, or else on all.
    held_out_count: int = 0
    test_count: int = 0
    # Estimates on `cost_backend`, for this file and for the one that `convert` would write. Only their ratio counts.
    device_cost: float | None = None
    float_device_cost: float | None = None
    cost_backend: str | None = None
    accuracy: Accuracy | None = None
    metric: Scores | None = None
    # None if no layer was found whose keeping float gains anything.
    remedy: Remedy | None = None
    # By backend, the estimated peak of what Arm NN takes for the file, its first inference included.
    memory_bytes: dict[str, int] = field(default_factory=dict)


@takes(QuantizeRequest)
def quantize(request: QuantizeRequest) -> QuantizationReport:
    """Quantize a float model to a .armnn file, or raise ArmconvError and write nothing.

    By default the file is beside the model, with the scheme in its name.
    `calibration` is a file, a folder or an array of samples, or one of those for each input, by its name. `samples`
    limits their number. `progress` is called with a stage's name, how much of its work is done, and how much it has.
    `test_inputs` are other samples, for the report alone. `metric` gets their outputs, by sample and then by output,
    once from the float model and once from the file, and returns a number.
    `target`, `backend`, `cpu` and `task` default to those that a .armnn file was made for.
    """
    opened = open_source(request.source, request)
    output = opened.default_output(f".{request.scheme}.armnn") if request.output is None else Path(request.output)
    goal = goal_for(request, opened.provenance)
    parsed = goal.change_bindings(parse(opened, goal))
    samples, tests = _load_samples(parsed, request)
    ranges_file = [request.ranges] if isinstance(request.ranges, Path) else []
    sample_files = [file for each in (samples, tests) if each for file in each.files]
    files_read = [*opened.files_read, *ranges_file, *sample_files, *request.labels, *as_paths(request.costs)]
    check_outputs([output], files_read)
    settings = QuantizerOptions.of(request, task=Task.CLASSIFICATION if request.labels else request.task)
    job = _Job(opened, parsed, output, goal, settings, samples, tests)
    return _quantize(job, request.progress, request.labels, request.metric)


def quantize_from_table(
    source: Path,
    output: Path,
    table: Path | None,
    settings: QuantizerOptions,
    target: TargetOptions,
    progress: Progress,
) -> QuantizationReport:
    """Quantize as the old ArmnnQuantizer did, on the samples that its CSV lists, if there is one."""
    opened = open_source(source)
    goal = goal_for(target, opened.provenance)
    parsed = parse(opened)
    samples = read_sample_table(table, parsed) if table else None
    check_outputs([output], [*opened.files_read, *(samples.files if samples else ())])
    return _quantize(_Job(opened, parsed, output, goal, settings, samples), progress)


def _load_samples(network: Network, request: QuantizeRequest) -> tuple[Samples | None, Samples | None]:
    """The calibration samples, and the test samples."""

    def load(what: str, options: SampleOptions) -> Samples | None:
        if not options.inputs:
            return None
        samples = load_samples(network, options, default_steps=CALIBRATION_STEPS, shares_options=True)
        missing = [name for name in samples.random_inputs if name not in network.record.draws]
        if missing:
            raise UsageError(f"{what} needs real values for every input, but has none for {missing[0]!r}")
        for note in samples.notes:
            network.note(note)
        return samples

    options = SampleOptions.of(request, inputs=request.calibration)
    samples = load("calibration", options)
    tests = load("--test-input", SampleOptions.of(request, inputs=request.test_inputs, samples=None))
    refuse_unused_picture_options(options, network, [file for each in (samples, tests) if each for file in each.files])
    return samples, tests


class _Job(NamedTuple):
    source: Source
    parsed: Network
    output: Path
    goal: Goal
    settings: QuantizerOptions
    samples: Samples | None
    tests: Samples | None = None


def _quantize(
    job: _Job, progress: Progress, labels: Sequence[Path] = (), metric: Metric | None = None
) -> QuantizationReport:
    source, parsed, output, goal, settings, samples, tests = job
    record_source(parsed, source, settings.scheme, settings)
    made = parsed.record.provenance
    evaluation = Evaluation(parsed, made.task if made else None, tests or samples, labels, metric)
    with advising(source, goal):
        quantizer = Quantizer(parsed, goal, settings, samples, progress, tests)
    with advising(source, goal, rebuild=quantizer.build):
        result = compile_quantized(quantizer, evaluation.wanted, progress)
    scores = evaluation.metric.scores() if evaluation.metric else None
    compiled = result.compiled
    held_out = quantizer.held_out_samples
    notes = [*compiled.network.notes, *evaluation.notes]
    if len(result.judged) < len(result.quality):
        notes.append(_DETECTIONS_NOTE)
    warnings = [FIXED_RANGES_WARNING] if settings.fixed_ranges else _warnings(result.judged)
    write_file(output, compiled.data)
    return QuantizationReport(
        source=source.name,
        output=str(output),
        target=quantizer.goal.target.release,
        backend=quantizer.goal.target.backend,
        scheme=settings.scheme,
        method=settings.method if samples and settings.scheme != WEIGHTS_ONLY else None,
        sample_count=samples.count if samples else 0,
        inputs=describe_bindings(compiled.network.inputs),
        outputs=describe_bindings(compiled.network.outputs),
        layer_count=compiled.layer_count,
        size_bytes=len(compiled.data),
        source_bytes=_source_bytes(source, parsed),
        quality=result.quality,
        worst_layers=_worst_layers(result),
        notes=notes,
        warnings=[*warnings, *_overlap_warnings(samples, tests)],
        held_out_count=held_out.count if held_out else 0,
        test_count=tests.count if tests else 0,
        accuracy=evaluation.accuracy.accuracy() if evaluation.accuracy else None,
        metric=scores,
        remedy=result.remedy,
        memory_bytes=peak_bytes_by_backend(compiled.network, quantizer.goal.target),
        device_cost=result.cost,
        float_device_cost=result.float_cost,
        cost_backend=None if result.cost is None else quantizer.goal.costs.backends[0],
    )


def _worst_layers(result: Quantized) -> list[LayerLoss]:
    return [
        LayerLoss(list(dict.fromkeys(map(label, loss.layers))), worst_ratio_db(loss.noise), kept_float)
        for group, kept_float in ((result.remaining_losses, False), (result.avoided_losses, True))
        for loss in group[:_LOSSES_REPORTED]
    ]


def _source_bytes(source: Source, parsed: Network) -> int:
    if source.network is not None:
        return weight_bytes(parsed)
    return sum(file.stat().st_size for file in set(source.model_files))


def _warnings(quality: Sequence[OutputQuality]) -> list[str]:
    return [
        f"The output {output.name!r} has a signal-to-noise ratio of only {output.snr_db:.1f} dB. Try --min-snr."
        for output in quality
        if output.snr_db < _POOR_SNR_DB
    ]


def _overlap_warnings(samples: Samples | None, tests: Samples | None) -> list[str]:
    if not samples or not tests:
        return []
    shared = {file.resolve() for file in samples.files} & {file.resolve() for file in tests.files}
    if not shared:
        return []
    return [f"--calibration and --test-input share {counted(len(shared), 'file')}, so the figures may flatter."]
