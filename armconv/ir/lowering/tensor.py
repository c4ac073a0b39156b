"""The builder, which infers shapes and folds constants as layers are added, and the tensors that it hands out."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from armconv.base.errors import ConversionError, ValidationError, require
from armconv.ir import layers
from armconv.ir.graph import (
    Array,
    DataType,
    Holding,
    Kind,
    Layer,
    Network,
    OutputSlot,
    Shape,
    SourceOperator,
    TensorInfo,
)
from armconv.ir.layers.rules import normalize_axis
from armconv.ir.lowering.deferred import DeferredConstant, DeferredFold
from armconv.ir.lowering.folding import fold, steps_or_zeros
from armconv.ir.runtime import decode, encode

K = TypeVar("K", bound=Kind)
T = TypeVar("T")
P = ParamSpec("P")
Operand: TypeAlias = "Tensor | float | Array"

MAX_TENSOR_BYTES = 2**31
MAX_MODEL_RANK = 16
MAX_LAYERS = 1_000_000
# Folding may make a constant larger than its inputs by this factor, plus these bytes.
_FOLD_GROWTH_FACTOR = 4
_FOLD_GROWTH_BYTES = 64 << 20
# All that one builder may fold, which a small file could otherwise make endless.
FOLD_TOTAL_BYTES = 2 << 30
# Beyond this much, a parser's builder only counts, and computes once the total is known to be within that limit.
_FOLD_AT_ONCE_BYTES = 128 << 20
_FOLD_MULTIPLY_ACCUMULATES = 1 << 32


def check_size(shape: Sequence[int], itemsize: int = 4) -> None:
    """Refuse a tensor that Arm NN could not address, before anything is allocated for it."""
    if len(shape) > MAX_MODEL_RANK:
        raise ConversionError(f"a tensor has {len(shape)} axes, and the limit is {MAX_MODEL_RANK}")
    if math.prod([int(size) for size in shape if size > 1]) * itemsize > MAX_TENSOR_BYTES:
        raise ConversionError(f"a tensor of shape {list(map(int, shape))} is larger than the limit of 2 GiB")


class Tensor:
    """An output slot, with the builder that adds layers after it. Arithmetic broadcasts as in NumPy."""

    __slots__ = ("builder", "slot")
    # Makes `array * tensor` reach __rmul__.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, slot: OutputSlot) -> None:
        self.builder = builder
        self.slot = slot

    def __repr__(self) -> str:
        return f"<{self.info} from {self.layer}>"

    @property
    def info(self) -> TensorInfo:
        return self.slot.info

    @property
    def shape(self) -> Shape:
        return self.slot.info.shape

    @property
    def rank(self) -> int:
        return len(self.slot.info.shape)

    @property
    def size(self) -> int:
        return self.slot.info.size

    @property
    def dtype(self) -> DataType:
        return self.slot.info.dtype

    @property
    def layer(self) -> Layer:
        return self.slot.owner

    @property
    def kind(self) -> Kind:
        return self.slot.owner.kind

    @property
    def operands(self) -> list[Tensor]:
        """The inputs of the layer that makes this tensor."""
        return [Tensor(self.builder, slot.source) for slot in self.layer.inputs]

    def at(self, slot: OutputSlot) -> Tensor:
        """Another tensor of the same network, such as one that `matching` found."""
        return Tensor(self.builder, slot)

    @property
    def is_shared(self) -> bool:
        """Whether more than one input slot reads it."""
        return self.slot.connection_count > 1

    def single_use_producer(self, kind: type[K]) -> K | None:
        """The producer's kind, if it is of this class and has just one reader, so that a rewrite may absorb it."""
        return self.kind if isinstance(self.kind, kind) and not self.is_shared else None

    @property
    def quantized_constant(self) -> Tensor | None:
        """The constant that this tensor dequantizes. Such a pair stays unfolded until it is clear who reads it."""
        if isinstance(self.kind, layers.Dequantize) and self.layer.producers[0].is_constant:
            return self.operands[0]
        return None

    @property
    def has_value(self) -> bool:
        """Whether `value` is known: the tensor is a constant, or quantized weights behind their Dequantize."""
        kind = self.slot.owner.kind
        if isinstance(kind, layers.Dequantize):
            return self.quantized_constant is not None
        return isinstance(kind, layers.Constant)

    @property
    def _as_constant(self) -> layers.Constant:
        """The constant or, for quantized weights, one with their real values."""
        if isinstance(self.kind, layers.Constant):
            return self.kind
        source = self.quantized_constant
        if source is not None:
            return fold(self.kind, [source._as_constant], [self.info])[0]
        raise ConversionError(f"{self.layer.name!r} depends on the model's input, but Arm NN needs a constant here")

    @property
    def value(self) -> Array:
        """The stored values. Refuses a tensor that is not known until the model runs."""
        return self._as_constant.value

    def folded(self) -> Tensor:
        """A new Constant layer with this constant's values. Quantized weights become float."""
        return self.builder._place_constant(self._as_constant)

    def ints(self) -> list[int]:
        """The values of a constant, as a flat list of integers."""
        return [int(number) for number in self.value.ravel().tolist()]

    def item(self) -> float:
        """The only value of a constant."""
        require(self.size == 1, f"one number is needed, not a tensor of shape {list(self.shape)}")
        number: float = self.value.item()
        return number

    def is_filled_with(self, number: float) -> bool:
        """Whether this is a constant whose real values all equal the number."""
        if not self.has_value:
            return False
        real = decode(self.value, self.info)
        # The first value rules out most constants without reading the rest.
        return bool((real.flat[:1] == number).all() and (real == number).all())

    def axis(self, axis: int) -> int:
        """The axis counted from the front."""
        return normalize_axis(axis, self.rank)

    def constant_like(self, other: Operand) -> Tensor:
        """A number or an array as a constant with the type and quantization of this tensor. A tensor stays as is."""
        if isinstance(other, Tensor):
            return other
        real = np.asarray(other)
        info = self.info.with_shape(real.shape)
        return self.builder.constant(encode(np.atleast_1d(real), info).reshape(real.shape), info)

    def apply(self, kind: Kind, *others: Tensor, output: TensorInfo | None = None) -> Tensor:
        """Add a layer whose first input is this tensor."""
        return self.builder.add(kind, self, *others, output=output)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        """The tensor in another shape, of which one size may be -1."""
        sizes = tuple(map(int, shape))
        if sizes.count(-1) == 1:
            known = -math.prod(sizes)
            if known > 0 and self.size % known == 0:
                sizes = tuple(self.size // known if size == -1 else size for size in sizes)
        return self if sizes == self.shape else self.apply(layers.Reshape(sizes))

    def with_rank(self, rank: int) -> Tensor:
        """The tensor with axes of size 1 in front, up to this rank."""
        shape = self.shape
        return self.reshape((1,) * (rank - len(shape)) + shape) if rank > len(shape) else self

    def transpose(self, axes: Iterable[int]) -> Tensor:
        """The tensor with its axes in this order."""
        rank = self.rank
        order = tuple([normalize_axis(axis, rank) for axis in axes])
        return self if order == tuple(range(rank)) else self.apply(layers.Transpose(order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        """The tensor with one axis moved, and the others in their order."""
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(self.axis(source)))
        return self.transpose(order)

    def combine(self, kind: Kind, other: Operand) -> Tensor:
        """Add a broadcasting layer. Arm NN wants its operands equal in rank."""
        second = self.constant_like(other)
        rank = max(self.rank, second.rank)
        return self.with_rank(rank).apply(kind, second.with_rank(rank))

    def __add__(self, other: Operand) -> Tensor:
        return self.combine(layers.Addition(), other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.combine(layers.Subtraction(), other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.combine(layers.Multiplication(), other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Divide. Integers truncate towards zero."""
        return self.combine(layers.Division(), other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.constant_like(other) - self

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.constant_like(other) / self

    def __neg__(self) -> Tensor:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


class Builder:
    """Adds layers to a network, each marked with the source operator at hand.

    Computed integers are Signed32. Constants may be Signed64, so that shape arithmetic is exact; they are narrowed
    where they meet a computed tensor. A builder that `defers_folds` must end with `finish_folds`.
    """

    def __init__(self, network: Network | None = None, *, defers_folds: bool = False) -> None:
        self.network = Network() if network is None else network
        self.source: SourceOperator | None = None
        self.created: list[Layer] = []
        self.integer_type: str | None = None
        self._defers_folds = defers_folds
        self._folded_bytes = 0
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned when this key was first asked for. Only a parser may keep layers in this way."""
        if key not in self._made:
            self._made[key] = make()
        result: T = self._made[key]
        return result

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """Within this block, what `once` makes is not kept for later."""
        before = dict(self._made)
        try:
            yield
        finally:
            self._made = before

    @contextlib.contextmanager
    def integers_of(self, source_type: str | None) -> Iterator[None]:
        """Within this block, integer layers stand for the source's of this type. None is for what cannot overflow."""
        before = self.integer_type
        self.integer_type = source_type
        try:
            yield
        finally:
            self.integer_type = before

    def note(self, text: str) -> None:
        """Add a note for the user to the network."""
        self.network.note(text)

    def place(self, kind: Kind, *inputs: Tensor, output: TensorInfo | None = None) -> list[Tensor]:
        """Add a layer just as it is, without folding. `output` gives the encoding of output 0; its shape is ignored."""
        return self._place(kind, inputs, _infer(kind, [tensor.info for tensor in inputs], output))

    def _place(self, kind: Kind, inputs: Sequence[Tensor], results: Sequence[TensorInfo]) -> list[Tensor]:
        if len(self.network) >= MAX_LAYERS:
            raise ConversionError(f"the model needs more than {MAX_LAYERS:,} layers")
        near = Holding.from_name(self.source.name).tensor if self.source else kind.name
        layer = self.network.add_inferred(kind, [tensor.slot for tensor in inputs], results, near, self.source)
        if self.integer_type and inputs and results[0].is_plain_integer:
            layer.integer_type = self.integer_type
        self.created.append(layer)
        return [Tensor(self, slot) for slot in layer.outputs]

    def input(self, name: str, info: TensorInfo, binding_id: int) -> Tensor:
        """Add an Input layer."""
        check_size(info.shape, info.dtype.numpy.itemsize)
        require(info.size, f"the input {name!r} has the shape {list(info.shape)}, and Arm NN has no empty tensors")
        return Tensor(self, self.network.add_input(name, info, binding_id))

    def constant(self, value: ArrayLike, info: TensorInfo | None = None) -> Tensor:
        """Add a constant. Without `info`, floats become Float32, and integers of a type that Arm NN lacks Signed64."""
        array = np.asarray(value)
        if info is None:
            has_type = array.dtype in (np.bool_, np.uint8, np.int8, np.int32)
            widest = DataType.Signed64 if array.dtype.kind in "iu" else DataType.Float32
            info = TensorInfo(array.shape, DataType.of(array.dtype) if has_type else widest)
        if array.dtype != info.dtype.numpy:
            with np.errstate(over="ignore"):
                array = array.astype(info.dtype.numpy)
        return self._place_constant(layers.Constant(array, info))

    def _place_constant(self, kind: layers.Constant) -> Tensor:
        return self._place(kind, (), [kind.infer()])[0]

    def rearranged(self, move: Callable[..., Array], *constants: Tensor, encoding: TensorInfo | None = None) -> Tensor:
        """A constant of `move(*values)`, which may only move values and add zeros. Weights keep their steps.

        It is encoded as the first constant is, unless `encoding`, whose shape is ignored, says otherwise.
        """
        kinds = [x._as_constant for x in constants]
        values = move(*(kind.value for kind in kinds))
        steps = move(*map(steps_or_zeros, kinds)) if any(kind.steps is not None for kind in kinds) else None
        return self._place_constant(
            layers.Constant(values, (encoding or kinds[0].info).with_shape(values.shape), steps=steps)
        )

    def full(self, shape: Sequence[int], fill: ArrayLike) -> Tensor:
        """A constant of one repeated value, which takes no memory until it is written."""
        check_size(shape)
        one = self.constant(fill)
        return self.constant(np.broadcast_to(one.value.reshape(()), shape), one.info.with_shape(shape))

    def add(self, kind: Kind, *inputs: Tensor, output: TensorInfo | None = None) -> Tensor:
        """Add a layer as `add_multiple` does, and return its first output."""
        return self.add_multiple(kind, *inputs, output=output)[0]

    def add_multiple(self, kind: Kind, *inputs: Tensor, output: TensorInfo | None = None) -> list[Tensor]:
        """Add a layer and return its outputs. They are constants if its inputs are, or if they are empty."""
        moved = self._move_quantized_constant(kind, inputs[0]) if kind.copies_bytes else None
        if moved is not None:
            return [moved]
        constant = all(tensor.has_value for tensor in inputs)
        infos = [tensor.slot.info for tensor in inputs]
        if DataType.Signed64 in [info.dtype for info in infos]:
            inputs = tuple(map(_widen if constant else narrow, inputs))
            infos = [tensor.info for tensor in inputs]
        results = _infer(kind, infos, output)
        are_empty = True
        for info in results:
            check_size(info.shape, info.dtype.numpy.itemsize)
            are_empty &= 0 in info.shape
        if are_empty:
            return [self.constant(np.empty(info.shape), info) for info in results]
        stays_quantized = isinstance(kind, layers.Dequantize) and infos[0].is_scaled
        if constant and not stays_quantized and self.may_fold(kind, infos, results):
            return self._fold(kind, inputs, results)
        if constant:
            return self.place(kind, *map(narrow, inputs), output=output)
        return self._place(kind, inputs, results)

    def may_fold(self, kind: Kind, inputs: Sequence[TensorInfo], results: Sequence[TensorInfo]) -> bool:
        """Whether to compute a layer of constants now. If so, its size counts towards the limit on folding."""
        if not kind.has_kernel:
            return False
        if kind.copies_bytes and not isinstance(kind, layers.Pad):
            return True
        size = sum(info.nbytes for info in results)
        if size > _FOLD_GROWTH_FACTOR * sum(info.nbytes for info in inputs) + _FOLD_GROWTH_BYTES:
            return False
        self._folded_bytes += size
        require(self._folded_bytes <= FOLD_TOTAL_BYTES, "the model computes more than 2 GiB of constants")
        return kind.multiply_accumulates(inputs, results[0]) <= _FOLD_MULTIPLY_ACCUMULATES

    def _fold(self, kind: Kind, inputs: Sequence[Tensor], results: Sequence[TensorInfo]) -> list[Tensor]:
        if self._defers_folds and self._folded_bytes > _FOLD_AT_ONCE_BYTES:
            name = self.source.name if self.source else kind.name
            return [self.place(constant)[0] for constant in _defer(name, kind, inputs, results)]
        return list(map(self._place_constant, fold(kind, [x._as_constant for x in inputs], results)))

    def finish_folds(self) -> None:
        """Compute the deferred constants that are still in the network, and from now on fold at once."""
        self._defers_folds = False
        for layer in self.network:
            if isinstance(layer.kind, DeferredConstant):
                layer.kind = layer.kind.computed

    def _move_quantized_constant(self, kind: Kind, x: Tensor) -> Tensor | None:
        """Rearrange quantized weights as they are stored, so that the layer that reads them can stay quantized."""
        stored = x.quantized_constant
        if stored is None or isinstance(kind, layers.Pad):
            return None
        try:
            moved = stored.apply(kind)
        except ValidationError:
            return None
        return moved.apply(layers.Dequantize(), output=x.info)


def never_overflows(function: Callable[Concatenate[Tensor, P], T]) -> Callable[Concatenate[Tensor, P], T]:
    """Declare that a function's own integer arithmetic, as that of indices, fits 32 bits wherever the source runs."""

    @functools.wraps(function)
    def declared(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with x.builder.integers_of(None):
            return function(x, *args, **kwargs)

    return declared


def _infer(kind: Kind, inputs: Sequence[TensorInfo], output: TensorInfo | None) -> list[TensorInfo]:
    """What the kind's shape rule gives, with the encoding of `output`, if there is one, for output 0."""
    inferred = kind.infer(*inputs)
    results = [inferred] if isinstance(inferred, TensorInfo) else list(inferred)
    if output is not None:
        results[0] = output.with_shape(results[0].shape)
    return results


def _defer(name: str, kind: Kind, inputs: Sequence[Tensor], results: Sequence[TensorInfo]) -> list[DeferredConstant]:
    """The outputs of a layer of constants, not yet computed. An input that is no Constant dequantizes one."""
    constants = [
        x.kind if isinstance(x.kind, layers.Constant) else _defer(name, x.kind, x.operands, [x.info])[0] for x in inputs
    ]
    fold = DeferredFold(name, kind, constants, results)
    return [DeferredConstant(fold, index, info) for index, info in enumerate(results)]


def _widen(x: Tensor) -> Tensor:
    return x.builder.constant(x.value.astype(np.int64)) if x.dtype is DataType.Signed32 and not x.info.is_scaled else x


def narrow(x: Tensor) -> Tensor:
    """A Signed64 constant as Signed32, which Arm NN computes with. Any other tensor is returned as it is."""
    if x.dtype is not DataType.Signed64 or not x.has_value:
        return x
    narrowed = x.value.astype(np.int32)
    require(np.array_equal(narrowed, x.value), "a constant does not fit the 32-bit integers that Arm NN computes with")
    return x.builder.constant(narrowed)
