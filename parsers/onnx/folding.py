"""Computes operators that Arm NN has no layers for, where all their inputs are constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Tensor
from armconv.parsers.onnx.op import OnnxOp, Value
from armconv.parsers.onnx.tensors import to_constant

# The reference is slow, and some of these take time or space quadratic in their input.
MAX_FOLDED_ELEMENTS = {
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), 1 << 13),
    **dict.fromkeys(("Det", "Unique"), 1 << 22),
}


def fold(op: OnnxOp, node: NodeProto, inputs: Sequence[Value]) -> list[Value]:
    """Compute a node whose inputs are all constant, with ONNX's reference implementation."""
    from onnx.reference import ReferenceEvaluator

    feeds = {name: x.value for name, x in zip(node.input, inputs, strict=True) if isinstance(x, Tensor)}
    limit = MAX_FOLDED_ELEMENTS[op.type]
    size = sum(value.size for value in feeds.values())
    require(size <= limit, f"it is only computed for up to {limit:,} elements, and has {size:,}")
    try:
        results = ReferenceEvaluator(node, opsets={"": op.opset}).run(None, feeds)
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise ConversionError(f"its constant inputs are not valid ({error})") from error
    return [to_constant(op.builder, np.asarray(result)) for result in results]
