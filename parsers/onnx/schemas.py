"""What the onnx package knows of an operator: its schema, and the function body that defines it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, defs, helper

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import data_of, sizes_of
from armconv.parsers.onnx.op import Value
from armconv.parsers.onnx.structure import opsets_of

RANDOM_OPERATORS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


@functools.lru_cache(1024)
def find_schema(domain: str, name: str, opset: int) -> defs.OpSchema | None:
    """The operator's schema in this opset, if the onnx package has one."""
    try:
        return defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def is_expandable(schema: Any) -> bool:
    """Whether ONNX defines the operator as a function of others, and that function needs no random numbers."""
    is_function = schema.has_function or schema.has_context_dependent_function
    return bool(is_function) and schema.name not in RANDOM_OPERATORS


def function_body(schema: Any, opset: int, node: NodeProto, inputs: Sequence[Value]) -> FunctionProto:
    """The body that ONNX gives the operator, in the nearest opset that has one. An older opset is preferred."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    older = [version for version in versions if version <= opset]
    version = max(older) if older else min(versions)
    if schema.has_function:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(value).SerializeToString() for value in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            raise ConversionError(f"ONNX rejects it ({error})") from error
    require(body, "ONNX gives no definition of it for these inputs and attributes")
    function = FunctionProto.FromString(body)
    if schema.domain not in opsets_of(function):
        function.opset_import.add(domain=schema.domain, version=version)
    return function


def _type_of(value: Value) -> onnx.TypeProto:
    if isinstance(value, Tensor):
        shape = [size.constant if size.is_fixed else None for size in sizes_of(value)]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data_of(value).dtype.numpy), shape)
    return helper.make_sequence_type_proto(_type_of(value[0])) if value else onnx.TypeProto()
