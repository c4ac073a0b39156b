"""Branches, loops whose conditions are known before the model runs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

import tflite

from armconv.base.errors import ConversionError, require
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, logic
from armconv.ir.lowering.padded import branches
from armconv.ir.lowering.recurrent import MAX_STEPS
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

MAX_COMPUTED_CASES = 16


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
    """Inline the branch that a constant condition chooses. On a computed one, both run and one result is kept."""
    options = op.options(tflite.IfOptions)
    then_index, else_index = options.ThenSubgraphIndex(), options.ElseSubgraphIndex()
    return branches.either(op[0], lambda: _take_branch(op, then_index), lambda: _take_branch(op, else_index))


@operator("STABLEHLO_CASE", takes_complex=True)
def case(op: TfliteOp) -> Sequence[Tensor]:
    """As IF, with an index that chooses among several branches. An index without a branch chooses the last."""
    subgraphs = op.record.branches
    require(subgraphs, "it has no branches")
    index = op.indices(0)
    if index.has_value:
        chosen = op.integer(0)
        return _take_branch(op, subgraphs[chosen if 0 <= chosen < len(subgraphs) else -1])
    require(len(subgraphs) <= MAX_COMPUTED_CASES, f"a computed index may choose among {MAX_COMPUTED_CASES} branches")

    def from_branch(first: int) -> Sequence[Tensor]:
        if first == len(subgraphs) - 1:
            return _take_branch(op, subgraphs[first])
        is_first = logic.compare(index, ComparisonOperation.Equal, first)
        return branches.either(is_first, lambda: _take_branch(op, subgraphs[first]), lambda: from_branch(first + 1))

    return from_branch(0)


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
