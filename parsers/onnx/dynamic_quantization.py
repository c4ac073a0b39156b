"""Turns dynamic quantization back into float, since Arm NN's scales are fixed.

DynamicQuantizeLinear gives (stored, scale, zero point). Where these only feed integer products whose results are
multiplied by the scale again, (x, 1, 0) computes the same without the rounding. Anywhere else it stays exact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from armconv.parsers.onnx.op import MICROSOFT
from armconv.parsers.onnx.structure import captured_names, domain_of, subgraphs

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def remove_dynamic_quantization(graph: GraphProto, kept: Collection[str] = ()) -> None:
    """Replace each DynamicQuantizeLinear whose scale cancels, in place and in subgraphs too.

    The tensors in `kept` keep their values.
    """
    for node in graph.node:
        for inner in subgraphs(node):
            remove_dynamic_quantization(inner)
    quantizers = [node for node in graph.node if _is(node, "DynamicQuantizeLinear") and len(node.output) == 3]
    if not quantizers:
        return
    uses = _Uses(graph, kept)
    removable = [node for node in quantizers if not node.attribute and uses.scale_cancels(*node.output)]
    for node in removable:
        _, scale, zero_point = node.output
        graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), scale))
        graph.initializer.append(numpy_helper.from_array(np.zeros((), np.uint8), zero_point))
        node.op_type = "Identity"
        del node.output[1:]


def _is(node: NodeProto, *names: str, domain: str = "") -> bool:
    return node.op_type in names and domain_of(node) == domain and len(node.output) > 0


class _Uses:
    """Who reads each tensor of a graph, and which tensors are seen from outside it."""

    def __init__(self, graph: GraphProto, kept: Collection[str]) -> None:
        # A node is listed once for each time that it reads the tensor.
        self._readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        self._visible = {"", *kept, *(value.name for value in graph.output)}
        for node in graph.node:
            self._visible.update(captured_names(node))
            for name in node.input:
                self._readers[name].append(node)

    def scale_cancels(self, stored: str, scale: str, zero_point: str) -> bool:
        """Whether a DynamicQuantizeLinear's outputs feed only products that are multiplied by the scale again."""
        products = self._readers[stored]
        integer = [node for node in products if _is_integer_product(node, stored, zero_point)]
        scaled = [node for node in products if _is_scaled_product(node, stored, scale, zero_point)]
        casts = [cast for node in integer for cast in self._readers[node.output[0]]]
        accounted = len(integer) + len(scaled) == len(products) == len(self._readers[zero_point])
        if not (products and accounted and all(map(_casts_to_float, casts))):
            return False
        results = {cast.output[0] for cast in casts}
        factors = {scale} | {
            node.output[0] for node in self._readers[scale] if _is(node, "Mul") and results.isdisjoint(node.input)
        }
        changed = {stored, zero_point, *(node.output[0] for node in integer), *results, *factors}
        others = [
            node
            for name in results | factors
            for node in self._readers[name]
            if not _multiplies(node, results, factors)
        ]
        # Only the scaled products, and the nodes that make the factors, may also read the scale, once each.
        return self._visible.isdisjoint(changed) and len(others) == len(scaled) + len(factors) - 1


def _is_integer_product(node: NodeProto, stored: str, zero_point: str) -> bool:
    inputs = list(node.input)
    paired = [stored, zero_point] in (inputs[0::2], inputs[1::2])
    return _is(node, "ConvInteger", "MatMulInteger") and inputs.count(stored) == 1 and paired


def _is_scaled_product(node: NodeProto, stored: str, scale: str, zero_point: str) -> bool:
    inputs = list(node.input)
    operands = [inputs[0:7:3]] if node.op_type == "QAttention" else [inputs[0:6:2], inputs[1:6:2]]
    is_product = _is(node, "MatMulIntegerToFloat", "QAttention", domain=MICROSOFT)
    return is_product and inputs.count(stored) == 1 and [stored, scale, zero_point] in operands


def _casts_to_float(node: NodeProto) -> bool:
    return _is(node, "Cast") and any(attribute.name == "to" and attribute.i in _FLOATS for attribute in node.attribute)


def _multiplies(node: NodeProto, results: set[str], factors: set[str]) -> bool:
    return _is(node, "Mul") and not results.isdisjoint(node.input) and not factors.isdisjoint(node.input)
