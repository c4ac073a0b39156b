"""Bugs that came after 23.08. No such release was run: these follow from its source."""

from __future__ import annotations

from armconv.armnn import optimize_model
from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, bug, workaround_for
from armconv.armnn.equivalents import behind_reshape, copy_of, unfused
from armconv.ir import layers
from armconv.ir.graph import Kind
from armconv.ir.layers import BinaryOperation
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement


def _is_merged_wrongly(view: LayerView) -> bool:
    maximum = optimize_model.merged_maximum(view.layer)
    if maximum is None:
        return False
    bounds_come_second = all(layer.producers[1].is_constant for layer in (maximum, view.layer))
    keeps_shape = maximum.input_infos[0].shape == view.output.shape
    return not (view.input.dtype.is_float and bounds_come_second and keeps_shape)


@workaround_for(
    "Optimize merges it with the Maximum before it into a BoundedReLu, which is right only for floats in slot 0.",
    layers.ElementwiseBinary,
    when=_is_merged_wrongly,
    since="24.05",
    late=True,
)
def merged_clamp(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Put a Reshape between the two layers."""
    return context.rebuild(*(x if x.has_value else behind_reshape(x) for x in context.inputs))


@workaround_for(
    "CpuAcc fuses this Add with the Mul and the Add before it, and for most such graphs Optimize then fails.",
    layers.ElementwiseBinary,
    when=lambda view: view.kind.operation is BinaryOperation.Add and optimize_model.starts_add_mul_add(view.producer()),
    backends=("CpuAcc",),
    since="23.11",
    late=True,
)
def fused_add_mul_add(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Swap the operands, as the fusion looks at slot 0 only. If both match, hide one behind a Reshape."""
    product, other = context.inputs
    if optimize_model.starts_add_mul_add(other.layer):
        return context.rebuild(behind_reshape(product), other)
    return context.rebuild(other, product)


def _may_floor_negative_fraction(view: LayerView) -> bool:
    if not view.input.dtype.is_float or not view.output.dtype.is_integer:
        return False
    values = value_range(view.layer.inputs[0].source)
    return values.low < 0 and not values.is_whole


@workaround_for(
    "CpuRef's Cast to an integer rounds a negative number down, and not towards zero.",
    layers.Cast,
    when=_may_floor_negative_fraction,
    backends=("CpuRef",),
    since="24.08",
)
def floored_cast(context: MatchContext[layers.Cast]) -> Replacement:
    """Cast the positive and the negative part as positive numbers, and subtract."""
    positive_part = context.rebuild(arithmetic.relu(context.x))
    negative_part = context.rebuild(arithmetic.relu(arithmetic.linear(context.x, -1)))
    return positive_part - negative_part


def _folds_pad_after_reshape(view: LayerView) -> bool:
    if optimize_model.folded_pads(view.layer) is None:
        return False
    return isinstance(view.producer().producers[0].kind, layers.Reshape)


@workaround_for(
    "CpuRef removes a Reshape and folds the Pad after it into this convolution, which then misreads its input's shape.",
    layers.Convolution2d,
    layers.DepthwiseConvolution2d,
    when=_folds_pad_after_reshape,
    backends=("CpuRef",),
    since="25.11",
    late=True,
)
def pad_folded_after_reshape(context: MatchContext[Kind]) -> Replacement:
    """Keep the Pad from being folded."""
    return unfused(context)


def _shares_second_operand_with_view(view: LayerView) -> bool:
    operand = view.producer(1)
    if not view.inputs[1].dtype.is_float or is_constant_once_loaded(operand):
        return False
    return any(map(optimize_model.may_become_view, [operand, *optimize_model.possible_readers(operand)]))


@workaround_for(
    "GpuAcc may pad its second operand's rows to read them as an image, and a removed Reshape of it misreads those.",
    layers.BatchMatMul,
    layers.FullyConnected,
    layers.Convolution2d,
    layers.DepthwiseConvolution2d,
    when=_shares_second_operand_with_view,
    backends=("GpuAcc",),
    since=optimize_model.GPU_REMOVES_RESHAPES_SINCE,
    late=True,
)
def padded_for_image(context: MatchContext[Kind]) -> Replacement:
    """Give the layer a copy of its own."""
    x, operand, *bias = context.inputs
    return context.rebuild(x, copy_of(operand), *bias)


INTEGER_FLOOR_DIVISION = bug(
    "integer_floor_division",
    "A Signed32 FloorDiv writes its output in the first inference only.",
    layers.ElementwiseBinary,
    when=lambda view: view.kind.operation is BinaryOperation.FloorDiv and view.input.dtype.is_integer,
    backends=ACCELERATED,
    since="24.11",
)


def _may_repeat_indices(view: LayerView) -> bool:
    indices = view.producer(1).kind
    if not isinstance(indices, layers.Constant) or indices.info.rank > 2:
        return True
    rows = indices.value.reshape(-1, indices.info.shape[-1]).tolist()
    return len(set(map(tuple, rows))) < len(rows)


REPEATED_SCATTER_INDICES = bug(
    "repeated_scatter_indices",
    "ScatterNd drops or refuses updates at repeated indices, and refuses indices of more than 2 axes.",
    layers.ScatterNd,
    when=_may_repeat_indices,
    since="24.05",
)

CONSTRAINTS = (
    merged_clamp,
    fused_add_mul_add,
    floored_cast,
    pad_folded_after_reshape,
    padded_for_image,
    INTEGER_FLOOR_DIVISION,
    REPEATED_SCATTER_INDICES,
)
