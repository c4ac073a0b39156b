"""The decorators that register a user's function, and the call of such a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from armconv.base.errors import ConversionError, UsageError, require
from armconv.frontend.plugins.builder import OperatorInfo, make_builder
from armconv.frontend.plugins.loading import define, describe_exception, last_line_in
from armconv.frontend.plugins.tensor import Tensor, unwrap, wrap
from armconv.ir import lowering
from armconv.parsers.custom_operators import CustomCall, CustomOperator
from armconv.parsers.registry import Handler

_Function = TypeVar("_Function", bound=Callable[..., Any])


def onnx_operator(domain: str, op_type: str) -> Callable[[_Function], _Function]:
    """Register the decorated function for an ONNX operator, in every opset. ONNX's own domain is "" or "ai.onnx"."""
    if not isinstance(domain, str):
        raise UsageError(f"an ONNX domain must be a string, not {domain!r}")
    return _register("onnx", op_type, "" if domain == "ai.onnx" else domain)


def tflite_operator(custom_code: str) -> Callable[[_Function], _Function]:
    """Register the decorated function for a TFLite custom operator. Its FlexBuffer options are the attributes."""
    return _register("tflite", custom_code)


def caffe_operator(layer_type: str) -> Callable[[_Function], _Function]:
    """Register the decorated function for a type of Caffe layer. Each `..._param` message is an attribute, a dict."""
    return _register("caffe", layer_type)


def tensorflow_operator(op: str) -> Callable[[_Function], _Function]:
    """Register the decorated function for an op of a frozen TensorFlow graph."""
    return _register("tensorflow", op)


def _register(source_format: str, operator_type: str, domain: str = "") -> Callable[[_Function], _Function]:
    if not isinstance(operator_type, str) or not operator_type:
        raise UsageError(f"{source_format}_operator needs the operator's name as a string, not {operator_type!r}")

    def decorator(function: _Function) -> _Function:
        _check_function(function, operator_type)
        handler = Handler(function, None)
        code = inspect.unwrap(function).__code__
        location = f"{code.co_filename}, line {code.co_firstlineno}"
        lower = functools.partial(_lower, handler, code.co_filename, location)
        define({(source_format, domain, operator_type): CustomOperator(handler, location, lower)})
        return function

    return decorator


def _check_function(function: Callable[..., Any], operator_type: str) -> None:
    if not inspect.isfunction(inspect.unwrap(function)):
        raise UsageError(f"{operator_type} must be registered with a function, not {function!r}")
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        raise UsageError(f"the function for {operator_type} needs a first parameter for the builder")


def _lower(handler: Handler[None], file: str, location: str, call: CustomCall) -> list[lowering.Tensor]:
    """Call a user's function for one node, and turn whatever goes wrong into a refusal that says where."""
    try:
        inputs = [None if x is None else wrap(x) for x in handler.checked_inputs(call.inputs)]
        if problem := handler.attribute_problem(call.attributes):
            raise ConversionError(problem)
    except ConversionError as error:
        raise ConversionError(f"it does not fit the plugin function at {location}: {error}") from None
    attributes = {name: _public_value(value) for name, value in call.attributes.items()}
    builder = make_builder(call.builder, _operator_info(call))
    try:
        result = handler.function(builder, *inputs, **attributes)
    except (Exception, SystemExit) as error:
        line = last_line_in(file, error)
        where = location if line is None else f"{file}, line {line}"
        raise ConversionError(f"its plugin failed at {where}: {describe_exception(error)}") from error
    outputs = _checked_outputs(result, call.output_count, location)
    replaced = ", in place of armconv's own" if call.replaces_builtin else ""
    call.builder.note(f"{call.type} was converted by the plugin function at {location}{replaced}.")
    return [unwrap(call.builder, output) for output in outputs]


def _operator_info(call: CustomCall) -> OperatorInfo:
    return OperatorInfo(
        type=call.type,
        name=call.name,
        output_count=call.output_count,
        opset=call.opset,
        custom_options=call.custom_options,
        blobs=tuple(call.blobs),
    )


def _public_value(value: object) -> object:
    return wrap(value) if isinstance(value, lowering.Tensor) else value


def _checked_outputs(result: object, count: int, location: str) -> list[Tensor]:
    outputs = []
    returned = f"the plugin function at {location} returned"
    for output in result if isinstance(result, tuple | list) else [result]:
        if not isinstance(output, Tensor):
            found = "None" if output is None else f"a value of the type {type(output).__name__}"
            raise ConversionError(f"{returned} {found}, where a Tensor is needed")
        outputs.append(output)
    require(len(outputs) >= count, f"{returned} {len(outputs)} of the operator's {count} outputs")
    return outputs
