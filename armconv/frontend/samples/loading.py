"""Turns the user's options into samples for a network."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from armconv.base.errors import UsageError
from armconv.base.options.groups import PictureOptions, SampleOptions
from armconv.base.wording import counted, quoted
from armconv.frontend.samples.finding import SampleFinder, SampleSource, check_name, holds_several_tensors
from armconv.frontend.samples.left_out import describe_left_out
from armconv.frontend.samples.patterns import Pattern
from armconv.frontend.samples.picture_files import is_picture
from armconv.frontend.samples.pictures import Preprocessing
from armconv.frontend.samples.random_inputs import RandomInputs
from armconv.frontend.samples.sequences import DEFAULT_STEPS, SequenceFinder
from armconv.ir.graph import Array, Network, TensorInfo

# The stored values of one sample, by the name of the input or output.
Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class Samples:
    """A sequence of feeds. Each is read or made when it is asked for, and is the same every time."""

    count: int
    read: Callable[[int], Feeds]
    # In words, such as "3 random samples (seed 0)".
    description: str
    # The inputs that get random values, in some samples or in all.
    random_inputs: Sequence[str] = ()
    # The user's files that hold the samples.
    files: Collection[Path] = ()
    # What each is called: its path within the user's folder ("cats/1.jpg", "stack.npy[3]"), or else its index.
    names: Sequence[str] = ()
    # What the description says of files that were left out, for a report that does not show the description.
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        given = self.names or [""] * self.count
        object.__setattr__(self, "names", [name or str(index) for index, name in enumerate(given)])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Feeds:
        return self.read(index)

    def __iter__(self) -> Iterator[Feeds]:
        return map(self.read, range(self.count))

    def evenly_spaced(self, most: int) -> Iterator[Feeds]:
        """At most this many samples, from all over the sequence, since neighbours tend to be alike."""
        return map(self.read, range(0, self.count, math.ceil(self.count / most)))

    def select(self, indexes: Sequence[int]) -> Samples:
        """The samples at these positions."""
        names = [self.names[index] for index in indexes]
        return dataclasses.replace(self, count=len(indexes), read=lambda index: self.read(indexes[index]), names=names)


def load_samples(
    network: Network,
    options: SampleOptions,
    default_count: int = 1,
    *,
    default_steps: int = DEFAULT_STEPS,
    shares_options: bool = False,
) -> Samples:
    """Find the user's samples for a network, and fill in the inputs that they lack with random values.

    `default_count` is the number of random samples to make if the options give neither samples nor a count.
    `default_steps` is the most that are taken from a decoder's sequences if they give no count.
    With `shares_options`, other samples may have a use for the picture options, so those are not refused here.
    """
    infos = {layer.name: layer.bound_info for layer in network.inputs}
    for name in filter(None, options.input_ranges):
        check_name(name, infos, "input")
    frames = {name: frame for name, frame in network.record.frames.items() if name in infos}
    preprocessing = Preprocessing(options.mean, options.std, options.bgr)
    for name, frame in frames.items():
        preprocessing.check_embedded(name, frame)
    random = RandomInputs(network, options.seed, options.input_ranges)
    sources = options.inputs
    if not sources:
        refuse_unused_picture_options(options, network, files=())
        count = options.samples or default_count
        description = f"{counted(count, 'random sample')} (seed {options.seed})"
        return Samples(count, random.make_all, description, random_inputs=list(infos))

    finder = SampleFinder(_without_draws(infos, network, sources), "input", options, network.record)
    made = network.record.provenance
    sequences = SequenceFinder(network, finder) if made and made.cache_length else None
    if sequences and sequences.applies_to(sources):
        given = sequences.find(sources, options.samples or default_steps)
    else:
        given = finder.find(sources)[: options.samples]
    if not shares_options:
        refuse_unused_picture_options(options, network, finder.files)

    def read(index: int) -> Feeds:
        readers = given[index].readers
        return {name: readers[name]() if name in readers else random.make(name, index) for name in infos}

    origins = (os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays" for source in sources.values())
    description = f"{counted(len(given), 'sample')} from {', '.join(dict.fromkeys(origins))}"
    notes = []
    if finder.left_out:
        description += f" ({describe_left_out(finder.left_out)})"
        notes.append(f"Not every file is a sample: read {description}.")
    missing = [name for name in infos if any(name not in sample.readers for sample in given)]
    if missing:
        description += f", with random values for {quoted(missing)}"
    else:
        options.refuse(["seed"], "when the samples hold every input")
    return Samples(len(given), read, description, missing, finder.files, [sample.name for sample in given], notes)


def refuse_unused_picture_options(options: SampleOptions, network: Network, files: Collection[Path]) -> None:
    """Raise UsageError for --mean, --std or --bgr, unless they apply to a picture or describe the network's frames."""
    if not network.record.frames and not any(map(is_picture, files)):
        options.refuse(PictureOptions.declared(), "when no sample is a picture")


def structured_samples(network: Network, options: SampleOptions) -> Iterator[tuple[Pattern, Feeds]]:
    """A sample of each pattern, within the options' ranges and the network's own."""
    random = RandomInputs(network, options.seed, options.input_ranges)
    for index, pattern in enumerate(Pattern):
        yield pattern, {layer.name: random.make_structured(layer, index, pattern) for layer in network.inputs}


def _without_draws(
    infos: Mapping[str, TensorInfo], network: Network, sources: Mapping[str, SampleSource]
) -> Mapping[str, TensorInfo]:
    """The inputs to look for. One tensor without a name is for the source's only input, not for a random operator's."""
    own = {name: info for name, info in infos.items() if name not in network.record.draws}
    if len(own) != 1 or list(sources) != [""]:
        return infos
    source = sources[""]
    is_path = isinstance(source, str | os.PathLike)
    return infos if is_path and holds_several_tensors(Path(str(source)), infos) else own


def load_outputs(network: Network, sources: Mapping[str, SampleSource]) -> Samples:
    """Find the outputs that a device returned for a network. None may be missing."""
    infos = {layer.name: layer.bound_info for layer in network.outputs}
    finder = SampleFinder(infos, "output")
    given = finder.find(sources)
    missing = sorted(infos.keys() - given[0].readers.keys())
    if missing:
        raise UsageError(f"--actual needs every output, but lacks {quoted(missing)}")
    return Samples(
        count=len(given),
        read=lambda index: {name: read() for name, read in given[index].readers.items()},
        description=counted(len(given), "sample"),
        files=finder.files,
        names=[sample.name for sample in given],
    )
