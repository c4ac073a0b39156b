"""Branches and loops whose conditions are known before the model runs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

import tflite

from armconv.errors import ConversionError, require
from armconv.lowering import Tensor
from armconv.lowering.recurrent import MAX_STEPS
from armconv.parsers.tflite.call import Call, Reading, operator


def _arguments(op: Call, first: int = 0) -> list[Tensor]:
    return [op.stored(position) for position in range(first, len(op.inputs))]


def _holds(condition: Tensor) -> bool:
    require(condition.is_constant, "its condition depends on the model's input, and Arm NN has no control flow")
    return bool(condition.item())


@operator("IF", takes_complex=True)
def if_(op: Call) -> Sequence[Tensor]:
    options = op.options(tflite.IfOptions)
    return op.run(options.ThenSubgraphIndex() if _holds(op[0]) else options.ElseSubgraphIndex(), _arguments(op, 1))


@operator("WHILE", takes_complex=True)
def while_(op: Call) -> Sequence[Tensor]:
    options, carried = op.options(tflite.WhileOptions), _arguments(op)
    for _ in range(MAX_STEPS + 1):
        if not _holds(op.run(options.CondSubgraphIndex(), carried)[0]):
            return carried
        carried = op.run(options.BodySubgraphIndex(), carried)
    raise ConversionError(f"a loop is unrolled, so it may run at most {MAX_STEPS} times")


@operator("STABLEHLO_COMPOSITE", takes_complex=True)
def composite(op: Call) -> Sequence[Tensor]:
    """A named operator that carries its own definition."""
    return op.run(op.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex(), _arguments(op))


@operator("VAR_HANDLE", "CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE", reading=Reading.COPIED)
def variable(op: Call) -> Tensor:
    """Flow has resolved the handles and the initializer, which leaves copies of tensors."""
    return op.stored(0)
