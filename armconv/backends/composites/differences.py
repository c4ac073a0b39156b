"""Tells the user where the model itself can reach values that a backend treats otherwise than the source's framework.

Only finite inputs count here. What happens to a NaN or an infinity that is fed in is listed in docs/differences.md.
"""

from __future__ import annotations

from armconv import layers
from armconv.graph import Layer, Network
from armconv.layers import BinaryOperation, MathOperation, UnaryOperation
from armconv.lowering.idioms import WHOLE_FLOATS, tested_for_nan
from armconv.lowering.intervals import ValueRange
from armconv.lowering.value_ranges import ordinary_range
from armconv.targets import Target

# CpuAcc's Sin is off by up to 3e-8 of the angle, which from here on is more than 1e-4.
_LARGE_ANGLE = 4096
# CpuAcc takes the logarithm of zero for -88. Below this exponent, a power of zero is then off by more than 1e-6.
_SMALL_EXPONENT = 0.16


def note_differences(network: Network, target: Target) -> None:
    """Add one note that names the source operators concerned, if there are any."""
    findings: dict[str, None] = {}
    for layer in network:
        finding = _difference(layer, target)
        if finding:
            operator = layer.source.type if layer.source else layer.kind.name
            findings[f"{operator} {finding}"] = None
    if findings:
        network.note(f"Results can differ from the source's for: {'; '.join(sorted(findings))}.")


def _difference(layer: Layer, target: Target) -> str | None:
    def operand(index: int = 0) -> ValueRange:
        return ordinary_range(layer.inputs[index].source)

    if not layer.inputs or not layer.inputs[0].source.info.dtype.is_float:
        return None
    on_cpu_acc = any(platform.backend == "CpuAcc" for platform in target.platforms)
    match layer.kind:
        case layers.ElementwiseUnary(UnaryOperation.Log) if on_cpu_acc and operand().low <= 0:
            return "of zero or a negative number, which is finite on CpuAcc"
        case layers.ElementwiseUnary(UnaryOperation.Rsqrt) if on_cpu_acc and operand().includes(0):
            return "of zero, which is NaN on CpuAcc"
        case layers.ElementwiseUnary(UnaryOperation.Sin) | layers.MathFunction(MathOperation.Cos | MathOperation.Tan):
            if on_cpu_acc and operand().magnitude > _LARGE_ANGLE:
                return f"of an angle beyond {_LARGE_ANGLE:,}, which loses digits on CpuAcc"
        case layers.ElementwiseBinary(BinaryOperation.Power) if on_cpu_acc:
            if operand(0).low < 0 and not operand(1).is_whole:
                return "of a negative number to a fraction, which need not be NaN on CpuAcc"
            if operand(0).includes(0) and operand(1).low < _SMALL_EXPONENT:
                return "of zero to a small or negative exponent, which CpuAcc takes for a power of 6e-39"
        case layers.Remainder():
            divisor = operand(1)
            smallest = 0 if divisor.includes(0) else min(abs(divisor.low), abs(divisor.high))
            if operand(0).magnitude > smallest * WHOLE_FLOATS:
                return "with a quotient in the millions, which loses the remainder"
        case layers.Comparison() if not target.has(layers.Reinterpret) and _is_computed_with(layer):
            if (operand(0).may_be_nan or operand(1).may_be_nan) and not _guards_softmax(layer):
                return "of NaN, which is compared by arithmetic before Arm NN 23.08"
    return None


def _guards_softmax(comparison: Layer) -> bool:
    """The expansion of such a guard has a note of its own, for where it is not exact."""
    tested = tested_for_nan(comparison.output)
    return tested is not None and isinstance(tested.owner.kind, layers.Softmax)


def _is_computed_with(layer: Layer) -> bool:
    return any(not isinstance(reader.kind, layers.Output) for reader in layer.consumers)
