"""What the formats share in unrolling loops: a budget of operators, and finding the variables that count."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from armconv.base.errors import require
from armconv.ir.lowering import Tensor


class OperatorBudget:
    """Counts the operators that one network's loops, branches and functions expand to, and refuses beyond `limit`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spent = 0
        # The product of the iterations of the loops round the operator at hand.
        self._repeats = 1

    def spend(self, operators: int) -> None:
        """Count one pass through a body of this many operators."""
        # The pass itself counts too, or an empty body would be free.
        self._spent += operators + 1
        self.foresee(self._spent)

    def foresee(self, operators: int) -> None:
        """Refuse a model that is known to expand to at least this many operators."""
        too_many = f"the model's loops and functions expand to more than {self._limit:,} operators"
        require(operators <= self._limit, too_many)

    def repeating(self, operators: int, iterations: int | None) -> contextlib.AbstractContextManager[None]:
        """The block that unrolls a loop. Refuses too many iterations first, times those of the loops round it.

        A loop whose `iterations` are not known counts as one iteration here, and is stopped by `spend`.
        """
        repeats = self._repeats * (1 if iterations is None else iterations)
        self.foresee(repeats * (operators + 1))
        return self._with_repeats(repeats)

    def branching(self) -> contextlib.AbstractContextManager[None]:
        """The block that inlines a branch, which the loops round it may take in only one of their iterations."""
        return self._with_repeats(1)

    @contextlib.contextmanager
    def _with_repeats(self, repeats: int) -> Iterator[None]:
        outer, self._repeats = self._repeats, repeats
        try:
            yield
        finally:
            self._repeats = outer


def steering_variables(tested: Iterable[int], read_by: Callable[[Sequence[int]], set[int]]) -> list[int]:
    """The positions of the variables that a loop's condition depends on, over any number of iterations.

    The condition reads those that are `tested`. `read_by` gives those that the body computes some variables from.
    """
    needed = set(tested)
    while more := read_by(sorted(needed)) - needed:
        needed |= more
    return sorted(needed)


def is_counter(value: object) -> bool:
    """Whether a loop's variable is one known number, so that stepping it ahead of the others costs little."""
    return isinstance(value, Tensor) and value.has_value and value.size == 1
