"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import indexing, matrices, reduction
from armconv.ir.lowering.tensor import Tensor

MAX_OPERANDS = 64
_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


@dataclass(frozen=True)
class _Term:
    """An operand, with a label for each of its axes."""

    tensor: Tensor
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        """The sizes of the axes with these labels."""
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """The tensor, transposed and reshaped to one axis for each group of labels."""
        ordered = self.tensor.transpose(self.labels.index(label) for group in groups for label in group)
        return ordered.reshape(math.prod(self.sizes(group)) for group in groups)

    def summed(self, kept: Collection[str]) -> _Term:
        """The term, summed over every axis whose label is not kept."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reduction.reduce_sum(self.tensor, axes, False), [label for label in self.labels if label in kept])


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Evaluate the equation as np.einsum does, contracting the operands from left to right."""
    require(len(operands) <= MAX_OPERANDS, f"it has {len(operands)} operands, which is more than {MAX_OPERANDS}")
    labelled, output = _parse(equation, operands)
    sizes: dict[str, int] = {}
    for labels, x in zip(labelled, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1:
                first = sizes.setdefault(label, size)
                require(size == first, f"the sizes of the axis {label!r} differ: {first} and {size}")
    result, *pending = map(_simplify, operands, labelled)
    while pending:
        term = pending.pop(0)
        result = _contract(result, term, {*output, *(label for later in pending for label in later.labels)})
    result = result.summed(output)
    ordered = result.grouped(*([label] for label in output if label in result.labels))
    return ordered.reshape(sizes.get(label, 1) for label in output)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the result's. Those of an ellipsis are numbers, from the right."""
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    fits = len(terms) == len(operands) and all(re.fullmatch(_TERM, term) for term in (*terms, right))
    require(fits, f"the equation {equation!r} is malformed, or does not have {len(operands)} operands")
    ellipsis_ranks = list(map(_ellipsis_rank, terms, operands))
    labelled = list(map(_labels, terms, ellipsis_ranks))
    if not arrow:
        used_once = [letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha()]
        right = "..." + "".join(sorted(used_once))
    output = _labels(right, max(ellipsis_ranks))
    known = {label for labels in labelled for label in labels}
    fits = [x.rank for x in operands] == list(map(len, labelled)) and len(known.intersection(output)) == len(output)
    require(fits, f"the equation {equation!r} does not fit the shapes {[list(x.shape) for x in operands]}")
    return labelled, output


def _ellipsis_rank(term: str, x: Tensor) -> int:
    """How many of x's axes the term's ellipsis stands for."""
    letters = term.replace("...", "")
    return max(x.rank - len(letters), 0) if "..." in term else 0


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    numbers = range(ellipsis_rank, 0, -1) if ellipsis else ()
    return [*before, *map(str, numbers), *after]


def _simplify(x: Tensor, labels: list[str]) -> _Term:
    """Drop the axes of size 1, which takes care of broadcasting, and take the diagonal of repeated labels."""
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    x = x.reshape(size for size in x.shape if size != 1)
    for label, count in Counter(labels).items():
        if count > 1:
            order = sorted(range(x.rank), key=lambda axis: labels[axis] != label)
            x = x.transpose(order)
            labels = [labels[axis] for axis in order[count - 1 :]]
            size = x.shape[0]
            diagonal = x.builder.constant(np.arange(size) * sum(size**power for power in range(count)))
            x = indexing.gather(x.reshape([size**count, *x.shape[count:]]), diagonal)
    return _Term(x, labels)


def _contract(a: _Term, b: _Term, kept: set[str]) -> _Term:
    """Multiply two terms, and sum over the labels that are not kept."""
    a = a.summed(kept.union(b.labels))
    b = b.summed(kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left = a.grouped(batch, rows, inner)
    right = b.grouped(batch, inner, columns)
    product = matrices.matmul(left, right) if inner else left * right
    return _Term(product.reshape([*a.sizes(batch + rows), *b.sizes(columns)]), batch + rows + columns)
