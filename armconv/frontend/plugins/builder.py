"""The public face of `lowering`: the operations that a user's operator is written in."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from armconv.base.errors import require
from armconv.frontend.plugins.tensor import Tensor, TensorLike, check_representable, unwrap, unwrap_all, wrap
from armconv.ir import layers, lowering
from armconv.ir.graph import Array, DataType, Kind, TensorInfo
from armconv.ir.layers import ReduceOperation
from armconv.ir.lowering import arithmetic, convolution, indexing, logic, reduction, shaping

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorInfo:
    """What the source model says of the operator that is being converted, besides its inputs and attributes."""

    # Its type, without any ONNX domain, and its own name.
    type: str
    name: str
    # How many outputs the function must return.
    output_count: int
    # ONNX: the version of the operator's domain that the model imports.
    opset: int | None = None
    # TFLite: the operator's options, as they are stored.
    custom_options: bytes = b""
    # Caffe: the layer's weights, as float32 arrays of their stored shapes.
    blobs: tuple[Array, ...] = field(default=(), repr=False)


class Builder:
    """Adds tensor operations to the network. An operator's function is given one, and does not create it.

    Wherever a method takes a Tensor, it takes a number or an array too. Negative axes count from the end. Shapes are
    inferred at once, and an operation on constants gives a constant.
    """

    __slots__ = ("_lowering", "_operator")
    _lowering: lowering.Builder
    _operator: OperatorInfo

    @property
    def operator(self) -> OperatorInfo:
        """The source operator that is being converted."""
        return self._operator

    def note(self, text: str) -> None:
        """Tell the user something about the result, in the conversion's summary and report."""
        self._lowering.note(str(text))

    def constant(self, value: ArrayLike) -> Tensor:
        """A constant with a copy of these values. Floats become Float32, and integers Signed32 or Signed64."""
        return wrap(unwrap(self._lowering, value))

    def cast(self, x: TensorLike, dtype: DataType) -> Tensor:
        """Convert to another type. Floats become integers by truncation, and every number but 0 is true."""
        if not isinstance(dtype, DataType):
            raise TypeError(f"cast needs an armconv.DataType, such as DataType.Float32, not {dtype!r}")
        lowered = unwrap(self._lowering, x)
        if dtype is DataType.Boolean and lowered.dtype is not dtype:
            return wrap(lowered) != 0
        return wrap(arithmetic.cast(lowered, dtype))

    def add_layer(self, kind: Kind, *inputs: TensorLike, output: TensorInfo | None = None) -> tuple[Tensor, ...]:
        """Add a layer of any kind of `armconv.layers`, and return all its outputs.

        The inputs are those of `kind.input_names`, weights included. `output` sets the type and quantization of the
        first output, as a Cast or a Quantize needs; its shape is ignored.
        """
        if not isinstance(kind, Kind):
            raise TypeError(f"add_layer needs an instance of a kind of armconv.layers, not {kind!r}")
        is_edge = isinstance(kind, layers.Input | layers.Output | layers.Constant)
        require(not is_edge, f"an operator cannot add a layer of the kind {kind.name}")
        names = list(kind.input_names)
        require(len(inputs) == len(names), f"{kind.name} takes the inputs {names}, but was given {len(inputs)}")
        lowered = [unwrap(self._lowering, x) for x in inputs]
        return tuple(map(wrap, self._lowering.add_multiple(kind, *lowered, output=output)))

    def abs(self, x: TensorLike) -> Tensor:
        """|x|."""
        return wrap(arithmetic.absolute(unwrap(self._lowering, x)))

    def floor(self, x: TensorLike) -> Tensor:
        """Round toward minus infinity."""
        return wrap(arithmetic.floor(unwrap(self._lowering, x)))

    def sqrt(self, x: TensorLike) -> Tensor:
        """The square root."""
        return self._of_floats(arithmetic.sqrt, x)

    def exp(self, x: TensorLike) -> Tensor:
        """e to the power of x."""
        return self._of_floats(arithmetic.exp, x)

    def log(self, x: TensorLike) -> Tensor:
        """The natural logarithm."""
        return self._of_floats(arithmetic.log, x)

    def sin(self, x: TensorLike) -> Tensor:
        """The sine of radians."""
        return self._of_floats(arithmetic.sin, x)

    def cos(self, x: TensorLike) -> Tensor:
        """The cosine of radians."""
        return self._of_floats(arithmetic.cos, x)

    def erf(self, x: TensorLike) -> Tensor:
        """The Gauss error function."""
        return self._of_floats(arithmetic.erf, x)

    def sigmoid(self, x: TensorLike) -> Tensor:
        """1 / (1 + exp(-x))."""
        return self._of_floats(arithmetic.sigmoid, x)

    def tanh(self, x: TensorLike) -> Tensor:
        """The hyperbolic tangent."""
        return self._of_floats(arithmetic.tanh, x)

    def softmax(self, x: TensorLike, axis: int = -1) -> Tensor:
        """The softmax along an axis."""
        return self._of_floats(lambda lowered: reduction.softmax(lowered, axis), x)

    def relu(self, x: TensorLike) -> Tensor:
        """max(x, 0)."""
        return self.clip(x, 0)

    def clip(self, x: TensorLike, low: float = -math.inf, high: float = math.inf) -> Tensor:
        """Limit x to the range between two numbers."""
        lowered = unwrap(self._lowering, x)
        check_representable(lowered, [bound for bound in (low, high) if not math.isinf(bound)])
        return wrap(arithmetic.clip(lowered, low, high))

    def maximum(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The larger of each pair of elements."""
        return wrap(arithmetic.maximum(*unwrap_all(self._lowering, a, b)))

    def minimum(self, a: TensorLike, b: TensorLike) -> Tensor:
        """The smaller of each pair of elements."""
        return wrap(arithmetic.minimum(*unwrap_all(self._lowering, a, b)))

    def where(self, condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
        """`a` where the condition is true and `b` elsewhere, as np.where."""
        return wrap(logic.select(unwrap(self._lowering, condition), *unwrap_all(self._lowering, a, b)))

    def reduce_sum(self, x: TensorLike, axes: int | Sequence[int] | None = None, keep_dims: bool = False) -> Tensor:
        """The sum over the axes, or for Booleans the count of true ones. None means all axes."""
        if unwrap(self._lowering, x).dtype is DataType.Boolean:
            x = self.cast(x, DataType.Signed32)
        return self._reduce(ReduceOperation.Sum, x, axes, keep_dims)

    def reduce_mean(self, x: TensorLike, axes: int | Sequence[int] | None = None, keep_dims: bool = False) -> Tensor:
        """The mean over the axes, as floats. None means all of them."""
        return self._reduce(ReduceOperation.Mean, self._of_floats(lambda real: real, x), axes, keep_dims)

    def reduce_max(self, x: TensorLike, axes: int | Sequence[int] | None = None, keep_dims: bool = False) -> Tensor:
        """The maximum over the axes. None means all of them."""
        return self._reduce(ReduceOperation.Max, x, axes, keep_dims)

    def reduce_min(self, x: TensorLike, axes: int | Sequence[int] | None = None, keep_dims: bool = False) -> Tensor:
        """The minimum over the axes. None means all of them."""
        return self._reduce(ReduceOperation.Min, x, axes, keep_dims)

    def conv(
        self,
        x: TensorLike,
        weights: TensorLike,
        bias: TensorLike | None = None,
        *,
        strides: Sequence[int] | None = None,
        pads: Sequence[tuple[int, int]] | None = None,
        dilations: Sequence[int] | None = None,
        channels_first: bool = True,
    ) -> Tensor:
        """Convolve over one to three spatial axes, with a (before, after) pair of pads for each.

        With `channels_first`, x is [N, C, ...] and the weights are [O, I, ...]. Otherwise they are [N, ..., C] and
        [O, ..., I]. There are C / I groups.
        """
        image, filters = unwrap_all(self._lowering, x, weights)
        shift = None if bias is None else unwrap_all(self._lowering, x, bias)[1]
        result = convolution.convolve(
            image, filters, shift, strides=strides, pads=pads, dilations=dilations, channels_first=channels_first
        )
        return wrap(result)

    def reshape(self, x: TensorLike, shape: Sequence[int]) -> Tensor:
        """Give x another shape, in which one size may be -1."""
        return wrap(unwrap(self._lowering, x).reshape(shape))

    def transpose(self, x: TensorLike, axes: Sequence[int]) -> Tensor:
        """Reorder the axes, as np.transpose."""
        return wrap(unwrap(self._lowering, x).transpose(axes))

    def concat(self, tensors: Sequence[TensorLike], axis: int) -> Tensor:
        """Join tensors along an existing axis."""
        require(len(tensors), "concat was given no tensors")
        return wrap(shaping.concat(unwrap_all(self._lowering, *tensors), axis))

    def pad(self, x: TensorLike, pads: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0.0) -> Tensor:
        """Pad each axis by a (before, after) pair, in np.pad's mode constant, edge, reflect, symmetric or wrap."""
        require(mode in _PAD_MODES, f"the padding mode {mode!r} is none of {', '.join(_PAD_MODES)}")
        lowered = unwrap(self._lowering, x)
        check_representable(lowered, value)
        return wrap(shaping.pad(lowered, pads, value, mode))

    def gather(self, x: TensorLike, indices: TensorLike, axis: int = 0) -> Tensor:
        """Take the slices of x at these indices along an axis, as np.take. Negative indices count from the end."""
        source = unwrap(self._lowering, x)
        positions = unwrap(self._lowering, indices)
        require(positions.dtype.is_integer, f"indices must be Signed32 or Signed64, not {positions.dtype.name}")
        return wrap(indexing.gather(source, indexing.wrap_negative(positions, source.shape[source.axis(axis)]), axis))

    def _of_floats(self, function: Callable[[lowering.Tensor], lowering.Tensor], x: TensorLike) -> Tensor:
        """Apply a function of floats. Integers become floats first, as in NumPy."""
        return wrap(function(arithmetic.to_float(unwrap(self._lowering, x))))

    def _reduce(
        self, operation: ReduceOperation, x: TensorLike, axes: int | Sequence[int] | None, keep_dims: bool
    ) -> Tensor:
        listed = None if axes is None else np.ravel(axes).tolist()
        return wrap(reduction.reduce(unwrap(self._lowering, x), operation, listed, keep_dims))


def make_builder(lowering_builder: lowering.Builder, operator: OperatorInfo) -> Builder:
    """The public Builder for one call of a user's function."""
    builder = Builder()
    builder._lowering = lowering_builder
    builder._operator = operator
    return builder
