"""convert's own check: the file, read back, against the graph as it was parsed."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.errors import ConversionError, MismatchError, UsageError
from armconv.graph import Layer, Network, names
from armconv.runtime import run
from armconv.runtime.cost import check_affordable
from armconv.samples import Feeds, SampleOptions, load_samples
from armconv.samples.random_inputs import TAMER_RANGES, Range
from armconv.verification.bindings import binding_differences
from armconv.verification.checkpoints import pair_outputs, pair_tensors, stretch_precisions
from armconv.verification.limits import Precision, float_precision
from armconv.verification.tracing import NetworkReference, Step, Tracer, recode
from armconv.wording import counted

_WAY_OUT = "To write the file without running it, pass --no-check."
# A small network gets a second sample, which reaches the bounds of activations such as ReLU6.
_WIDE_RANGE = (-16.0, 16.0)
_SMALL_LAYERS, _SMALL_VALUES = 2000, 10**7


@dataclass(frozen=True)
class ReadBackCheck:
    compared: str
    samples: int = 0
    # Tensors inside the network, besides the outputs.
    tensors: int = 0


def check_read_back(original: Network, written: Network, *, float16: bool = False) -> ReadBackCheck:
    """Raise MismatchError, naming the layer, unless the two compute the same. With `float16`, the file may round."""
    if differences := binding_differences(original, written):
        raise MismatchError(f"the file, read back, is not the graph as parsed: {'; '.join(differences)}")
    if idle := next((layer for layer in original if _has_no_kernel(layer)), None):
        return ReadBackCheck(f"only the file's inputs and outputs, as nothing runs the {idle}")
    cost = check_affordable(original, _WAY_OUT)
    check_affordable(written, _WAY_OUT)
    comparison = _Comparison(original, written, float16)
    floats = [layer.name for layer in original.inputs if layer.bound_info.dtype.is_float]
    try:
        comparison.run_on_any([{}, *({"": limits} for limits in TAMER_RANGES)])
    except MemoryError as error:
        # The budget is for one inference, and comparing holds several copies of a tensor.
        raise ConversionError("there is not enough memory to check the model", way_out=_WAY_OUT) from error
    if floats and not float16 and len(original) <= _SMALL_LAYERS and cost.values <= _SMALL_VALUES:
        comparison.run(dict.fromkeys(floats, _WIDE_RANGE))
    tensors = len(comparison.checkpoints) - len(written.outputs)
    compared = (
        f"the file, read back, agrees with the graph as parsed at {counted(len(written.outputs), 'output')} and "
        f"{counted(tensors, 'inner tensor')}, on {counted(comparison.samples, 'random sample')}; "
        "both ran on armconv's reference runtime"
    )
    return ReadBackCheck(compared, comparison.samples, tensors)


def _has_no_kernel(layer: Layer) -> bool:
    return not layer.kind.has_kernel and not isinstance(layer.kind, layers.Input | layers.Output)


def _has_lasting_name(layer: Layer) -> bool:
    """The steps of a network that was read from a file were numbered by an earlier run, so new ones may clash."""
    return layer.source is not None or not names.is_step(layer.name)


class _Comparison:
    def __init__(self, original: Network, written: Network, float16: bool) -> None:
        self._original, self._written = original, written
        self.checkpoints = [*pair_tensors(original, written, _has_lasting_name), *pair_outputs(original, written)]
        allowed = float_precision if float16 else lambda _: Precision.FLOAT32
        precisions = stretch_precisions(self.checkpoints, (original, float_precision), (written, allowed))
        self._tracer = Tracer(written, precisions)
        self.samples = 0

    def run_on_any(self, choices: list[dict[str, Range]]) -> None:
        failures = []
        for ranges in choices:
            # A quantized input may have no value in the range.
            with contextlib.suppress(UsageError):
                if (failure := self.run(ranges)) is None:
                    return
                failures.append(failure)
        raise ConversionError(f"the model does not run on random inputs: {failures[0]}", way_out=_WAY_OUT)

    def run(self, ranges: Mapping[str, Range]) -> ConversionError | None:
        """Returns why the original itself does not run on these inputs, if so."""
        feeds = load_samples(self._original, SampleOptions(seed=self.samples, ranges=ranges))[0]
        try:
            fault = self._first_fault(feeds)
        except ConversionError as error:
            try:
                run(self._original, feeds)
            except ConversionError as original_error:
                return original_error
            raise MismatchError(f"the file, read back, fails where the graph as parsed runs: {error}") from error
        if fault and fault.checkpoint.written.info.dtype.is_integer and np.abs(fault.expected * 1.0).max() > 2**24:
            problem = (
                "holds integers above 2**24, and Arm NN can only compute it in float32, which loses their last bits"
            )
            raise ConversionError(f"{fault.checkpoint.name!r} {problem}")
        if fault:
            raise MismatchError(self._describe(fault), way_out="This is a fault in armconv. Try --no-optimize.")
        self.samples += 1
        return None

    def _first_fault(self, feeds: Feeds) -> Step | None:
        infos = {layer.name: layer.bound_info for layer in self._original.inputs}
        bound = {x.name: recode(feeds[x.name], infos[x.name], x.bound_info) for x in self._written.inputs}
        steps = self._tracer.run(bound, NetworkReference(self._original, feeds, self.checkpoints))
        return next((step for step in steps if not step.agrees), None)

    def _describe(self, fault: Step) -> str:
        point = fault.checkpoint
        limit = self._tracer.limit(point).describe(point.written.info)
        where = f"first at {point.name!r} ({point.operator}): {fault.describe()} (limit: {limit})"
        return f"the file, read back, differs from the graph as parsed, {where}"
