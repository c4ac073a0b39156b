"""Branches and loops whose conditions are known before the model runs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

import tflite

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.recurrent import MAX_STEPS
from armconv.parsers.tflite.op import Reading, TfliteOp, operator


def _arguments(op: TfliteOp, first: int = 0) -> list[Tensor]:
    return [op.stored(position) for position in range(first, len(op.inputs))]


def _holds(condition: Tensor) -> bool:
    require(condition.has_value, "its condition depends on the model's input, and Arm NN has no control flow")
    return bool(condition.item())


def _take_branch(op: TfliteOp, index: int) -> list[Tensor]:
    with op.inliner.budget.branching():
        return op.inliner.run(index, _arguments(op, 1))


@operator("IF", takes_complex=True)
def if_(op: TfliteOp) -> Sequence[Tensor]:
    """Inline the branch that the constant condition chooses."""
    options = op.options(tflite.IfOptions)
    return _take_branch(op, options.ThenSubgraphIndex() if _holds(op[0]) else options.ElseSubgraphIndex())


@operator("STABLEHLO_CASE", takes_complex=True)
def case(op: TfliteOp) -> Sequence[Tensor]:
    """Inline the branch that the constant index chooses. An index without a branch chooses the last."""
    branches = op.record.branches
    require(branches, "it has no branches")
    require(op.stored(0).has_value, "its index depends on the model's input, and Arm NN has no control flow")
    index = op.integer(0)
    return _take_branch(op, branches[index if 0 <= index < len(branches) else -1])


@operator("WHILE", takes_complex=True)
def while_(op: TfliteOp) -> Sequence[Tensor]:
    """Unroll a loop whose condition is constant at every iteration."""
    options = op.options(tflite.WhileOptions)
    condition, body = options.CondSubgraphIndex(), options.BodySubgraphIndex()
    carried = _arguments(op)
    too_long = f"a loop is unrolled, so it may run at most {MAX_STEPS} times"
    iterations = op.inliner.count_iterations(condition, body, carried)
    require(iterations is None or iterations <= MAX_STEPS, too_long)
    with op.inliner.budget.repeating(op.inliner.operator_count(body), iterations):
        for _ in range(MAX_STEPS + 1):
            if not _holds(op.inliner.run(condition, carried)[0]):
                return carried
            carried = op.inliner.run(body, carried)
    raise ConversionError(too_long)


@operator("STABLEHLO_COMPOSITE", takes_complex=True)
def composite(op: TfliteOp) -> Sequence[Tensor]:
    """Inline the subgraph that defines a composite operator."""
    return op.inliner.run(op.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex(), _arguments(op))


@operator("VAR_HANDLE", "CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE", reading=Reading.COPIED)
def variable(op: TfliteOp) -> Tensor:
    """An access to a resource variable, which is state that the application feeds back."""
    # SsaGraph has resolved the variables' handles, so only a copy is left.
    return op.stored(0)
