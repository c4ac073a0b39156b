"""armconv.quantize."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast

from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.sources.advice import advising
from armconv.api.sources.opening import ModelLike, Source, SourceOptions, open_source
from armconv.base.errors import UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.progress import Progress, silent
from armconv.base.targets import DEFAULT_RELEASE, Target
from armconv.compiler.goal import Goal
from armconv.compiler.precision.naming import label
from armconv.compiler.quantizer.compiling import Quantized, compile_quantized
from armconv.compiler.quantizer.histogram import METHODS
from armconv.compiler.quantizer.losses import worst_ratio_db
from armconv.compiler.quantizer.quality import OutputQuality
from armconv.compiler.quantizer.quantization import Quantizer, Settings
from armconv.compiler.quantizer.schemes import SCHEMES, WEIGHTS_ONLY
from armconv.compiler.quantizer.static_ranges import FIXED_RANGES_WARNING, read_ranges
from armconv.frontend.interface.options import BindingOptions, take_binding_changes
from armconv.frontend.samples import Range, SampleOptions, Samples, SampleSources, by_name, load_samples
from armconv.frontend.samples.sample_table import read_sample_table
from armconv.ir.graph import Network
from armconv.ir.runtime.cost import weight_bytes

_LOSSES_REPORTED = 5
_POOR_SNR_DB = 10
_DETECTIONS_NOTE = (
    "Detections are compared row by row, so one box more or less looks like a large error. "
    "Go by the figures from before suppression."
)


class QuantizationOptions(SourceOptions, BindingOptions, total=False):
    """The keyword arguments that say how `quantize` reads and binds its model."""


@dataclass(frozen=True)
class LayerLoss:
    """The worst output's signal-to-noise ratio with only these layers' share of the file's noise.

    For layers that were kept float, it is the ratio that quantizing them alone gave.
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
    # None without samples, as `quality` and `worst_layers` are then empty.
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
    # How many of the samples were not calibrated on. `quality` is measured on those or, if there are none, on all.
    held_out_count: int = 0
    # Estimates, in instructions on CpuAcc, for this file and for the one that `convert` would write. For the backend
    # GpuAcc they weigh its kernel launches and their work, and only their ratio means anything.
    device_cost: float | None = None
    float_device_cost: float | None = None


def quantize(
    source: ModelLike,
    output: PathLike,
    *,
    calibration: SampleSources | None = None,
    samples: int | None = None,
    seed: int = 0,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    scheme: str = "int8",
    method: str = "mse",
    ranges: PathLike | Mapping[str, Sequence[float]] | None = None,
    fixed_ranges: bool = False,
    quantized_io: bool = False,
    quantized_input: bool = False,
    quantized_output: bool = False,
    keep_float: Sequence[str] = (),
    min_snr: float | None = None,
    target: str = DEFAULT_RELEASE,
    backend: str | None = None,
    progress: Progress = silent,
    **options: Unpack[QuantizationOptions],
) -> QuantizationReport:
    """Quantize a float model to a .armnn file, or raise ArmconvError and write nothing.

    `calibration` is a file, a folder or an array of samples, or one of those for each input, by its name. `samples`
    limits their number. `progress` is called with a stage's name, how many of its steps are done, and how many it has.
    """
    sample_options = SampleOptions(calibration, samples, seed, input_ranges or {}, mean, std, bgr)
    has_samples = bool(by_name(calibration))
    settings = Settings(
        scheme=_check_choice(scheme, [*SCHEMES, WEIGHTS_ONLY], "scheme"),
        method=_check_choice(method, METHODS, "method"),
        quantized_input=quantized_io or quantized_input,
        quantized_output=quantized_io or quantized_output,
        keep_float=[keep_float] if isinstance(keep_float, str) else keep_float,
        ranges={} if ranges is None else read_ranges(ranges),
        fixed_ranges=fixed_ranges,
        min_snr=min_snr,
    )
    _check_sources_of_ranges(settings, has_samples, ranges is not None)
    changes = take_binding_changes(options, mean, std, bgr, input_ranges, has_samples=True)
    goal = Goal(Target(target, backend), change_bindings=changes.apply)
    opened = open_source(source, **cast(SourceOptions, options))
    parsed = changes.apply(opened.build(goal))
    loaded = _load_calibration(parsed, sample_options) if has_samples else None
    ranges_file = [Path(ranges)] if isinstance(ranges, str | os.PathLike) else []
    check_outputs([output], [*opened.files_read, *ranges_file, *(loaded.files if loaded else ())])
    return _quantize(opened, parsed, Path(output), goal, settings, loaded, progress)


