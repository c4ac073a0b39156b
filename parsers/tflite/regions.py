"""The small subgraphs that tell StableHLO's reductions and scatters how to combine two values."""

from __future__ import annotations

import tflite

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic, logic
from armconv.parsers.tflite.op import TfliteOp, activation_name

_LOGICAL = {
    **dict.fromkeys(("LOGICAL_AND", "STABLEHLO_AND"), ReduceOperation.Min),
    **dict.fromkeys(("LOGICAL_OR", "STABLEHLO_OR"), ReduceOperation.Max),
}
_OPERATIONS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), ReduceOperation.Sum),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), ReduceOperation.Prod),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), ReduceOperation.Max),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), ReduceOperation.Min),
    **_LOGICAL,
}
_WITH_ACTIVATION = {"ADD": tflite.AddOptions, "MUL": tflite.MulOptions}


def operation_of(op: TfliteOp, index: int) -> ReduceOperation | None:
    """What the subgraph of this index does to its two inputs. None if it just gives the second."""
    body = op.subgraph(index)
    if not body.operators:
        require(body.outputs == body.inputs[1:], "its body has no operator, and does not give its second input")
        return None
    record, *others = body.operators
    is_plain = not others and set(record.inputs) == set(body.inputs) and record.outputs == body.outputs
    is_known = is_plain and len(body.inputs) == 2 and record.name in _OPERATIONS and not record.is_custom
    require(is_known, "its body must be one sum, product, maximum, minimum, and or or of its two inputs")
    if record.name in _WITH_ACTIVATION:
        activation = activation_name(record.options(_WITH_ACTIVATION[record.name]))
        require(activation == "NONE", f"its body has the fused activation {activation}")
    is_boolean = op.stored(0).dtype is DataType.Boolean
    require(
        is_boolean or record.name not in _LOGICAL, f"its body is {record.name}, which is only supported for Booleans"
    )
    return _OPERATIONS[record.name]


def _wraps_around(op: TfliteOp, operation: ReduceOperation | None) -> bool:
    return op.stored(0).dtype.is_quantized and operation in (ReduceOperation.Sum, ReduceOperation.Prod)


def operand(op: TfliteOp, position: int, operation: ReduceOperation | None) -> Tensor:
    """An input as numbers that the operation can combine. LiteRT adds stored integers, without their scales."""
    if _wraps_around(op, operation):
        return op.indices(position)
    x = op[position]
    return arithmetic.to_float(x) if x.dtype is DataType.Boolean else x


def result(op: TfliteOp, combined: Tensor, operation: ReduceOperation | None) -> Tensor:
    """Undo `operand`."""
    dtype = op.stored(0).dtype
    if dtype is DataType.Boolean:
        return logic.compare(combined, ComparisonOperation.Greater, 0)
    if not _wraps_around(op, operation):
        return combined
    require(
        operation is ReduceOperation.Sum, "a product of narrow integers can overflow 32 bits before it wraps around"
    )
    return arithmetic.wrap_around(combined, dtype.numpy)
