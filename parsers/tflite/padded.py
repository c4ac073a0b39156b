"""What TFLite's operators do where a size depends on the data. `parsers.padded_rules` says when a rule applies."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import tflite

from armconv.base.errors import require
from armconv.ir.layers import ReduceOperation
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import data_of, indexing, reduction, shaping, sizes_of, slicing
from armconv.ir.lowering.padded.tensor import NEEDS_FIXED_SIZES, elementwise, is_constant, with_sizes
from armconv.ir.lowering.padded.tracking import fold_if_fixed, sizes_in
from armconv.parsers.padded_rules import PaddedRules
from armconv.parsers.tflite.op import TfliteOp
from armconv.parsers.tflite.operators.shaping import slice_masks
from armconv.parsers.tflite.storage import vector

RULES = PaddedRules()
rule = RULES.rule

# Elementwise operators that take any finite values.
_TOTAL = """ABS ADD ADD_N CAST CEIL DEQUANTIZE EQUAL FLOOR GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT
    LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SELECT_V2 SIGN
    SQUARE SUB TANH""".split()  # noqa: SIM905
# The others are all defined on ones.
_PARTIAL = "DIV EXP FLOOR_DIV FLOOR_MOD LOG POW QUANTIZE RSQRT SQRT SQUARED_DIFFERENCE".split()  # noqa: SIM905
_REDUCTIONS = {
    "MEAN": ReduceOperation.Mean,
    "REDUCE_PROD": ReduceOperation.Prod,
    "SUM": ReduceOperation.Sum,
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), ReduceOperation.Max),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), ReduceOperation.Min),
}


def lower(op: TfliteOp) -> list[Tensor | None]:
    """Lower an operator by its rule if its inputs call for one, and otherwise by its own function."""
    if op.record.is_custom:
        return op.lower()
    if op.type == "WHERE" and not is_constant(op.stored(0)):
        return [indexing.argwhere(_real(op, 0))]
    handler = RULES.find(op.type, op.inputs)
    results = handler(op, (), {}) if handler else op.lower()
    return [result and fold_if_fixed(result) for result in results]


def _on_data(op: TfliteOp) -> TfliteOp:
    return dataclasses.replace(op, inputs=[x and data_of(x) for x in op.inputs])


def _real(op: TfliteOp, position: int) -> Tensor:
    """An input's real values, as `op[position]` gives those of an ordinary one."""
    return with_sizes(_on_data(op)[position], sizes_of(op.stored(position)))


def _all_real(op: TfliteOp) -> list[Tensor]:
    return [_real(op, position) for position in range(len(op.inputs))]


def _stored(op: TfliteOp, *results: Tensor) -> list[Tensor]:
    """Real results, as the file stores the operator's outputs."""
    pairs = zip(results, op.record.outputs, strict=True)
    return [with_sizes(op.encode(data_of(result), record), sizes_of(result)) for result, record in pairs]


@rule(*_TOTAL, *_PARTIAL)
def function_of_elements(op: TfliteOp) -> Tensor:
    """An elementwise operator, on the padding too."""

    def compute(*data: Tensor) -> Tensor:
        (result,) = dataclasses.replace(op, inputs=data).lower()
        assert result is not None
        return result

    operands = map(op.stored, range(len(op.inputs)))
    return elementwise(compute, *operands, padding=1 if op.type in _PARTIAL else None)


@rule("SHAPE")
def shape(op: TfliteOp) -> Tensor:
    """The sizes of the input's axes."""
    return shaping.shape_tensor(op.builder, sizes_of(op.stored(0)))


@rule("FILL", shaped_by=[0], by_data=True)
def fill(op: TfliteOp) -> Sequence[Tensor]:
    """One value, repeated."""
    return _stored(op, shaping.broadcast_to(op[1].reshape([]), sizes_in(op.stored(0))))


@rule("RANGE", shaped_by=[0, 1, 2], by_data=True)
def range_(op: TfliteOp) -> Tensor:
    """The numbers from start up to limit."""
    return slicing.arange(op.stored(0), op.stored(1), op.stored(2))


@rule("RESHAPE", shaped_by=[1])
def reshape(op: TfliteOp) -> Sequence[Tensor]:
    """Give the input the shape in its second input."""
    return _stored(op, shaping.reshape(_real(op, 0), sizes_in(op.stored(1))))


