"""convert's own check: the file, read back, against the graph as it was parsed."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.accuracy.limits import Precision, float_precision
from armconv.accuracy.verification.bindings import binding_differences
from armconv.accuracy.verification.comparator import Comparator, retry_on_tamer_ranges
from armconv.accuracy.verification.references import ParsedGraphReference
from armconv.accuracy.verification.structured import StructuredResult, compare_structured
from armconv.accuracy.verification.tracing import SegmentResult
from armconv.base.errors import ConversionError, MismatchError, UsageError
from armconv.base.wording import counted
from armconv.frontend.samples import Feeds, SampleOptions, Samples, load_samples
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.runtime.cost import check_affordable

_WAY_OUT = "To write the file without running it, pass --no-check."
# A small network gets a second sample, which reaches the bounds of activations such as ReLU6.
_WIDE_RANGE = (-16.0, 16.0)
_SMALL_NETWORK_LAYERS = 2000
_SMALL_NETWORK_VALUES = 10**7


@dataclass(frozen=True)
class ReadBackCheck:
    """What convert's own check compared: in words, and in numbers."""

    compared: str
    samples: int = 0
    # Tensors inside the network, besides the outputs.
    tensors: int = 0
    structured_samples: int = 0


def check_read_back(
    original: Network, written: Network, options: SampleOptions | None = None, *, float16: bool = False
) -> ReadBackCheck:
    """Raise MismatchError, naming the layer, unless the two compute the same. With `float16`, the file may round."""
    options = options or SampleOptions()
    if differences := binding_differences(original, written):
        raise MismatchError(f"the file, read back, is not the graph as parsed: {'; '.join(differences)}")
    for layer in original:
        if _has_no_kernel(layer):
            return ReadBackCheck(f"only the file's inputs and outputs, as nothing runs the {layer}")
    cost = check_affordable(original, _WAY_OUT)
    check_affordable(written, _WAY_OUT)
    precision_in_file = float_precision if float16 else lambda _: Precision.FLOAT32
    comparator = Comparator(ParsedGraphReference(original), written, precision_in_file)
    try:
        samples = _check_own_samples(comparator, options) if options.inputs else _check_noise(comparator, options)
    except MemoryError as error:
        # The limit on memory is for one inference, and comparing holds several copies of a tensor.
        raise ConversionError("there is not enough memory to check the model", way_out=_WAY_OUT) from error

    wide_count = 0
    floats = [layer.name for layer in original.inputs if layer.bound_info.dtype.is_float]
    is_small = len(original) <= _SMALL_NETWORK_LAYERS and cost.values <= _SMALL_NETWORK_VALUES
    if floats and is_small and not float16:
        wide = load_samples(
            original, SampleOptions(seed=options.seed + 1, input_ranges=dict.fromkeys(floats, _WIDE_RANGE))
        )
        if _check_sample(comparator, wide[0]) is None:
            wide_count = 1
    structured = StructuredResult() if float16 else compare_structured(comparator, SampleOptions(seed=options.seed))
    if structured.mismatch:
        pattern, mismatch = structured.mismatch
        found = _error_for(mismatch)
        raise type(found)(f"on an input with {pattern.value}, {found.message}", way_out=found.way_out)
    sample_count = len(samples) + wide_count
    which = counted(sample_count, "random sample")
    if options.inputs:
        which = samples.description + (" and 1 random sample" if wide_count else "")
    tensor_count = len(comparator.inner_tensors)
    compared = (
        f"the file, read back, agrees with the graph as parsed at {counted(len(written.outputs), 'output')} and "
        f"{counted(tensor_count, 'inner tensor')}, on {which}{structured.clause}; "
        "both ran on armconv's reference runtime"
    )
    return ReadBackCheck(compared, sample_count, tensor_count, structured.samples)


def _has_no_kernel(layer: Layer) -> bool:
    return not layer.kind.has_kernel and not isinstance(layer.kind, layers.Input | layers.Output)


def _check_own_samples(comparator: Comparator, options: SampleOptions) -> Samples:
    """Compare on each of the user's samples, and return them."""
    samples = load_samples(comparator.reference.network, options)
    for name, feeds in zip(samples.names, samples, strict=True):
        if failure := _check_sample(comparator, feeds):
            raise UsageError(f"the model does not run on the sample {name!r}: {failure}")
    return samples


def _check_noise(comparator: Comparator, options: SampleOptions) -> Samples:
    """Compare on random samples that the original runs on, and return them."""

    def first_failure(samples: Samples) -> ConversionError | None:
        return next(filter(None, (_check_sample(comparator, feeds) for feeds in samples)), None)

    samples, failure = retry_on_tamer_ranges(comparator.reference.network, options, 1, first_failure)
    if failure:
        way_out = f"To check it on inputs of your own, pass --input. {_WAY_OUT}"
        raise ConversionError(f"the model does not run on random inputs: {failure}", way_out=way_out)
    return samples


def _check_sample(comparator: Comparator, feeds: Feeds) -> ConversionError | None:
    """Raise if the two differ on the sample. If the original itself does not run on it, return why."""
    original = comparator.reference.network
    try:
        mismatch = next((result for result in comparator.compare(feeds, original) if not result.agrees), None)
    except ConversionError as error:
        if failure := comparator.reference_failure(feeds, original):
            return failure
        raise MismatchError(f"the file, read back, fails where the graph as parsed runs: {error}") from error
    if mismatch:
        raise _error_for(mismatch)
    return None


def _error_for(mismatch: SegmentResult) -> ConversionError:
    point = mismatch.checkpoint
    return MismatchError(
        f"the file, read back, differs from the graph as parsed, first at {point.name!r} ({point.operator}): "
        f"{mismatch.describe()}",
        way_out="This is a bug in armconv. Try --no-optimize.",
    )
