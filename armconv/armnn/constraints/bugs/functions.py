"""Functions that a backend gets wrong for some finite operands, or computes to too few digits for their readers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from armconv.armnn import optimize_model
from armconv.armnn.constraints.constraint import LayerView, Workaround
from armconv.armnn.constraints.declaring import workaround_for
from armconv.armnn.equivalents import in_float, unfused
from armconv.armnn.precise import logarithms, powers, tails, trigonometry
from armconv.base.targets import LOG_AND_SIN_SINCE
from armconv.ir import layers
from armconv.ir.graph import DataType, Mark
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation, UnaryOperation
from armconv.ir.layers.convolution import Convolution
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.arithmetic import FLOAT_MAX, FLOAT_TINY
from armconv.ir.lowering.intervals import ValueRange
from armconv.ir.lowering.sensitivity import Sensitivity, is_noisy, needs_every_bit, sensitivity, small_values_matter
from armconv.ir.lowering.value_ranges import ordinary_range
from armconv.ir.rewrite import MatchContext, Replacement

_CPU_ACC = ("CpuAcc",)
# CpuAcc's Exp is infinite from 88.38 on.
_LARGEST_SAFE_EXPONENT = 88
# An operand that an epsilon keeps above 0 is at least this far below 1.
_LARGEST_EPSILON = 0.01
# Below it, exp(x) - 1 is right to 1e-6 of itself.
_ELU_LOSES_DIGITS_FROM = -0.1


def _is_float(view: LayerView, operation: UnaryOperation | BinaryOperation) -> bool:
    return view.kind.operation is operation and view.input.dtype.is_float


def _is_readable(view: LayerView, operation: UnaryOperation) -> bool:
    """Whether it is this function of floats, in a release that has it. Any other release refuses the layer."""
    return _is_float(view, operation) and view.platform.oldest >= LOG_AND_SIN_SINCE


def _operand(view: LayerView, slot: int = 0) -> ValueRange:
    return ordinary_range(view.layer.inputs[slot].source)


def _has_digits_to_keep(view: LayerView) -> bool:
    """Whether the operand is right to its last bit, and a reader would show what the function loses."""
    result = view.layer.output
    return view.input.dtype is DataType.Float32 and not is_noisy(result) and small_values_matter(result)


def _in_float32(workaround: Callable[[MatchContext[Any]], Tensor]) -> Workaround:
    """The workaround for Float32, which it then keeps. A Float16 layer first becomes Float32."""

    @functools.wraps(workaround)
    def propose(context: MatchContext[Any]) -> Replacement:
        if context.x.dtype is not DataType.Float32:
            return in_float(context)
        context.layer.marks |= Mark.NEEDS_FLOAT32
        return workaround(context)

    return propose


def _log_loses_digits(view: LayerView) -> bool:
    if not _is_readable(view, UnaryOperation.Log) or view.input.dtype is not DataType.Float32:
        return False
    result = view.layer.output
    if needs_every_bit(result) and not is_noisy(result):
        return True
    values = _operand(view)
    if values.high <= 0.5 or values.low >= 2 or not small_values_matter(result):
        return False
    # A noisy level, as of a spectrum, is near 1 only by chance. A probability, or 1 + x, can be so throughout.
    return not is_noisy(result) or values.low > _LARGEST_EPSILON or values.high < 2


@workaround_for(
    "CpuAcc's Log is off by up to 2e-6, which is all of its result near 1, and which a discontinuity can show.",
    layers.ElementwiseUnary,
    when=_log_loses_digits,
    backends=_CPU_ACC,
)
@_in_float32
def rough_log(context: MatchContext[layers.ElementwiseUnary]) -> Tensor:
    """Use a series near 1 or, in front of a discontinuity, everywhere."""
    result = context.layer.output
    if needs_every_bit(result) and not is_noisy(result):
        return logarithms.rounded_log(context.x)
    return logarithms.log_in_pieces(context.x, arithmetic.linear(context.x, 1, -1))


def _log_leaves_normal_numbers(view: LayerView) -> bool:
    if not _is_readable(view, UnaryOperation.Log):
        return False
    values = _operand(view)
    return values.low < FLOAT_TINY or values.may_be_infinite


@workaround_for(
    "CpuAcc's Log is finite for 0, a negative number and an infinity, and wrong for a subnormal number.",
    layers.ElementwiseUnary,
    when=_log_leaves_normal_numbers,
    backends=_CPU_ACC,
)
@_in_float32
def log_of_zero(context: MatchContext[layers.ElementwiseUnary]) -> Tensor:
    """Clamp the operand, and add what that leaves out."""
    return logarithms.log_of_any(context.x)


def _rsqrt_meets_zero(view: LayerView) -> bool:
    return _is_float(view, UnaryOperation.Rsqrt) and (_operand(view).includes(0) or _operand(view).may_be_infinite)


@workaround_for(
    "CpuAcc's Rsqrt is NaN for 0 and for an infinity.",
    layers.ElementwiseUnary,
    when=_rsqrt_meets_zero,
    backends=_CPU_ACC,
)
def rsqrt_of_zero(context: MatchContext[layers.ElementwiseUnary]) -> Replacement:
    """Divide by the root."""
    return 1 / arithmetic.sqrt(context.x)


def _sin_is_too_rough(view: LayerView) -> bool:
    angle = view.layer.inputs[0].source
    return _is_readable(view, UnaryOperation.Sin) and trigonometry.needs_reduction(angle, view.layer.output)


@workaround_for(
    "CpuAcc's Sin is off by up to 4e-6 plus 3e-8 of the angle, and can exceed 1.",
    layers.ElementwiseUnary,
    when=_sin_is_too_rough,
    backends=_CPU_ACC,
)
@_in_float32
def rough_sin(context: MatchContext[layers.ElementwiseUnary]) -> Tensor:
    """Reduce the angle exactly, and use a polynomial."""
    return trigonometry.sine(context.x)


def _exp_nears_overflow(view: LayerView) -> bool:
    is_exp = _is_float(view, UnaryOperation.Exp)
    return is_exp and _operand(view).high > _LARGEST_SAFE_EXPONENT and _has_digits_to_keep(view)


@workaround_for(
    "CpuAcc's Exp is infinite from 88.38 on, where float32 reaches to 88.72.",
    layers.ElementwiseUnary,
    when=_exp_nears_overflow,
    backends=_CPU_ACC,
)
def early_overflow(context: MatchContext[layers.ElementwiseUnary]) -> Replacement:
    """Multiply by the exponential of the excess, which a Sigmoid gives."""
    excess = arithmetic.relu(arithmetic.linear(context.x, 1, -_LARGEST_SAFE_EXPONENT))
    growth = arithmetic.linear(1 / arithmetic.sigmoid(arithmetic.linear(excess, -1)), 1, -1)
    return arithmetic.exp(arithmetic.minimum(context.x, _LARGEST_SAFE_EXPONENT)) * growth


def _power_is_too_rough(view: LayerView) -> bool:
    if not _is_float(view, BinaryOperation.Power):
        return False
    result = view.layer.output
    base = _operand(view)
    if base.low < FLOAT_TINY or base.may_be_infinite or ordinary_range(result).high >= FLOAT_MAX:
        return True
    is_steep = _operand(view, 1).magnitude > powers.LARGEST_ROUGH_EXPONENT
    return is_steep or powers.must_be_exact(view.layer.inputs[1].source, result)


@workaround_for(
    "CpuAcc's Power goes through its Log: it is wrong for a base of 0 or below, and inexact for whole powers.",
    layers.ElementwiseBinary,
    when=_power_is_too_rough,
    backends=_CPU_ACC,
)
@_in_float32
def rough_power(context: MatchContext[layers.ElementwiseBinary]) -> Tensor:
    """Keep the base among the normal numbers, or build the power from other layers."""
    base, exponent = context.inputs
    if powers.is_small_fraction(exponent):
        return powers.fractional_power(base, exponent)
    return powers.power(base, exponent, powers.must_be_exact(exponent.slot, context.layer.output))


def _elu_loses_digits(view: LayerView) -> bool:
    if view.kind.function is not Function.Elu or not _has_digits_to_keep(view):
        return False
    return _operand(view).low < 0 and _operand(view).high > _ELU_LOSES_DIGITS_FROM


@workaround_for(
    "Elu is computed as exp(x) - 1, which loses the digits of a small x.", layers.Activation, when=_elu_loses_digits
)
def elu_near_zero(context: MatchContext[layers.Activation]) -> Replacement:
    """Use a form that does not subtract."""
    return tails.elu(context.x, context.kind.a)


def _hard_swish_nears_overflow(view: LayerView) -> bool:
    is_hard_swish = view.kind.function is Function.HardSwish
    return is_hard_swish and _operand(view).high > FLOAT_MAX / 6 and _has_digits_to_keep(view)


@workaround_for(
    "CpuRef's HardSwish multiplies by 6 before it divides, and so overflows from 6e37 on.",
    layers.Activation,
    when=_hard_swish_nears_overflow,
    backends=("CpuRef",),
)
def hard_swish_overflows(context: MatchContext[layers.Activation]) -> Replacement:
    """Divide first."""
    return context.x * (arithmetic.clip(arithmetic.linear(context.x, 1, 3), 0, 6) / 6)


def _is_in_convolution(view: LayerView, function: Function) -> bool:
    if view.kind.function is not function or view.input.dtype is not DataType.Float32:
        return False
    fused_into = optimize_model.may_fuse_into(view.layer)
    return fused_into is not None and isinstance(fused_into.kind, Convolution)


@workaround_for(
    "GpuAcc fuses this Elu into a convolution, whose relaxed exponential can leave it off by 2e-4 where it is near 0.",
    layers.Activation,
    when=lambda view: _is_in_convolution(view, Function.Elu),
    backends=("GpuAcc",),
    since="20.11",
    late=True,
)
def relaxed_elu(context: MatchContext[layers.Activation]) -> Replacement:
    """Keep the activation from being fused."""
    return unfused(context)


def _is_relaxed_sigmoid_shown(view: LayerView) -> bool:
    if not _is_in_convolution(view, Function.Sigmoid):
        return False
    return sensitivity(view.layer.output) >= Sensitivity.GUARDED_POLE or _has_digits_to_keep(view)


@workaround_for(
    "GpuAcc fuses this Sigmoid into a convolution, whose relaxed exponential can leave it off by 6e-5.",
    layers.Activation,
    when=_is_relaxed_sigmoid_shown,
    backends=("GpuAcc",),
    since="20.11",
    late=True,
)
def relaxed_sigmoid(context: MatchContext[layers.Activation]) -> Replacement:
    """Keep the activation from being fused."""
    return unfused(context)


CONSTRAINTS = (
    rough_log,
    log_of_zero,
    rsqrt_of_zero,
    rough_sin,
    early_overflow,
    rough_power,
    elu_near_zero,
    hard_swish_overflows,
    relaxed_elu,
    relaxed_sigmoid,
)
