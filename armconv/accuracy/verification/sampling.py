"""Chooses random samples on which a verification means something: the source runs, and its outputs vary."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from armconv.accuracy.verification.comparator import Comparator, retry_on_tamer_ranges, untamed_integer_inputs
from armconv.accuracy.verification.degenerate import ConstantOutputCheck
from armconv.base.errors import ConversionError, UsageError
from armconv.frontend.samples import Feeds, Range, SampleOptions, Samples, load_samples
from armconv.ir.graph import Array
from armconv.ir.runtime.execution import run

# Tried in turn where all the outputs are constant: pixels, wider values, narrower ones, and much wider ones.
_OTHER_RANGES: tuple[Range, ...] = ((0, 255), (-16, 16), (0, 1), (-0.01, 0.01), (-1000, 1000))


def choose_samples(comparator: Comparator, options: SampleOptions, default_count: int, keeps_range: bool) -> Samples:
    """Load samples for the file. Unless it `keeps_range`, other ranges are tried where no output would vary.

    Samples and ranges that the user gave stay as they are.
    """
    written = comparator.written
    if options.inputs:
        # They may be text or pictures, and a file does not keep what prepares those.
        written.record = dataclasses.replace(written.record, processors=comparator.reference.network.record.processors)
        return load_samples(written, options, default_count)
    first = _accepted_samples(comparator, options, default_count)
    if keeps_range or all(layer.name in options.input_ranges or "" in options.input_ranges for layer in written.inputs):
        return first

    def file_outputs(feeds: Feeds) -> list[Array]:
        return list(run(written, feeds).values())

    def source_outputs(feeds: Feeds) -> list[Array]:
        return comparator.reference_outputs(feeds, written)

    def finite_source_outputs(feeds: Feeds) -> list[Array]:
        outputs = source_outputs(feeds)
        if not all(values.size and np.isfinite(values).all() for values in outputs):
            raise ConversionError("the range does not suit the source")
        return outputs

    try:
        # The file is the quicker to run. If it varies and the source does not, these samples show a mismatch.
        if _outputs_vary(comparator, first, file_outputs) or _outputs_vary(comparator, first, source_outputs):
            return first
    except ConversionError:
        # The comparison meets the same error, and reports it.
        return first
    for low, high in _OTHER_RANGES:
        other_options = dataclasses.replace(options, input_ranges={**options.input_ranges, "": (low, high)})
        try:
            other = _accepted_samples(comparator, other_options, default_count)
            if _outputs_vary(comparator, other, finite_source_outputs):
                description = f"{other.description} from {low:g} to {high:g}, as the usual ones gave constant outputs"
                return dataclasses.replace(other, description=description)
        except (ConversionError, UsageError):
            continue
    return first


def _accepted_samples(comparator: Comparator, options: SampleOptions, default_count: int) -> Samples:
    """Random samples, whose integers are made smaller until the reference accepts them.

    A framework may check more of its indices than the file does.
    """
    written = comparator.written
    if not untamed_integer_inputs(written, options):
        return load_samples(written, options, default_count)

    def first_failure(samples: Samples) -> ConversionError | None:
        failures = (comparator.reference_failure(feeds, written) for feeds in samples)
        return next(filter(None, failures), None)

    # If none work, the comparison reports the reference's error.
    samples, _ = retry_on_tamer_ranges(written, options, default_count, first_failure)
    return samples


def _outputs_vary(comparator: Comparator, samples: Samples, outputs_of: Callable[[Feeds], Sequence[Array]]) -> bool:
    """Whether any output depends on the inputs. Only as many samples are run as it takes to tell."""
    checks = [ConstantOutputCheck() for _ in comparator.outputs]
    for count, feeds in enumerate(samples, 1):
        for check, values in zip(checks, outputs_of(feeds), strict=True):
            check.add(values)
        if count >= min(2, len(samples)) and not all(check.proves_nothing() for check in checks):
            return True
    return False
