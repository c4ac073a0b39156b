"""armconv.quantize."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast

from armconv.errors import UsageError
from armconv.files import PathLike, check_outputs, write_file
from armconv.graph import Network
from armconv.interface.options import BindingOptions, take_binding_changes
from armconv.pipeline.advice import advising
from armconv.pipeline.compiling import compile_network, prepare
from armconv.pipeline.goal import Goal
from armconv.pipeline.sources import ModelLike, Source, SourceOptions, open_source
from armconv.progress import Progress, silent, track
from armconv.quantizer.histogram import METHODS
from armconv.quantizer.losses import measure_outputs, rank_losses, with_reference_outputs
from armconv.quantizer.naming import label
from armconv.quantizer.quantization import Quantizer, Settings
from armconv.quantizer.schemes import SCHEMES
from armconv.quantizer.search import count_losses_to_keep_float, layers_of
from armconv.quantizer.static_ranges import FIXED_RANGES_WARNING, read_ranges
from armconv.report.tensors import Binding, describe_bindings
from armconv.runtime.cost import weight_bytes
from armconv.samples import Range, SampleOptions, Samples, SampleSources, by_name, load_samples
from armconv.samples.sample_table import read_sample_table
from armconv.serializer import deserialize
from armconv.targets import DEFAULT_RELEASE, Target
from armconv.verification.metrics import Metrics

_LOSSES_REPORTED = 5
_POOR_SNR_DB = 10


class QuantizationOptions(SourceOptions, BindingOptions, total=False):
    """The keyword arguments that say how `quantize` reads and binds its model."""


@dataclass(frozen=True)
class OutputQuality:
    """How close one output is to the float model's, on the calibration samples."""

    name: str
    snr_db: float
    cosine: float


@dataclass(frozen=True)
class LayerLoss:
    """The worst output's signal-to-noise ratio when only these layers are quantized."""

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
    _check_sources_of_ranges(has_samples, ranges is not None, fixed_ranges, min_snr)
    settings = Settings(
        scheme=_check_choice(scheme, SCHEMES, "scheme"),
        target=Target(target, backend),
        method=_check_choice(method, METHODS, "method"),
        quantized_io=quantized_io,
        keep_float=[keep_float] if isinstance(keep_float, str) else keep_float,
        ranges={} if ranges is None else read_ranges(ranges),
        fixed_ranges=fixed_ranges,
    )
    changes = take_binding_changes(options, mean, std, bgr, has_samples=True)
    opened = open_source(source, **cast(SourceOptions, options))
    parsed = changes.apply(opened.build(Goal(settings.target, change_bindings=changes.apply)))
    loaded = _load_calibration(parsed, sample_options) if has_samples else None
    ranges_file = [Path(ranges)] if isinstance(ranges, str | os.PathLike) else []
    check_outputs([output], [*opened.files_read, *ranges_file, *(loaded.files if loaded else ())])
    return _quantize(opened, parsed, Path(output), settings, loaded, progress, min_snr)


def quantize_from_table(
    source: Path, output: Path, table: Path | None, scheme: str, quantized_io: bool, target: str, progress: Progress
) -> QuantizationReport:
    """Quantize as the old ArmnnQuantizer did: on the samples that its CSV lists or, without one, with fixed ranges."""
    settings = Settings(scheme, Target(target), quantized_io=quantized_io, fixed_ranges=table is None)
    opened = open_source(source)
    parsed = opened.build()
    samples = read_sample_table(table, parsed) if table else None
    check_outputs([output], [*opened.files_read, *(samples.files if samples else ())])
    return _quantize(opened, parsed, output, settings, samples, progress)


def _check_choice(name: str, choices: Mapping[str, object], what: str) -> str:
    if name not in choices:
        raise UsageError(f"{name!r} is not a {what}; choose from {', '.join(choices)}")
    return name


def _check_sources_of_ranges(samples: bool, ranges: bool, fixed: bool, min_snr: float | None) -> None:
    if not (samples or ranges or fixed):
        raise UsageError(
            "quantizing needs the range of each tensor: pass --calibration with some typical inputs (32 will do), "
            "or --ranges with a file of ranges. --fixed-ranges guesses them, as Arm NN's old quantizer did"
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
    settings: Settings,
    samples: Samples | None,
    progress: Progress,
    min_snr: float | None = None,
) -> QuantizationReport:
    quantizer = Quantizer(parsed, settings, samples, progress)
    losses = rank_losses(quantizer.plan(), samples, progress) if samples else []
    float_count = 0
    with advising(source, Goal(settings.target), rebuild=quantizer.build):
        if samples and min_snr is not None:
            float_count = count_losses_to_keep_float(quantizer, losses, samples, min_snr, prepare, progress)
        compiled = compile_network(quantizer.build(layers_of(losses[:float_count])), quantizer.target)
    quality = {}
    if samples:
        expected = with_reference_outputs(parsed, track(progress, "measuring", samples))
        quality = measure_outputs(deserialize(compiled.data), expected)
    write_file(output, compiled.data)
    return QuantizationReport(
        source=source.name,
        output=str(output),
        target=settings.target.release,
        backend=settings.target.backend,
        scheme=settings.scheme,
        method=settings.method if samples else None,
        sample_count=samples.count if samples else 0,
        inputs=describe_bindings(compiled.network.inputs),
        outputs=describe_bindings(compiled.network.outputs),
        layer_count=compiled.layer_count,
        size_bytes=len(compiled.data),
        source_bytes=_source_bytes(source, parsed),
        quality=[OutputQuality(name, metrics.snr_db, metrics.cosine) for name, metrics in quality.items()],
        worst_layers=[
            LayerLoss(list(dict.fromkeys(map(label, loss.layers))), loss.snr_db, rank < float_count)
            for rank, loss in enumerate(losses[: float_count + _LOSSES_REPORTED])
        ],
        notes=compiled.network.notes,
        warnings=[FIXED_RANGES_WARNING] if settings.fixed_ranges else _warnings(quality),
    )


def _source_bytes(source: Source, parsed: Network) -> int:
    if source.network is not None:
        return weight_bytes(parsed)
    return sum(file.stat().st_size for file in set(source.model_files))


def _warnings(quality: Mapping[str, Metrics]) -> list[str]:
    return [
        f"The output {name!r} has a signal-to-noise ratio of only {metrics.snr_db:.1f} dB. Try --min-snr."
        for name, metrics in quality.items()
        if metrics.snr_db < _POOR_SNR_DB
    ]
