"""How long-running work reports its progress."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Protocol, TypeVar

T = TypeVar("T", covariant=True)

# Called with the current stage, how many of its steps are done, and how many it has (0 if they are not counted).
Progress = Callable[[str, int, int], None]


class SizedIterable(Sized, Iterable[T], Protocol[T]):
    """Steps whose number is known before they are read."""


def silent(*_: object) -> None:
    """Ignore progress. This is the default callback."""


def begin_stage(progress: Progress, stage: str) -> None:
    """Report the start of a stage whose steps are not counted."""
    progress(stage, 0, 0)


def track(progress: Progress, stage: str, steps: SizedIterable[T]) -> Iterator[T]:
    """Yield the steps, and report each one before it is worked on."""
    for done, step in enumerate(steps):
        progress(stage, done, len(steps))
        yield step


def without_counts(callback: Callable[[str], None]) -> Progress:
    """Adapt a callback that takes only the stage's name, as those of `convert` and `verify` do."""
    return lambda stage, _done, _total: callback(stage)
