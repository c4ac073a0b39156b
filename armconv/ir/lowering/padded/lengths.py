"""Lengths that the data decides, such as that of a Range up to a sum of durations, and their bounds.

Such a length is cut to its bound, so that every tensor after it has a largest size. The length that was wanted is kept,
and tells whether a run fitted.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from armconv.base.frozen import frozen
from armconv.ir.graph import SourceOperator
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.tensor import Builder

# A length that is proved to stay within this needs no other bound.
MAX_PROVED_LENGTH = 1024
# Stands in for a bound that the user has yet to give, so that the rest of the model can be looked at.
_PROVISIONAL_BOUND = 64

# Names a length in each lowering of one model: by its operator, and by how many lengths came before it.
LengthKey = tuple[SourceOperator | None, int]


@frozen
class Length:
    """One length, as the source computes it and as the network holds it."""

    key: LengthKey
    wanted: Size
    held: Size
    # A run of the source may want more than is held.
    may_overflow: bool


@dataclass
class Lengths:
    """The lengths of one network."""

    # The user's bound for all of them.
    limit: int | None = None
    # The bounds that an earlier lowering of the model found to be `implied`.
    known_bounds: Mapping[LengthKey, int] = field(default_factory=dict)
    found: list[Length] = field(default_factory=list)
    # The bounds beyond which the source itself fails.
    implied: dict[LengthKey, int] = field(default_factory=dict)
    _by_wanted: dict[Size, Size] = field(default_factory=dict)

    @staticmethod
    def of(builder: Builder) -> Lengths:
        """Those of the builder's network."""
        return builder.once("lengths", Lengths)

    def bounded(self, builder: Builder, size: Size) -> Size:
        """A size that is about to be the size of a tensor. One that comes from the data is cut to its bound."""
        if not size.is_from_data:
            return size
        (variable, factor), *others = size.terms
        unit = Size(0, ((variable, 1),))
        if not others and not size.constant and factor > 0 and unit in self._by_wanted:
            return self._by_wanted[unit] * factor
        if size not in self._by_wanted:
            self._by_wanted[size] = self._add(builder, size)
        return self._by_wanted[size]

    def _add(self, builder: Builder, wanted: Size) -> Size:
        key = builder.source, len(self.found)
        proved = max(min(wanted.high, self.known_bounds.get(key, wanted.high)), 0)
        fallback = proved if proved <= MAX_PROVED_LENGTH or key in self.known_bounds else _PROVISIONAL_BOUND
        bound = min(proved, self.limit or fallback)
        cut = arithmetic.clip(wanted.tensor(builder), 0, bound)
        held = Size.held_by(cut, min(max(wanted.low, 0), bound), bound)
        self.found.append(Length(key, wanted, held, may_overflow=bound < proved))
        return held

    def note_broadcast(self, size: Size, fixed: int) -> None:
        """Note that the source broadcasts a size with a fixed one, and so fails where it is any larger."""
        for length in self.found:
            if size == length.held and length.key not in self.known_bounds:
                self.implied[length.key] = min(fixed, self.implied.get(length.key, fixed))

    @contextlib.contextmanager
    def in_branch(self) -> Iterator[None]:
        """The block that lowers a branch, of which nothing holds where it is not taken."""
        implied, by_wanted = dict(self.implied), dict(self._by_wanted)
        try:
            yield
        finally:
            self.implied, self._by_wanted = implied, by_wanted


def bounded(builder: Builder, size: Size) -> Size:
    """`Lengths.bounded`, for the builder's network."""
    return Lengths.of(builder).bounded(builder, size)
