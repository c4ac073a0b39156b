"""The inputs that a network is run on: seeded random ones, or the user's files, folders and arrays."""

from armconv.base.options.groups import SampleOptions
from armconv.frontend.samples.finding import SampleSource
from armconv.frontend.samples.loading import (
    Feeds,
    Samples,
    load_outputs,
    load_samples,
    structured_samples,
)
from armconv.frontend.samples.patterns import Pattern
from armconv.frontend.samples.random_inputs import Range

__all__ = [
    "Feeds",
    "Pattern",
    "Range",
    "SampleOptions",
    "SampleSource",
    "Samples",
    "load_outputs",
    "load_samples",
    "structured_samples",
]
