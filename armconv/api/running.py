"""armconv run: a model's outputs on the reference runtime, summed up or saved."""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from armconv import runtime
from armconv.api.bindings import Binding, describe_bindings
from armconv.api.pipeline import Progress, silent
from armconv.api.sources import SourceOptions, open_source
from armconv.errors import UsageError
from armconv.files import PathLike, check_destination, write_file
from armconv.graph import Array, Layer
from armconv.runtime.cost import MAX_LIVE_BYTES, check_affordable
from armconv.samples import SampleOptions, load_samples
from armconv.verification.metrics import class_count

_FIRST_VALUES = 8
_TOP_CLASSES = 5


@dataclass(frozen=True)
class OutputSummary:
    """In real values. The statistics are of the finite ones, and NaN if there are none."""

    name: str
    sample: int
    minimum: float
    maximum: float
    mean: float
    not_finite: int
    first_values: list[float]
    # The best classes and their scores, if the output looks like one row of class scores.
    top: list[tuple[int, float]]


@dataclass(frozen=True)
class RunReport:
    file: str
    samples: str
    inputs: list[Binding]
    outputs: list[Binding]
    results: list[OutputSummary]
    saved: str | None
    notes: list[str]


def run_model(
    path: PathLike,
    samples: SampleOptions,
    save: PathLike | None = None,
    progress: Progress = silent,
    **options: Unpack[SourceOptions],
) -> RunReport:
    """`save` gets the stored values of each output, with an axis in front if there are several samples."""
    progress("reading")
    source = open_source(path, **options)
    network = source.build()
    check_affordable(network, "Run a part of the model, or smaller input shapes.")
    feeds = load_samples(network, samples)
    if save is not None:
        given = samples.inputs.values() if isinstance(samples.inputs, Mapping) else ()
        check_destination(Path(save), [*source.files, *(file for file in given if isinstance(file, Path))])
        if len(feeds) * sum(layer.bound_info.nbytes for layer in network.outputs) > MAX_LIVE_BYTES:
            raise UsageError(f"the outputs to save take more than {MAX_LIVE_BYTES >> 30} GiB; pass fewer --samples")
    results, kept = [], []
    for index, sample in enumerate(feeds):
        progress(f"running sample {index + 1} of {len(feeds)}")
        outputs = runtime.run(network, sample)
        results += [_summarize(layer, index, outputs[layer.name]) for layer in network.outputs]
        kept += [outputs] if save is not None else []
    if save is not None:
        write_file(Path(save), _archive(kept))
    bindings = describe_bindings(network.inputs), describe_bindings(network.outputs)
    return RunReport(
        str(path), feeds.description, *bindings, results, None if save is None else str(save), network.notes
    )


def _summarize(layer: Layer, sample: int, stored: Array) -> OutputSummary:
    info = layer.bound_info
    real = runtime.decode(np.atleast_1d(stored), info).ravel()
    usable = real[np.isfinite(real)]
    statistics = (usable.min(), usable.max(), usable.mean(dtype=np.float64)) if usable.size else (math.nan,) * 3
    minimum, maximum, mean = map(float, statistics)
    best = np.argsort(-real, kind="stable")[:_TOP_CLASSES] if class_count(info) == real.size else ()
    top = [(int(index), float(real[index])) for index in best]
    first = list(map(float, real[:_FIRST_VALUES]))
    return OutputSummary(layer.name, sample, minimum, maximum, mean, real.size - usable.size, first, top)


def _archive(samples: Sequence[Mapping[str, Array]]) -> memoryview:
    """An .npz file. numpy.savez would take an output named "file" for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, first in samples[0].items():
            # A name such as ../x or /x must not unpack outside its folder.
            key = re.sub(r"(?<![^/\\])\.\.(?![^/\\])|^[/\\]", "_", name)
            while key != name and (key in samples[0] or f"{key}.npy" in archive.NameToInfo):
                key += "_"
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as member:
                np.save(member, np.stack([sample[name] for sample in samples]) if len(samples) > 1 else first)
    return buffer.getbuffer()
