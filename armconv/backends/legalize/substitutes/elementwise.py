"""Substitutes for elementwise functions. A quantized layer that has none is left for `types` to make float."""

from __future__ import annotations

import numpy as np

from armconv import layers as kinds
from armconv.backends.composites.functions import spelled_out_gelu
from armconv.backends.legalize.queries import is_refused, is_too_new
from armconv.graph import DataType
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation, UnaryOperation
from armconv.lowering import arithmetic
from armconv.lowering.rewriting import Replacement, Site, rule

_OLDER_SPELLINGS = {
    kind.operation: kind
    for kind in (
        *(kinds.Addition(), kinds.Subtraction(), kinds.Multiplication()),
        *(kinds.Division(), kinds.Maximum(), kinds.Minimum()),
    )
}


@rule(kinds.Activation)
def spell_out_gelu(site: Site[kinds.Activation]) -> Replacement:
    lacking = site.kind.function is Function.Gelu and site.x.dtype.is_float and is_refused(site)
    return spelled_out_gelu(site.x) if lacking else None


@rule(kinds.ElementwiseUnary)
def substitute_unary(site: Site[kinds.ElementwiseUnary]) -> Replacement:
    x = site.x
    if not x.dtype.is_float or not is_refused(site):
        return None
    match site.kind.operation:
        case UnaryOperation.Ceil:
            return arithmetic.ceil(x)
        case UnaryOperation.Abs:
            return arithmetic.absolute(x)
        case UnaryOperation.Neg:
            return arithmetic.linear(x, -1)
        case UnaryOperation.Sqrt:
            return arithmetic.activation(x, Function.Sqrt)
        case UnaryOperation.Rsqrt if not isinstance(site.kind, kinds.Rsqrt):
            return x.then(kinds.Rsqrt())
        case UnaryOperation.Exp:
            return arithmetic.sigmoid(x) / arithmetic.sigmoid(arithmetic.linear(x, -1))
    return None


@rule(kinds.ElementwiseBinary)
def substitute_binary(site: Site[kinds.ElementwiseBinary]) -> Replacement:
    (a, b), operation = site.inputs, site.kind.operation
    if (older := _OLDER_SPELLINGS.get(operation)) is not None:
        return None if type(site.kind) is type(older) else site.rebuild(kind=older)
    if a.dtype.is_quantized or not is_refused(site):
        return None
    if operation is BinaryOperation.SqDiff:
        return arithmetic.square(a - b)
    if operation is BinaryOperation.FloorDiv and a.dtype.is_float:
        return arithmetic.floor(a / b)
    if operation is BinaryOperation.Power and a.dtype is DataType.Float32 and is_too_new(site):
        if a.is_constant and (a.value > 0).all():
            return arithmetic.exp(b * np.log(a.value))
        # A negative base gives NaN either way, unless the exponent is whole.
        if b.is_constant and (b.value % 1).all():
            return arithmetic.exp(arithmetic.log(a) * b)
    return None


RULES = (spell_out_gelu, substitute_unary, substitute_binary)
