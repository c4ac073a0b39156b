"""The inputs that a network is run on: seeded random ones, or the user's own."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from armconv.errors import UsageError
from armconv.graph import Array, Network
from armconv.verification.pictures import Normalization
from armconv.verification.random_inputs import RandomInputs, Range
from armconv.verification.sample_files import Given, Reader, SampleFinder, find_name

# Stored values, by the name of the input or output.
Feeds = dict[str, Array]
MAX_SAMPLES = 1_000_000


@dataclass(frozen=True)
class SampleOptions:
    # A file, a folder or an array, by input name. Without a name, or under "", it is for all the inputs.
    inputs: Mapping[str, Given] | Given | None = None
    # How many random samples to make, or how many of the user's to take at most.
    count: int | None = None
    seed: int = 0
    # The real values that random inputs lie between, by input name; "" stands for every input.
    ranges: Mapping[str, Range] = field(default_factory=dict)
    # A picture becomes (pixel - mean) / std, with pixels from 0 to 255.
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= MAX_SAMPLES:
            raise UsageError(f"the number of samples must be from 1 to {MAX_SAMPLES:,}, not {self.count}")
        if self.seed < 0:
            raise UsageError(f"the seed cannot be negative, but is {self.seed}")
        for low, high in self.ranges.values():
            if not -math.inf < low <= high < math.inf:
                raise UsageError(f"an input range is two finite numbers, the lower first, not {low:g},{high:g}")


@dataclass(frozen=True)
class Samples:
    """Feeds, each read or made when its turn comes. They may be gone through again, with the same values."""

    count: int
    # The user's tensors for each sample; empty if there are none.
    given: Sequence[Mapping[str, Reader]]
    # Makes the inputs that the user did not give.
    random: RandomInputs
    # In words, such as "3 random samples (seed 0)".
    description: str

    @property
    def is_random(self) -> bool:
        return not self.given

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Feeds:
        given = self.given[index] if self.given else {}
        return {name: given[name]() if name in given else self.random.make(name, index) for name in self.random.names}

    def __iter__(self) -> Iterator[Feeds]:
        return map(self.__getitem__, range(self.count))


def load_samples(network: Network, options: SampleOptions, default_count: int = 1) -> Samples:
    """`default_count` is the number of random samples where the options name none."""
    infos = {layer.name: layer.bound_info for layer in network.inputs}
    ranges = {name and find_name(name, infos, "input"): limits for name, limits in options.ranges.items()}
    random = RandomInputs(network, options.seed, ranges)
    sources = by_name(options.inputs)
    if not sources:
        count = options.count or default_count
        return Samples(count, (), random, f"{counted(count, 'random sample')} (seed {options.seed})")
    normalization = Normalization(tuple(options.mean), tuple(options.std), options.bgr)
    given = SampleFinder(infos, "input", normalization).find(sources)[: options.count]
    origins = (os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays" for source in sources.values())
    description = f"{counted(len(given), 'sample')} from {', '.join(dict.fromkeys(origins))}"
    always_given = functools.reduce(lambda names, sample: names & sample.keys(), given, set(infos))
    if missing := [repr(name) for name in infos if name not in always_given]:
        description += f", with random values for {', '.join(missing)}"
    return Samples(len(given), given, random, description)


def by_name(sources: Mapping[str, Given] | Given | None) -> Mapping[str, Given]:
    if sources is None:
        return {}
    return sources if isinstance(sources, Mapping) else {"": sources}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
