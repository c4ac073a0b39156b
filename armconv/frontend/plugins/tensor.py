"""The public face of `lowering.Tensor`. It wraps that class, so that lowering's own members stay free to change."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armconv.base.errors import require
from armconv.ir import lowering
from armconv.ir.graph import Array, DataType
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import arithmetic, logic, matrices, shaping

TensorLike: TypeAlias = "Tensor | ArrayLike"
_Key: TypeAlias = int | slice | EllipsisType | None


class Tensor:
    """A tensor of the network that is being built. An operator's function is given these, and does not create them.

    It has NumPy's arithmetic (+ - * / ** @), its comparisons (== != < <= > >=), its Boolean operators (& | ~) and
    its basic indexing. Operands broadcast, and the other may be a number or an array. Integer division truncates.
    """

    __slots__ = ("_lowered",)
    _lowered: lowering.Tensor
    # Makes `array * tensor` reach __rmul__.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. Every size is known."""
        return self._lowered.shape

    @property
    def dtype(self) -> DataType:
        """The type of the elements: usually Float32, Signed32 or Boolean. A constant may be Signed64."""
        return self._lowered.dtype

    @property
    def is_constant(self) -> bool:
        """Whether the values are known without the model's inputs."""
        return self._lowered.has_value

    @property
    def value(self) -> Array:
        """The values of a constant, as a read-only array. Refuses a tensor that depends on the model's inputs."""
        view = np.asarray(self._lowered.value).view()
        view.flags.writeable = False
        return view

    def __repr__(self) -> str:
        return f"<Tensor {self._lowered.info}>"

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value; use `is None` for an optional input, or builder.where")

    def __iter__(self) -> Iterator[Tensor]:
        return map(wrap, shaping.unstack(self._lowered, 0))

    def __getitem__(self, key: _Key | tuple[_Key, ...]) -> Tensor:
        keys = key if isinstance(key, tuple) else (key,)
        for each in keys:
            if isinstance(each, bool) or not isinstance(each, int | np.integer | slice | EllipsisType | None):
                raise TypeError(f"a Tensor cannot be indexed by a {type(each).__name__}; use builder.gather")
        return wrap(shaping.index(self._lowered, *keys))

    def __neg__(self) -> Tensor:
        return wrap(-self._lowered)

    def __add__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__add__, self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__add__, other, self)

    def __sub__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__sub__, self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__sub__, other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__mul__, self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__mul__, other, self)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__truediv__, self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return self._binary(lowering.Tensor.__truediv__, other, self)

    def __pow__(self, other: TensorLike) -> Tensor:
        return self._binary(_power, self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return self._binary(_power, other, self)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return self._binary(matrices.matmul, self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return self._binary(matrices.matmul, other, self)

    def __lt__(self, other: TensorLike) -> Tensor:
        return self._compare(ComparisonOperation.Less, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return self._compare(ComparisonOperation.LessOrEqual, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return self._compare(ComparisonOperation.Greater, other)

    def __ge__(self, other: TensorLike) -> Tensor:
        return self._compare(ComparisonOperation.GreaterOrEqual, other)

    def __eq__(self, other: TensorLike) -> Tensor:  # type: ignore[override]
        return self._compare(ComparisonOperation.Equal, other)

    def __ne__(self, other: TensorLike) -> Tensor:  # type: ignore[override]
        return self._compare(ComparisonOperation.NotEqual, other)

    def __and__(self, other: TensorLike) -> Tensor:
        return self._binary(logic.logical_and, self, other)

    def __or__(self, other: TensorLike) -> Tensor:
        return self._binary(logic.logical_or, self, other)

    def __invert__(self) -> Tensor:
        return wrap(logic.logical_not(self._lowered))

    __hash__ = object.__hash__
    __rand__ = __and__
    __ror__ = __or__

    def _binary(
        self, function: Callable[[lowering.Tensor, lowering.Tensor], lowering.Tensor], a: TensorLike, b: TensorLike
    ) -> Tensor:
        return wrap(function(*unwrap_all(self._lowered.builder, a, b)))

    def _compare(self, operation: ComparisonOperation, other: TensorLike) -> Tensor:
        return self._binary(lambda a, b: logic.compare(a, operation, b), self, other)


def wrap(lowered: lowering.Tensor) -> Tensor:
    """The public Tensor for one of lowering's."""
    tensor = Tensor()
    tensor._lowered = lowered
    return tensor


def unwrap(builder: lowering.Builder, x: TensorLike) -> lowering.Tensor:
    """Lowering's tensor for a public Tensor, or a constant for a number or an array."""
    if not isinstance(x, Tensor):
        return builder.constant(_as_array(x))
    require(x._lowered.builder is builder, "a Tensor from an earlier conversion was used; make it again in each call")
    return x._lowered


def unwrap_all(builder: lowering.Builder, *operands: TensorLike) -> list[lowering.Tensor]:
    """As `unwrap`, for operands of one type: numbers and arrays take the type of the first Tensor among them."""
    first = next((unwrap(builder, x) for x in operands if isinstance(x, Tensor)), None)
    if first is None:
        arrays = list(map(_as_array, operands))
        common_type = np.result_type(*arrays)
        return [builder.constant(array.astype(common_type)) for array in arrays]
    return [unwrap(builder, x) if isinstance(x, Tensor) else _constant_like(first, _as_array(x)) for x in operands]


def _as_array(value: object) -> Array:
    """Copy a value into an array, since the caller may go on to change its own."""
    array = np.array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a Tensor, a number or an array of numbers is needed, not {value!r:.80}")
    # In lowering, 8-bit integers are quantized values, whose arithmetic saturates.
    return array.astype(np.int32) if array.dtype in (np.int8, np.uint8) else array


def check_representable(x: lowering.Tensor, numbers: ArrayLike) -> None:
    """Refuse numbers that would change on becoming x's integer type."""
    if not x.dtype.is_integer:
        return
    array = np.asarray(numbers)
    limits = np.iinfo(x.dtype.numpy)
    misfits = array[(array != np.floor(array)) | (array < limits.min) | (array > limits.max)]
    if misfits.size:
        raise TypeError(f"a {x.dtype.name} Tensor cannot be combined with {misfits[0]}; cast it to Float32 first")


def _constant_like(x: lowering.Tensor, array: Array) -> lowering.Tensor:
    check_representable(x, array)
    return x.constant_like(array)


def _power(base: lowering.Tensor, exponent: lowering.Tensor) -> lowering.Tensor:
    # Arm NN's Power works in floats, and its rounding would show after truncation.
    largest = arithmetic.MAX_WHOLE_EXPONENT
    is_small_and_whole = exponent.has_value and exponent.size == 1 and exponent.item() in range(largest + 1)
    if base.dtype.is_integer and not is_small_and_whole:
        raise TypeError(f"an integer takes only one constant exponent from 0 to {largest}; cast it to Float32 first")
    return arithmetic.power(base, exponent)
