"""If, Loop and Scan. Arm NN has no control flow, so branches are inlined and loops unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.padded import branches
from armconv.parsers.onnx.op import OnnxOp, Value, operator
from armconv.parsers.onnx.operators.sequences import as_tensor, check_iterations, concat_from_sequence
from armconv.parsers.onnx.structure import subgraphs
from armconv.parsers.onnx.subgraph import Subgraph
from armconv.parsers.unrolling import is_counter, steering_variables

T = TypeVar("T")


def _constant_int(value: Value, what: str) -> int:
    x = as_tensor(value)
    require(x.has_value, f"its {what} depends on the model's input, and Arm NN has no control flow")
    return int(x.item())


def _stack(op: OnnxOp, iterations: Sequence[Value], axis: int) -> Tensor:
    return concat_from_sequence(op, list(map(as_tensor, iterations)), axis=axis, new_axis=1)


def _inline(branch: Subgraph) -> list[Value]:
    with branch.budget.branching():
        return branch([])


@operator("If", sequences=True)
def branch(op: OnnxOp, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    """Inline the branch that a constant condition chooses. On a computed one, both run and one result is kept."""
    test = as_tensor(condition)
    if test.has_value:
        return tuple(_inline(then_branch if test.item() else else_branch))

    def tensors_of(side: Subgraph) -> list[Tensor]:
        results = _inline(side)
        are_tensors = all(isinstance(result, Tensor) for result in results)
        require(are_tensors, "its condition depends on the model's input, and its branches give more than tensors")
        return list(map(as_tensor, results))

    return tuple(branches.either(test, lambda: tensors_of(then_branch), lambda: tensors_of(else_branch)))


@operator("Loop", sequences=True)
def loop(
    op: OnnxOp, count: Value = None, condition: Value = None, *initial: Value, body: Subgraph
) -> tuple[Value, ...]:
    """Unroll a loop. Returns the final states, and then each per-iteration output stacked."""
    trip_count = None if count is None else _constant_int(count, "trip count")
    keep_going: Value = op.builder.constant(True) if condition is None else condition
    states = list(initial)
    rows = []
    with body.repeating(_count_iterations(op, body, trip_count, [keep_going, *states])):
        for iteration in _iteration_numbers(trip_count):
            # ONNX Runtime heeds the body's condition even where the node has none.
            if not _constant_int(keep_going, "condition"):
                break
            check_iterations(iteration + 1)
            keep_going, *results = body([op.builder.constant(np.int64(iteration)), keep_going, *states])
            too_few = f"its body has too few outputs: {len(results)} for {len(states)} states"
            require(len(results) >= len(states), too_few)
            states = results[: len(states)]
            rows.append(results[len(states) :])
    return (*states, *(_stack(op, column, 0) for column in zip(*rows, strict=True)))


def _iteration_numbers(trip_count: int | None) -> Iterable[int]:
    return itertools.count() if trip_count is None else range(trip_count)


def _count_iterations(op: OnnxOp, body: Subgraph, trip_count: int | None, variables: Sequence[Value]) -> int | None:
    """A loop's iterations, from running only its counters, or None if more than those decide.

    The first of the `variables` is the condition.
    """
    if len(body.graph.input) != 1 + len(variables) or len(body.graph.output) < len(variables):
        return None
    iteration_name, *parameters = (value.name for value in body.graph.input)
    outputs = [value.name for value in body.graph.output]

    def read_by(needed: Sequence[int]) -> set[int]:
        _, read = body.nodes_behind([outputs[position] for position in needed])
        return {position for position, name in enumerate(parameters) if name in read}

    positions = steering_variables([0], read_by)
    names = [parameters[position] for position in positions]
    results = [outputs[position] for position in positions]
    nodes, _ = body.nodes_behind(results)
    if any(map(subgraphs, nodes)):
        return None
    counters = [variables[position] for position in positions]
    iterations = 0
    for iteration in _iteration_numbers(trip_count):
        if not all(map(is_counter, counters)):
            return None
        if not _constant_int(counters[0], "condition"):
            break
        iterations += 1
        check_iterations(iterations)
        # Without this, counting alone could take longer than the largest model that is allowed.
        body.budget.foresee(iterations * len(nodes))
        given = {iteration_name: op.builder.constant(np.int64(iteration)), **dict(zip(names, counters, strict=True))}
        counters = body.evaluate(nodes, given, results)
    return iterations


@operator("Scan", since=9)
def scan(
    op: OnnxOp,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    """Unroll the body over slices of the last inputs. Returns the final states, and the other outputs stacked."""
    require(0 < num_scan_inputs <= len(inputs), f"it has {len(inputs)} inputs, and scans {num_scan_inputs}")
    states: Sequence[Value] = inputs[:-num_scan_inputs]
    scanned = []
    for x, axis, backwards in _with_settings(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions):
        check_iterations(x.shape[x.axis(axis)])
        scanned.append(shaping.unstack(x, axis)[:: -1 if backwards else 1])
    rows = []
    with body.repeating(len(scanned[0])):
        for elements in zip(*scanned, strict=True):
            results = body([*states, *elements])
            states = results[: len(states)]
            rows.append(results[len(states) :])
    columns = _with_settings(list(zip(*rows, strict=True)), scan_output_axes, scan_output_directions)
    return (*states, *(_stack(op, column[:: -1 if backwards else 1], axis) for column, axis, backwards in columns))


def _with_settings(items: Sequence[T], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[T, int, int]]:
    """Each item with its axis and its direction, which are 0 by default."""
    zeros = [0] * len(items)
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
