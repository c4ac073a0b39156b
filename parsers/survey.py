"""What a walk learned about a model, from which `subgraphs.py` chooses where to cut it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from armconv.base.errors import Blocker, ConversionError
from armconv.base.frozen import frozen
from armconv.base.targets import MAX_FILE_RANK
from armconv.ir.graph import Shape
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Padded, data_of
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.parsers.source import Node


@frozen
class TensorFacts:
    """What matters about a tensor for cutting a model there."""

    shape: Shape
    is_constant: bool
    # Its size depends on the data.
    is_padded: bool
    # It can be an input or an output of a file, and a flag can name it.
    is_bindable: bool
    # Its shape follows from a guess.
    is_guessed: bool

    @staticmethod
    def of(name: str, tensor: Tensor, is_guessed: bool) -> TensorFacts:
        """Describe a tensor that the walk has built."""
        info = data_of(tensor).info
        # A subclass holds a padded tensor, a sequence or a list.
        is_plain = type(tensor) is Tensor
        is_bindable = is_plain and info.size > 0 and info.rank <= MAX_FILE_RANK and name.isprintable()
        is_padded = isinstance(tensor, Padded)
        return TensorFacts(info.shape, is_plain and is_constant(tensor), is_padded, is_bindable, is_guessed)


@frozen
class Survey:
    """The nodes between the chosen inputs and outputs, in an order in which they can run, and what became of each."""

    nodes: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]
    # Those that were built or stood in for.
    tensors: Mapping[str, TensorFacts]
    # Each node's multiply-accumulates.
    work: Mapping[Node, int]
    # The nodes that were not lowered: the blockers, and those whose inputs are unknown.
    failed: Collection[Node]
    # The tensors from which the walk went on with a stand-in.
    restarts: Collection[str]
    # An input has a size that the user has yet to give.
    lacks_sizes: bool
    # A size comes from numbers that the model computes, and not only from counting what it selects.
    has_lengths: bool
    # A mask or a suppression selects elements.
    has_selections: bool


class Blocked(ConversionError):
    """A refusal by the walk, as yet without a way out. `Source.build` turns it into a plain ConversionError."""

    def __init__(
        self, message: str, blockers: Iterable[Blocker], survey: Survey, way_out: str = "", needs_rows: bool = False
    ) -> None:
        super().__init__(message, blockers, way_out)
        self.survey = survey
        # Only --max-detections or --max-length is missing.
        self.needs_rows = needs_rows
