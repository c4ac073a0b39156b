"""Calls, branches, and loops with a bound on their iterations. Arm NN has none, so all are inlined."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import ConversionError, require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, LogicalBinaryOperation
from armconv.ir.lowering import Tensor, logic
from armconv.ir.lowering.padded import branches
from armconv.ir.lowering.recurrent import MAX_STEPS
from armconv.ir.lowering.value_ranges import value_range
from armconv.parsers.tensorflow.graph_def import Function
from armconv.parsers.tensorflow.op import TensorflowOp, operator
from armconv.parsers.tensorflow.tensor_list import TensorList
from armconv.parsers.unrolling import steering_variables


@operator("PartitionedCall", "StatefulPartitionedCall", takes_8_bit=True, takes_lists=True)
def call(op: TensorflowOp, *arguments: Tensor, f: Function) -> list[Tensor]:
    """Inline a function."""
    return op.inliner.call(f, arguments)


@operator("If", "StatelessIf", takes_8_bit=True, takes_lists=True)
def branch(
    op: TensorflowOp, predicate: Tensor, *arguments: Tensor, then_branch: Function, else_branch: Function
) -> list[Tensor]:
    """Inline the branch that a constant predicate chooses, or both. One with axes is true unless it is empty."""

    def inline(side: Function) -> list[Tensor]:
        with op.inliner.budget.branching():
            results = op.inliner.call(side, arguments)
        gives_lists = any(isinstance(result, TensorList) for result in results)
        require(holds.has_value or not gives_lists, "its predicate is computed, and its branches give lists")
        return results

    holds = op.builder.constant(predicate.size > 0) if predicate.rank else predicate
    return branches.either(holds, lambda: inline(then_branch), lambda: inline(else_branch))


@operator("While", "StatelessWhile", takes_8_bit=True, takes_lists=True)
def loop(op: TensorflowOp, *variables: Tensor, cond: Function, body: Function) -> list[Tensor]:
    """Unroll a loop up to the iteration at which its condition is sure to fail.

    If an input can end it sooner, as a sequence length does, every iteration still runs, and the results are selected.
    """
    require(cond.is_defined and body.is_defined, f"the graph does not define {cond.name!r} or {body.name!r}")
    fits = len(variables) == len(cond.parameters) == len(body.parameters) == len(body.results)
    require(fits and len(cond.results) == 1, f"its functions do not fit its {len(variables)} inputs")
    iterations = _count_iterations(op, variables, cond, body)
    state = results = list(variables)
    is_running = op.builder.constant(True)
    with op.inliner.budget.repeating(op.inliner.operator_count(body), iterations):
        for _ in range(iterations):
            holds = _predicate(op.inliner.call(cond, state))
            if not holds.has_value:
                is_running = holds if is_running.has_value else logic.logical_and(is_running, holds)
            previous, state = state, op.inliner.call(body, state)
            if is_running.has_value:
                results = state
            else:
                results = [_advance(is_running, *values) for values in zip(previous, state, results, strict=True)]
    return results


def _predicate(results: Sequence[Tensor]) -> Tensor:
    (holds,) = results
    require(holds.dtype is DataType.Boolean and not holds.rank, f"its condition is {holds.info}, and not one Boolean")
    return holds


def _count_iterations(op: TensorflowOp, variables: Sequence[Tensor], cond: Function, body: Function) -> int:
    """The most iterations that the loop can take. Only the variables that its condition depends on are computed."""
    inliner = op.inliner
    positions = steering_variables(
        inliner.parameters_behind(cond, cond.results),
        lambda needed: inliner.parameters_behind(body, [body.results[position] for position in needed]),
    )
    state = [variables[position] for position in positions]

    def evaluate(function: Function, wanted: Sequence[str]) -> list[Tensor]:
        names = [function.parameters[position] for position in positions]
        return inliner.evaluate(function, dict(zip(names, state, strict=True)), wanted)

    unbounded = "its condition depends on the model's input, and Arm NN has no loops; give it a maximum_iterations"
    for iteration in range(MAX_STEPS + 1):
        holds = _predicate(evaluate(cond, cond.results))
        if _is_sure_to_fail(holds):
            return iteration
        # Without a constant among the variables, nothing counts towards an end.
        require(holds.has_value or any(x.has_value for x in state), unbounded)
        state = evaluate(body, [body.results[position] for position in positions])
    raise ConversionError(
        f"a loop is unrolled, so it may run at most {MAX_STEPS:,} times" if holds.has_value else unbounded
    )


def _is_sure_to_fail(condition: Tensor) -> bool:
    """Whether one of the terms that must all hold is false, whatever the inputs are."""
    pending = [condition]
    seen = set()
    while pending:
        term = pending.pop()
        if term.slot in seen:
            continue
        seen.add(term.slot)
        match term.kind:
            case layers.Constant() if not term.value.any():
                return True
            case layers.LogicalBinary(LogicalBinaryOperation.LogicalAnd) | layers.Reshape():
                pending += term.operands
            case layers.Comparison(ComparisonOperation.Less):
                counter, bound = (value_range(x.slot) for x in term.operands)
                if counter.low >= bound.high:
                    return True
    return False


def _advance(is_running: Tensor, previous: Tensor, current: Tensor, result: Tensor) -> Tensor:
    """A variable's result after an iteration that changed it from `previous` to `current`, if it was taken."""
    if not (isinstance(previous, TensorList) and isinstance(current, TensorList) and isinstance(result, TensorList)):
        if current is previous:
            return result
        is_plain = not any(isinstance(x, TensorList) for x in (current, result))
        require(
            is_plain and current.shape == result.shape, "an input can end it early, so no variable may change shape"
        )
        return logic.select(is_running, current, result)
    require(len(current.items) == len(result.items), "an input can end it early, so no list may change its length")
    items = list(result.items)
    for position, (before, after) in enumerate(zip(previous.items, current.items, strict=True)):
        if after is not None and after is not before:
            # What is never written reads as zeros.
            items[position] = logic.select(is_running, after, items[position] or after.constant_like(0))
    return result.with_items(items)