@rule("SQUEEZE")
def squeeze(op: TfliteOp) -> Sequence[Tensor]:
    """Drop axes of size 1."""
    axes = vector(op.options(tflite.SqueezeOptions).SqueezeDimsAsNumpy()).tolist()
    return _stored(op, shaping.squeeze(_real(op, 0), axes))


@rule("EXPAND_DIMS")
def expand_dims(op: TfliteOp) -> Sequence[Tensor]:
    """Insert an axis of size 1."""
    return _stored(op, shaping.unsqueeze(_real(op, 0), op.ints(1)))


@rule("TRANSPOSE")
def transpose(op: TfliteOp) -> Sequence[Tensor]:
    """Reorder the axes."""
    return _stored(op, shaping.transpose(_real(op, 0), op.ints(1)))


@rule("CONCATENATION")
def concatenation(op: TfliteOp) -> Sequence[Tensor]:
    """Join the inputs along an axis, and apply the fused activation."""
    options = op.options(tflite.ConcatenationOptions)
    joined = shaping.concat(_all_real(op), options.Axis())
    return _stored(op, with_sizes(op.activate(data_of(joined), options), sizes_of(joined)))


@rule("PACK")
def pack(op: TfliteOp) -> Sequence[Tensor]:
    """Join the inputs along a new axis."""
    return _stored(op, shaping.stack(_all_real(op), op.options(tflite.PackOptions).Axis()))


@rule("UNPACK")
def unpack(op: TfliteOp) -> Sequence[Tensor]:
    """The slices of the input along an axis of a fixed size."""
    axis = op.options(tflite.UnpackOptions).Axis()
    pieces = shaping.split(_real(op, 0), axis, len(op.record.outputs))
    return _stored(op, *(shaping.squeeze(piece, [axis]) for piece in pieces))


@rule("SPLIT")
def split(op: TfliteOp) -> Sequence[Tensor]:
    """Split an axis of a fixed size into equal pieces."""
    return _stored(op, *shaping.split(_real(op, 1), op.integer(0), len(op.record.outputs)))


@rule("SLICE", shaped_by=[1, 2])
def slice_(op: TfliteOp) -> Sequence[Tensor]:
    """Slice the input by a start and a size for each axis."""
    return _stored(op, slicing.slice_by_size(_real(op, 0), sizes_in(op.stored(1)), sizes_in(op.stored(2))))


@rule("STRIDED_SLICE", shaped_by=[1, 2])
def strided_slice(op: TfliteOp) -> Sequence[Tensor]:
    """Slice the input as Python's indexing does."""
    begin, end = sizes_in(op.stored(1)), sizes_in(op.stored(2))
    options = op.options(tflite.StridedSliceOptions)
    result = slicing.masked_slice(
        _real(op, 0),
        begin,
        [first + last for first, last in zip(begin, end, strict=True)] if options.Offset() else end,
        op.ints(3),
        **slice_masks(options),
    )
    return _stored(op, result)


@rule("PAD", "PADV2", shaped_by=[1])
def pad(op: TfliteOp) -> Sequence[Tensor]:
    """Pad the input with a constant, by amounts that may be sizes."""
    amounts = sizes_in(op.stored(1))
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return _stored(op, shaping.pad(_real(op, 0), pairs, op[2].item() if op.has(2) else 0))


@rule("GATHER")
def gather(op: TfliteOp) -> Sequence[Tensor]:
    """Take slices of the input along an axis."""
    options = op.options(tflite.GatherOptions)
    require(not options.BatchDims(), f"with batch_dims, {NEEDS_FIXED_SIZES}")
    return _stored(op, indexing.gather(_real(op, 0), op.stored(1), options.Axis()))


@rule("GATHER_ND")
def gather_nd(op: TfliteOp) -> Sequence[Tensor]:
    """Take the slices of the input that index tuples point to."""
    return _stored(op, indexing.gather_nd(_real(op, 0), op.stored(1)))


@rule(*_REDUCTIONS)
def reduce(op: TfliteOp) -> Sequence[Tensor]:
    """Reduce the input over constant axes, without its padding."""
    keep_dims = op.options(tflite.ReducerOptions).KeepDims()
    return _stored(op, reduction.reduce(_real(op, 0), _REDUCTIONS[op.type], op.ints(1), keep_dims))


@rule("TOPK_V2", shaped_by=[1])
def top_k(op: TfliteOp) -> Sequence[Tensor]:
    """The k largest values along the last axis, and their indices."""
    (count,) = sizes_in(op.stored(1))
    return _stored(op, *reduction.top_k(_real(op, 0), count))
