"""Makes samples for a decoder of sequences of tokens, with the caches that the network itself computes from them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armconv.base.errors import UsageError
from armconv.base.folders import walk
from armconv.base.wording import quoted
from armconv.frontend.interface.decoders import COUNT_INPUT, POSITION_INPUT, TOKEN_INPUTS
from armconv.frontend.samples import tensor_files
from armconv.frontend.samples.finding import FoundSample, SampleFinder, SampleSource
from armconv.ir import runtime
from armconv.ir.graph import Array, Network
from armconv.ir.runtime.execution import bind_value

# Every token before a sample has to be run, so no further sequence is started after this many.
MAX_TOKENS_RUN = 512
DEFAULT_STEPS = 64
# A step may have only one row, and ranges need many.
CALIBRATION_STEPS = 256
_SUFFIXES = (".txt", ".npy", ".npz")


class _Sequence(NamedTuple):
    tokens: Array
    # Its values of the inputs that are set once, as those of cross-attention are.
    context: Mapping[str, Array]
    name: str


class SequenceFinder:
    """Finds the samples of a network that was converted with --cache-length."""

    def __init__(self, network: Network, files: SampleFinder) -> None:
        record = network.record
        assert record.provenance is not None and record.provenance.cache_length is not None
        self._network = network
        self._finder = files
        self._length = record.provenance.cache_length
        self._infos = {layer.name: layer.bound_info for layer in network.inputs}
        by_origin = {record.input_origins.get(name, name): name for name in self._infos}
        self._tokens = next((by_origin[name] for name in TOKEN_INPUTS if name in by_origin), "")
        self._position = by_origin.get(POSITION_INPUT, "")
        self._count = by_origin.get(COUNT_INPUT)
        self._context = [name for name in self._infos if name not in (*record.states, self._tokens, self._count)]

    def applies_to(self, sources: Mapping[str, SampleSource]) -> bool:
        """Whether these are sequences of tokens, and not whole samples with their own state."""
        source = sources.get(self._tokens, sources.get(""))
        takes_ids = self._tokens and self._position and self._infos[self._tokens].is_plain_integer
        if not takes_ids or source is None or sources.keys() & self._network.record.states.keys():
            return False
        files = _files_of(source)
        names = [
            name for file in files[:1] if file.suffix.lower() == ".npz" for name in tensor_files.open_archive(file)
        ]
        is_case = any(file.with_name("case.json").is_file() for file in files[:1])
        return not is_case and self._position not in (*names, *(file.stem for file in files))

    def find(self, sources: Mapping[str, SampleSource], most: int) -> list[FoundSample]:
        """At most this many steps, from all over the sequences."""
        step = self._infos[self._tokens].size
        steps = []
        tokens_run = 0
        for sequence in self._sequences(sources):
            if tokens_run >= MAX_TOKENS_RUN:
                break
            tokens_run += len(sequence.tokens)
            caches = functools.cache(functools.partial(self._caches_after, sequence))
            for position in range(0, len(sequence.tokens), step):
                feeds = self._step_feeds(sequence, position)
                readers = {name: functools.partial(_value, name, feeds, caches) for name in self._infos}
                steps.append(FoundSample(readers, f"{sequence.name}[{position}]"))
        if not steps:
            raise UsageError(
                f"the samples hold no tokens: give text, or ids in files that end in {', '.join(_SUFFIXES)}"
            )
        chosen = np.linspace(0, len(steps) - 1, min(most, len(steps)))
        return [steps[index] for index in chosen.round().astype(int)]

    def _sequences(self, sources: Mapping[str, SampleSource]) -> Iterator[_Sequence]:
        """The user's sequences, in pieces that fit the cache."""
        key = self._tokens if self._tokens in sources else ""
        others = {name: source for name, source in sources.items() if name != key}
        contexts = self._finder.find(others) if others else [FoundSample({})]
        for index, sequence in enumerate(self._read(sources[key])):
            shared = contexts[index % len(contexts)].readers
            context = {name: read() for name, read in shared.items()} | dict(sequence.context)
            if missing := [name for name in self._context if name not in context]:
                raise UsageError(
                    f"running the tokens of {sequence.name or 'an array'} needs {quoted(missing)} too. "
                    "Put them into an .npz file with the tokens, or give each as NAME=FILE"
                )
            for start in range(0, len(sequence.tokens), self._length):
                name = f"{sequence.name}+{start}" if start else sequence.name
                yield _Sequence(sequence.tokens[start : start + self._length], context, name)

    def _read(self, source: SampleSource) -> Iterator[_Sequence]:
        if not isinstance(source, str | os.PathLike):
            yield from _rows(np.asarray(source), {}, "")
        for file in _files_of(source):
            self._finder.files.append(file)
            if file.suffix.lower() == ".npz":
                members = {name: tensor.load() for name, tensor in tensor_files.open_archive(file).items()}
                if self._tokens not in members:
                    raise UsageError(f"{file} holds {quoted(members) or 'nothing'}, and not {self._tokens!r}")
                kept = {
                    name: bind_value(name, self._infos[name], members[name])
                    for name in self._context
                    if name in members
                }
                yield from _rows(members[self._tokens], kept, file.name)
            else:
                yield from _rows(self._tokens_in(file), {}, file.name)

    def _tokens_in(self, file: Path) -> Array:
        if file.suffix.lower() != ".txt":
            return tensor_files.open_tensor(file, self._infos[self._tokens]).load()
        text = tensor_files.read_text(file)
        if tensor_files.has_only_numbers(text):
            return tensor_files.numbers_in(text, file)
        processors = self._network.record.processors
        if processors is None:
            raise UsageError(f"{file} is text, but no tokenizer came with the model; give the ids of its tokens")
        return processors.tokenize(text)["input_ids"]

    def _step_feeds(self, sequence: _Sequence, position: int) -> dict[str, Array]:
        """All inputs but the caches. The last step is filled up with its own tokens."""
        info = self._infos[self._tokens]
        tokens = sequence.tokens[position : position + info.size]
        feeds = {self._tokens: np.resize(tokens, info.shape), self._position: np.array([position], np.int32)}
        if self._count:
            feeds[self._count] = np.array([len(tokens)], np.int32)
        return {**sequence.context, **feeds}

    def _caches_after(self, sequence: _Sequence) -> dict[str, Array]:
        """The state after the whole sequence. It serves every step, as each reads only up to its position."""
        states = self._network.record.states
        held = {name: state.initial_value(self._infos[name]) for name, state in states.items()}
        for position in range(0, len(sequence.tokens), self._infos[self._tokens].size):
            results = runtime.run(self._network, held | self._step_feeds(sequence, position))
            held = {name: results[state.output] for name, state in states.items()}
        return held


def _value(name: str, feeds: Mapping[str, Array], caches: Callable[[], Mapping[str, Array]]) -> Array:
    return feeds[name] if name in feeds else caches()[name]


def _files_of(source: SampleSource) -> Sequence[Path]:
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source)
    if not path.is_dir():
        if not path.is_file():
            raise UsageError(f"cannot read {path}: it is no file")
        return [path]
    return [file for listing in walk(path) for file in listing.files if file.suffix.lower() in _SUFFIXES]


def _rows(ids: Array, context: Mapping[str, Array], name: str) -> Iterator[_Sequence]:
    """Each row of an array of ids is a sequence."""
    if ids.dtype.kind not in "iuf" or (ids != np.clip(ids, 0, 2**31 - 1).round()).any():
        raise UsageError(f"{name or 'the array'} holds other values than the ids of tokens")
    rows = np.atleast_2d(ids).astype(np.int32)
    for row in rows.reshape(-1, rows.shape[-1]) if rows.size else ():
        yield _Sequence(row, context, name)