def quantize_from_table(
    source: Path, output: Path, table: Path | None, scheme: str, quantized_io: bool, target: str, progress: Progress
) -> QuantizationReport:
    """Quantize as the old ArmnnQuantizer did: on the samples that its CSV lists or, without one, with fixed ranges."""
    settings = Settings(scheme, quantized_input=quantized_io, quantized_output=quantized_io, fixed_ranges=table is None)
    goal = Goal(Target(target))
    opened = open_source(source)
    parsed = opened.build()
    samples = read_sample_table(table, parsed) if table else None
    check_outputs([output], [*opened.files_read, *(samples.files if samples else ())])
    return _quantize(opened, parsed, output, goal, settings, samples, progress)


def _check_choice(name: str, choices: Collection[str], what: str) -> str:
    if name not in choices:
        raise UsageError(f"{name!r} is not a {what}; choose from {', '.join(choices)}")
    return name


def _check_sources_of_ranges(settings: Settings, samples: bool, ranges: bool) -> None:
    fixed = settings.fixed_ranges
    min_snr = settings.min_snr
    if settings.scheme == WEIGHTS_ONLY:
        if ranges or fixed or settings.quantized_input or settings.quantized_output:
            raise UsageError(
                f"--scheme {WEIGHTS_ONLY} leaves every activation float, so it takes no ranges, and no quantized "
                "inputs or outputs"
            )
    elif not (samples or ranges or fixed):
        raise UsageError(
            "quantizing needs the range of each tensor: pass --calibration with some typical inputs (32 will do), "
            "or --ranges with a file of ranges. --fixed-ranges guesses them, as Arm NN's old quantizer did, "
            f"and --scheme {WEIGHTS_ONLY} needs none"
        )
    if samples and fixed:
        raise UsageError("--fixed-ranges is for when there are no samples; pass it or --calibration, not both")
    if min_snr is not None and not (samples and math.isfinite(min_snr)):
        raise UsageError("--min-snr takes a finite number of decibels, and needs --calibration to measure them")


def _load_calibration(network: Network, options: SampleOptions) -> Samples:
    samples = load_samples(network, options)
    missing = [name for name in samples.random_inputs if name not in network.record.draws]
    if missing:
        raise UsageError(f"calibration needs real values for every input, but has none for {missing[0]!r}")
    return samples


def _quantize(
    source: Source,
    parsed: Network,
    output: Path,
    goal: Goal,
    settings: Settings,
    samples: Samples | None,
    progress: Progress,
) -> QuantizationReport:
    with advising(source, goal):
        quantizer = Quantizer(parsed, goal, settings, samples, progress)
    with advising(source, goal, rebuild=quantizer.build):
        result = compile_quantized(quantizer, progress)
    compiled = result.compiled
    held_out = quantizer.held_out_samples
    notes = compiled.network.notes
    if len(result.judged) < len(result.quality):
        notes = [*notes, _DETECTIONS_NOTE]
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
        warnings=[FIXED_RANGES_WARNING] if settings.fixed_ranges else _warnings(result.judged),
        held_out_count=held_out.count if held_out else 0,
        device_cost=result.cost,
        float_device_cost=result.float_cost,
    )


def _worst_layers(result: Quantized) -> list[LayerLoss]:
    return [
        LayerLoss(list(dict.fromkeys(map(label, loss.layers))), worst_ratio_db(loss.noise), kept_float)
        for group, kept_float in ((result.avoided_losses, True), (result.remaining_losses, False))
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
