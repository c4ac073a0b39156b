"""The base of every layer kind, and the three kinds at the edge of a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

from armconv.base.errors import ConversionError, ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph.tensor_info import Array, Shape, TensorInfo


@frozen
class Kind:
    """What a layer computes. A subclass's fields are its descriptor.

    Kinds take any rank and, where it has a meaning, any type; legalization narrows that to what Arm NN runs.
    """

    # The first release of Arm NN that reads the kind. One without is graph-only, and never reaches a file.
    since: ClassVar[str | None] = None
    # The kernel moves stored values unchanged, so the output is encoded as input 0 is.
    copies_bytes: ClassVar[bool] = False
    # The kernel decodes and encodes for itself: the runtime calls `compute_stored`, not `compute`.
    reads_stored_values: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The name of the class, which is that of Arm NN's layer."""
        return type(self).__name__

    @property
    def input_names(self) -> Sequence[str]:
        """The role of each input slot."""
        return ("input",)

    @property
    def output_count(self) -> int:
        return 1

    @property
    def index_inputs(self) -> Sequence[int]:
        """The input slots that hold indices, axes or a shape, and not values."""
        return ()

    @property
    def selects_values(self) -> bool:
        """Whether every output value is one of input 0's, or padding, so that both can share a quantization."""
        return self.copies_bytes and bool(self.input_names)

    @property
    def has_kernel(self) -> bool:
        """Whether the reference runtime can compute it."""
        return self.reads_stored_values or type(self).compute is not Kind.compute

    def permuted(self, order: Shape, input_shape: Shape) -> Kind | None:
        """The kind that does the same to tensors transposed by `order`, or None if it needs its axes as they are."""
        return None

    def infer(self, *args: Any, **kwargs: Any) -> TensorInfo | Sequence[TensorInfo]:
        """The shape rule: from a TensorInfo for each input, that of each output. Raises ValidationError."""
        (info,) = args
        assert isinstance(info, TensorInfo)
        return info

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        """Whether an output may be encoded otherwise than the shape rule proposes."""
        return declared.same_encoding(inferred) if self.copies_bytes else declared.dtype is inferred.dtype

    def compute(self, *args: Any, **kwargs: Any) -> Array | Sequence[Array]:
        """The kernel: from real values for each input, those of each output. It leaves its inputs unchanged."""
        raise ConversionError(f"nothing runs a {self.name} layer: neither this runtime nor any built-in backend")

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        """The kernel of a kind that `reads_stored_values`: from each input as it is stored, each output."""
        raise NotImplementedError

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        """The multiply-accumulates of one inference, for kinds whose cost they describe."""
        return 0


@frozen
class Input(Kind):
    """A tensor that the application feeds, under this binding id."""

    binding_id: int = 0
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ()


@frozen
class Output(Kind):
    """A tensor that the application receives, under this binding id."""

    binding_id: int = 0
    since = "20.08"

    @property
    def output_count(self) -> int:
        return 0

    def infer(self, _: TensorInfo) -> Sequence[TensorInfo]:
        return ()


@frozen
class Constant(Kind):
    """A tensor of stored values, which may be a read-only view of the source file."""

    value: Array = field(repr=False)
    info: TensorInfo
    # For float values that were quantized: the step between the values that each can have, or 0 if that is not known.
    # It has their shape, and is usually a broadcast view. `compiler/packing` stores them by it.
    steps: Array | None = field(default=None, repr=False, kw_only=True)
    copies_bytes = True
    since = "20.08"

    # Comparing weights by content is too slow to happen by accident.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def input_names(self) -> Sequence[str]:
        return ()

    def infer(self) -> TensorInfo:
        if (self.value.shape, self.value.dtype) != (self.info.shape, self.info.dtype.numpy):
            raise ValidationError(f"its values are {self.value.dtype}{list(self.value.shape)}, not {self.info}")
        return self.info

    def compute(self) -> Array:
        return self.value
