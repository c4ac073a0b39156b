"""The families of a structured graph: formulas that people write by hand, and the steps and poles that it ends in."""

import numpy as np
import onnx

from tests.random_graphs import families
from tests.random_graphs.builder import require

COMPARISONS = ["Equal", "Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"]
MASKED = -1e9
LARGEST_CAST = 2**30


def number(builder, value):
    return builder.constant(value, np.float32)


def one_of_its_values(builder, x):
    """A number that the tensor holds, most often an extreme or a frequent one."""
    return builder.pick([x.value.max(), x.value.min(), *builder.numbers.choice(x.value.ravel(), 2)])


def decided(tensor):
    """The result of a step, if no rounding error before it changes any element."""
    require(tensor.noise == 0)
    return tensor


def box_filter(builder, x):
    """The sum of each window, or of its squares, perhaps divided by its size."""
    require(x.rank in (3, 4))
    kernel = [min(builder.pick([3, 3, 5, 7]), size + 2) for size in x.shape[2:]]
    channels = x.shape[1]
    groups = builder.pick([1, channels])
    outputs = builder.pick([1, channels]) if groups == 1 else channels
    ones = np.ones([outputs, channels // groups, *kernel])
    terms = builder.node("Mul", x, x) if builder.chance(0.3) else x
    pads = [builder.pick([0, 1])] * 2 * len(kernel)
    sums = builder.node("Conv", terms, number(builder, ones), group=groups, pads=pads)
    return builder.node("Div", sums, number(builder, ones[0].size)) if builder.chance(0.6) else sums


def mean(builder, x):
    """Over a picture's pixels, or a window of them."""
    require(x.rank in (3, 4))
    op = builder.pick(["ReduceMean", "GlobalAveragePool", "AveragePool"])
    if op == "AveragePool":
        return builder.node(op, x, kernel_shape=[min(builder.pick([3, 5, 7]), size) for size in x.shape[2:]])
    axes = [builder.constant(range(2, x.rank))] if op == "ReduceMean" else []
    return builder.node(op, x, *axes)


def scale(builder, x):
    op = builder.pick(["Div", "Div", "Mul", "Add", "Sub"])
    return builder.node(op, x, number(builder, builder.pick([2, 3, 7, 10, 49, 255, 0.5, 0.1, 1 / 3])))


def centre(builder, x):
    """Subtract an offset and divide, as for a time stamp. A sigmoid may follow, which may be spelled out."""
    offset = number(builder, np.rint(np.median(x.value)))
    centred = builder.node("Div", builder.node("Sub", x, offset), number(builder, builder.pick([1, 3, 600])))
    if builder.chance(0.4):
        return centred
    if builder.chance(0.3):
        return builder.node("Sigmoid", centred)
    one = number(builder, 1)
    return builder.node("Div", one, builder.node("Add", one, builder.node("Exp", builder.node("Neg", centred))))


def square(builder, x):
    return builder.node("Mul", x, x) if builder.chance(0.5) else builder.node("Pow", x, number(builder, 2))


def variance(builder, x):
    axes = builder.constant(builder.axes(x.rank))
    deviations = builder.node("Sub", x, builder.node("ReduceMean", x, axes))
    return builder.node("ReduceMean", builder.node("Mul", deviations, deviations), axes)


def comparison(builder, x):
    """With one of the tensor's own values or another tensor, and then perhaps a Cast or a Where."""
    other = builder.broadcast_partner(x) if builder.chance(0.25) else number(builder, one_of_its_values(builder, x))
    # A perturbed value passes the other without ever equalling it, so Equal itself would show no noise.
    require(all(np.array_equal(a > b, x.value > other.value) for a, b in zip(x.runs, other.runs, strict=True)))
    mask = decided(builder.node(builder.pick(COMPARISONS), *builder.shuffled([x, other])))
    if builder.chance(0.3):
        return mask
    if builder.chance(0.6):
        return builder.node("Cast", mask, to=onnx.TensorProto.FLOAT)
    return builder.node("Where", mask, *builder.shuffled([x, builder.broadcast_partner(x)]))


def rounding(builder, x):
    op = builder.pick(["Floor", "Floor", "Ceil", "Round", "Sign", "Cast", "Cast"])
    if op != "Cast":
        return decided(builder.node(op, x))
    require(x.peak < LARGEST_CAST)
    return decided(builder.node(op, x, to=builder.pick([onnx.TensorProto.INT32, onnx.TensorProto.INT64])))


def arg_extreme(builder, x):
    op = builder.pick(["ArgMax", "ArgMin"])
    return decided(builder.node(op, x, axis=builder.axis(x.rank), keepdims=builder.between(0, 1)))


def _guarded(builder, x):
    """The tensor as it is, or kept from zero by an epsilon."""
    op = builder.pick([None, "Add", "Max"])
    return builder.node(op, x, number(builder, builder.pick([1e-12, 1e-6, 1e-3]))) if op else x


def pole(builder, x):
    op = builder.pick(["Sqrt", "Sqrt", "Log", "Reciprocal"])
    return builder.node(op, x if op == "Sqrt" and builder.chance(0.6) else _guarded(builder, x))


def share_of_sum(builder, x):
    parts = builder.node(builder.pick(["Softplus", "Exp", "Abs", "Relu", "Identity"]), x)
    total = builder.node(builder.pick(["ReduceSum", "ReduceMax"]), parts, builder.constant([builder.axis(x.rank)]))
    return builder.node("Div", parts, _guarded(builder, total))


def masked_quantize(builder, x):
    """Attention's mask in front of a Quantize, whose grid is for the other values."""
    mask = builder.feed(builder.numbers.integers(0, 2, x.shape[-1:]).astype(np.float32))
    masked = builder.node("Add", x, builder.node("Mul", mask, number(builder, MASKED)))
    return builder.qdq_pair(masked, fitted_to=x)


ENDINGS = [
    comparison, comparison, comparison, comparison, rounding, rounding, rounding, rounding, arg_extreme,
    pole, pole, pole, share_of_sum, share_of_sum, masked_quantize,
]  # fmt: skip
STRUCTURED_FAMILIES = [
    box_filter, box_filter, box_filter, box_filter, mean, mean, scale, scale, centre, square, variance,
    comparison, rounding, pole,
    families.unary, families.binary, families.convolution, families.convolution, families.pool, families.pool,
    families.reduce, families.reduce, families.matmul, families.pad, families.resize, families.concat,
    families.split_or_slice, families.transpose, families.reshape, families.softmax, families.normalization,
]  # fmt: skip
