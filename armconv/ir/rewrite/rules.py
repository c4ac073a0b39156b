"""How a rewrite rule is declared, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from armconv.base.frozen import frozen
from armconv.base.targets import Target
from armconv.ir.graph import Constant, Kind, Layer, TensorInfo
from armconv.ir.lowering.tensor import Builder, Tensor

T = TypeVar("T")
K = TypeVar("K", bound=Kind, covariant=True)
# One tensor for each output of the layer, where None may stand for an output that nothing reads.
# A rule that does not apply returns None.
Replacement = Tensor | Sequence[Tensor | None] | None


class MatchContext(Generic[K]):
    """The layer that a rule is tried on, its inputs, and the builder for its replacement."""

    def __init__(self, layer: Layer, kind: K, builder: Builder, target: Target) -> None:
        self.layer = layer
        self.kind = kind
        self.builder = builder
        self.target = target
        self.inputs = [Tensor(builder, slot.source) for slot in layer.inputs]

    @property
    def x(self) -> Tensor:
        """The layer's first input."""
        return self.inputs[0]

    @property
    def result(self) -> Tensor:
        """The layer's first output, for matching. A replacement must not read it."""
        return Tensor(self.builder, self.layer.output)

    @property
    def info(self) -> TensorInfo:
        """The tensor info of the layer's first output."""
        return self.layer.output.info

    def absorb(self, x: Tensor) -> list[Tensor]:
        """Return the inputs of x's producer, and credit the layers built from now on to its source operator."""
        self.builder.source = x.layer.source or self.builder.source
        return x.operands

    def rebuild(self, *inputs: Tensor, kind: Kind | None = None) -> Tensor:
        """Add a copy of the layer with other inputs or another kind. Its output keeps its type and quantization."""
        return self.builder.add(kind or self.kind, *(inputs or self.inputs), output=self.info)


@frozen
class RewriteRule:
    """A function that proposes a replacement for layers of some kinds. Reports count it under its name."""

    name: str
    kinds: tuple[type[Kind], ...]
    propose: Callable[[MatchContext[Any]], Replacement]
    # Its results may differ in their last bits, so the driver holds it back in front of a discontinuity or a pole.
    changes_rounding: bool = False

    def concerns(self, kind: type[Kind]) -> bool:
        """Whether it is tried on layers of this kind. Only a rule that names Constant is tried on the many weights."""
        return Constant in self.kinds if issubclass(kind, Constant) else issubclass(kind, self.kinds)


def rule(
    *kinds: type[Kind], changes_rounding: bool = False
) -> Callable[[Callable[[MatchContext[Any]], Replacement]], RewriteRule]:
    """Make a rule of a function that is tried on layers of these kinds, and returns a replacement or None.

    The replacement is built from the layer's inputs, never from its outputs.
    A rule refuses the model by raising ConversionError.
    It keeps the source's rounding if it gives the same bits, or adds the same terms in another order, which no source
    defines. Any other rule that a conversion can do without must say that it `changes_rounding`.
    """
    return lambda propose: RewriteRule(propose.__name__, kinds, propose, changes_rounding)


def operand_orders(operands: Sequence[T], commutative: bool = True) -> list[tuple[T, T]]:
    """The orders in which a pattern may match two operands: as they are and, if they commute, swapped."""
    a, b = operands
    return [(a, b), (b, a)] if commutative else [(a, b)]
