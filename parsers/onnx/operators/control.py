"""If, Loop and Scan. Arm NN has no control flow, so branches are inlined and loops unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from armconv.errors import require
from armconv.lowering import Tensor, logic, shaping
from armconv.lowering.padded import branches
from armconv.lowering.padded.tracking import depends_on_sizes
from armconv.parsers.onnx.op import OnnxOp, SubgraphFunction, Value, operator
from armconv.parsers.onnx.operators.sequences import as_tensor, check_steps, concat_from_sequence

T = TypeVar("T")


def _constant_int(value: Value, what: str) -> int:
    x = as_tensor(value)
    require(x.is_constant, f"its {what} depends on the model's input, and Arm NN has no control flow")
    return int(x.item())


def _stack(op: OnnxOp, steps: Sequence[Value], axis: int) -> Tensor:
    return concat_from_sequence(op, list(map(as_tensor, steps)), axis=axis, new_axis=1)


@operator("If", sequences=True)
def branch(
    op: OnnxOp, condition: Value, *, then_branch: SubgraphFunction, else_branch: SubgraphFunction
) -> tuple[Value, ...]:
    """Inline the branch that a constant condition chooses, or both if the condition tests a size that varies."""
    test = as_tensor(condition)
    if not depends_on_sizes(test):
        return tuple((then_branch if _constant_int(test, "condition") else else_branch)([]))
    if_true = branches.speculate(test, lambda: then_branch([]))
    if_false = branches.speculate(logic.logical_not(test), lambda: else_branch([]))
    return tuple(branches.choose(test, as_tensor(a), as_tensor(b)) for a, b in zip(if_true, if_false, strict=True))


@operator("Loop", sequences=True)
def loop(
    op: OnnxOp, count: Value = None, condition: Value = None, *initial: Value, body: SubgraphFunction
) -> tuple[Value, ...]:
    """Unroll a loop. Returns the final states, and then each per-step output stacked."""
    steps = itertools.count() if count is None else range(_constant_int(count, "trip count"))
    keep_going: Value = op.builder.constant(True) if condition is None else condition
    states = list(initial)
    rows = []
    for step in steps:
        # ONNX Runtime heeds the body's condition even where the node has none.
        if not _constant_int(keep_going, "condition"):
            break
        check_steps(step + 1)
        keep_going, *results = body([op.builder.constant(np.int64(step)), keep_going, *states])
        require(len(results) >= len(states), f"its body has too few outputs: {len(results)} for {len(states)} states")
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return (*states, *(_stack(op, column, 0) for column in zip(*rows, strict=True)))


@operator("Scan", since=9)
def scan(
    op: OnnxOp,
    *inputs: Tensor,
    body: SubgraphFunction,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    """Unroll the body over slices of the last inputs. Returns the final states, and each per-step output stacked."""
    require(0 < num_scan_inputs <= len(inputs), f"it has {len(inputs)} inputs, and scans {num_scan_inputs}")
    states: Sequence[Value] = inputs[:-num_scan_inputs]
    scanned = []
    for x, axis, backwards in _with_settings(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions):
        check_steps(x.shape[x.axis(axis)])
        scanned.append(shaping.unstack(x, axis)[:: -1 if backwards else 1])
    rows = []
    for elements in zip(*scanned, strict=True):
        results = body([*states, *elements])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    columns = _with_settings(list(zip(*rows, strict=True)), scan_output_axes, scan_output_directions)
    return (*states, *(_stack(op, steps[:: -1 if backwards else 1], axis) for steps, axis, backwards in columns))


def _with_settings(items: Sequence[T], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[T, int, int]]:
    """Each item with its axis and its direction, which are 0 by default."""
    zeros = [0] * len(items)
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
