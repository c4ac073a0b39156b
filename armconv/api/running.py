"""armconv.run, and the summary of its outputs that the command prints."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from armconv.accuracy.metrics import class_count
from armconv.accuracy.verification.references import Reference
from armconv.api.report.tensors import Binding, describe_bindings
from armconv.api.requests import takes
from armconv.api.requests.run import RunRequest
from armconv.api.sessions.session import Session
from armconv.api.sources.contents import read_contents
from armconv.api.sources.opening import Source, copy_with_tensor_infos, open_source
from armconv.api.sources.parsing import goal_for, parse
from armconv.armnn.device.connecting import connect
from armconv.armnn.device.options import DeviceOptions, choose_device
from armconv.base.errors import UsageError
from armconv.base.files import check_outputs, write_file
from armconv.base.options.groups import SamplingOptions, TargetOptions
from armconv.base.progress import Progress, begin_stage, track
from armconv.frontend.samples import Feeds, Samples, load_samples
from armconv.frontend.samples.tensor_files import archive_bytes
from armconv.ir import runtime
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.runtime.cost import MAX_LIVE_BYTES, check_affordable
from armconv.ir.runtime.execution import bind_inputs
from armconv.parsers.padded_lengths import check_fit

_FIRST_VALUES = 8
_TOP_CLASSES = 5


@dataclass(frozen=True)
class OutputSummary:
    """One output in one sample, in real values. The statistics are of the finite ones, and NaN if there are none."""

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
    """What the command `run` prints."""

    file: str
    samples: str
    inputs: list[Binding]
    outputs: list[Binding]
    results: list[OutputSummary]
    saved: str | None
    notes: list[str]
    # What ran it: the reference runtime, or backends of the real Arm NN.
    engine: str


@dataclass(frozen=True)
class _Engine:
    """A network, and what runs one inference of it."""

    title: str
    network: Network
    compute: Callable[[Mapping[str, ArrayLike]], dict[str, Array]]

    def infer(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs of one inference. Raises UsageError if they did not fit the file's --max-length."""
        outputs = self.compute(feeds)
        check_fit(self.network, outputs)
        return outputs


@takes(RunRequest)
def run(request: RunRequest) -> dict[str, Array]:
    """Run a model on the reference runtime or, with `on`, on the real Arm NN, and return its outputs by name.

    Arrays by name are the inputs of exactly one inference, unless `samples` is given. Anything else is read as by
    `verify`, with random values for the inputs that are missing; several samples give outputs with an axis in front.
    Quantized tensors go in and come out as their stored integers. `save` is an .npz file for the outputs.
    """
    source = open_source(request.network, request)
    with _start_engine(source, request) as engine:
        if _is_one_inference(request):
            request.refuse(SamplingOptions.declared(), "on the arrays of one inference")
            check_outputs([request.save], source.files_read)
            outputs = engine.infer(request.inputs)
        else:
            loaded = _load(source, engine.network, request)
            _check_outputs_fit_memory(engine.network, loaded)
            outputs = _stack(list(map(engine.infer, loaded)))
    if request.save is not None:
        write_file(request.save, archive_bytes(outputs))
    return outputs


def run_and_summarize(request: RunRequest, progress: Progress) -> RunReport:
    """Run a model as `run` does, but keep only a summary of each output, unless they are to be saved."""
    begin_stage(progress, "reading")
    source = open_source(request.network, request)
    save = request.save
    results = []
    to_save = []
    with _start_engine(source, request) as engine:
        network = engine.network
        samples = _load(source, network, request)
        if save is not None:
            _check_outputs_fit_memory(network, samples)
        for index, feeds in enumerate(track(progress, "running", samples)):
            outputs = engine.infer(feeds)
            results += [_summarize(layer, index, outputs[layer.name]) for layer in network.outputs]
            if save is not None:
                to_save.append(outputs)
    if save is not None:
        write_file(save, archive_bytes(_stack(to_save)))
    return RunReport(
        file=source.name,
        samples=samples.description,
        inputs=describe_bindings(network.inputs),
        outputs=describe_bindings(network.outputs),
        results=results,
        saved=None if save is None else str(save),
        notes=network.notes,
        engine=engine.title,
    )


@contextlib.contextmanager
def _start_engine(source: Source, request: RunRequest) -> Iterator[_Engine]:
    """Start the reference runtime or the device. For a device, a model is first converted for the release there."""
    device = choose_device(request, made_for=source.provenance, needs=source.file_target)
    if device is None:
        network = _runnable(source)
        yield _Engine(Reference.title, network, functools.partial(runtime.run, network))
        return
    made_for = TargetOptions()
    if not source.armnn_file:
        with connect(device) as connected:
            made_for = TargetOptions(target=connected.description.release)
    contents = read_contents(source, goal_for(made_for, source.provenance))
    network = contents.network
    outputs = [layer.name for layer in network.outputs]
    # The timeout gives Arm NN a process of its own, so that a crash is a finding.
    options = {**request.given(DeviceOptions), "device_timeout": device.timeout}
    with Session(source.armnn_file or bytes(contents.data), **options) as session:
        for note in session.notes:
            network.note(note)
        yield _Engine(session.title, network, lambda feeds: session.run(bind_inputs(network, feeds), outputs))


def _is_one_inference(request: RunRequest) -> bool:
    """Whether the inputs are arrays by name, and no number of samples is given."""
    if request.samples is not None or "inputs" not in request.given(RunRequest):
        return False
    return all(name and not isinstance(value, Path) for name, value in request.inputs.items())


def _runnable(source: Source) -> Network:
    """The network to run. A caller's is copied only if it lacks tensor infos, since `run` is often called in a loop."""
    if source.network is None:
        return parse(source)
    if all(slot.is_info_set for layer in source.network for slot in layer.outputs):
        return source.network
    return copy_with_tensor_infos(source.network)


def _load(source: Source, network: Network, request: RunRequest) -> Samples:
    if request.on is None:
        check_affordable(network, "Cut the model, or give it smaller input shapes.")
    samples = load_samples(network, request)
    check_outputs([request.save], [*source.files_read, *samples.files])
    return samples


def _check_outputs_fit_memory(network: Network, samples: Samples) -> None:
    if len(samples) * sum(layer.bound_info.nbytes for layer in network.outputs) > MAX_LIVE_BYTES:
        raise UsageError(f"the outputs to save take more than {MAX_LIVE_BYTES >> 30} GiB; pass fewer --samples")


def _stack(samples: Sequence[Feeds]) -> dict[str, Array]:
    """The outputs of one sample as they are, or those of several along a new first axis."""
    if len(samples) == 1:
        return dict(samples[0])
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def _summarize(layer: Layer, sample: int, stored: Array) -> OutputSummary:
    info = layer.bound_info
    real = runtime.decode(np.atleast_1d(stored), info).ravel()
    finite = real[np.isfinite(real)]
    best = np.argsort(-real, kind="stable")[:_TOP_CLASSES] if class_count(info) == real.size else ()
    return OutputSummary(
        name=layer.name,
        sample=sample,
        minimum=float(finite.min()) if finite.size else math.nan,
        maximum=float(finite.max()) if finite.size else math.nan,
        mean=float(finite.mean(dtype=np.float64)) if finite.size else math.nan,
        not_finite=real.size - finite.size,
        first_values=list(map(float, real[:_FIRST_VALUES])),
        top=[(int(index), float(real[index])) for index in best],
    )
