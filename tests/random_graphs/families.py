"""The families of operators.

A family takes a Builder and a float tensor, adds an operator that reads the tensor, and returns the result or a list
of results. It raises Unfit where it does not apply. An entry is repeated in a list to make it more frequent.
"""

import math

import numpy as np
import onnx

from tests.random_graphs.builder import require

ACTIVATIONS = ["Relu", "Relu", "Relu", "Clip", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Elu", "Abs", "Neg"]
FUNCTIONS = ["HardSigmoid", "Softplus", "Gelu", "Erf", "Exp", "Sin", "Sqrt", "Log", "Reciprocal", "Floor", "Identity"]
REDUCTIONS = ["Mean", "Mean", "Mean", "Sum", "Sum", "Max", "Max", "Min", "Prod", "L1", "L2", "LogSumExp"]
POLE_DISTANCE = 0.1  # how far divisors, and the arguments of Sqrt and Log, stay from zero
PAST_THE_END = 99  # as the end of a Slice


def unary(builder, x):
    op = builder.pick(ACTIVATIONS if builder.chance(0.7) else FUNCTIONS)
    if op in ("Sqrt", "Log", "Reciprocal"):
        require(x.value.min() > POLE_DISTANCE + builder.tolerance(x))
    if op == "Floor":
        require(np.abs(x.value - np.round(x.value)).min() > builder.tolerance(x))
    if op == "Clip":
        low, high = builder.pick([(0, 6), (-1, 1), (0, 1), (0.3, 1.5)])
        return builder.node(op, x, builder.constant(low, np.float32), builder.constant(high, np.float32))
    if op in ("LeakyRelu", "Elu"):
        return builder.node(op, x, alpha=builder.pick([0.1, 0.5, 1.5]))
    return builder.node(op, x)


def binary(builder, x):
    op = builder.pick(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "PRelu"])
    other = builder.broadcast_partner(x, low=0.5 if op == "Div" else -2)
    a, b = builder.shuffled([x, other])
    if op == "Div":
        require(np.abs(b.value).min() > POLE_DISTANCE + builder.tolerance(b))
    if op == "PRelu":
        require(list(np.broadcast_shapes(a.shape, b.shape)) == a.shape)
    return builder.node(op, a, b)


def _window(builder, x):
    """The attributes that convolutions and pools share, for one to three spatial axes."""
    spatial = x.shape[2:]
    kernel = [builder.pick([1, 1, 2, 3, 3, min(size, 5)]) for size in spatial]
    no_pads = [0] * 2 * len(kernel)
    same_pads = [size // 2 for size in kernel * 2]
    uneven_pads = [builder.between(0, size - 1) for size in kernel * 2]
    pads = builder.pick([no_pads, same_pads, uneven_pads])
    require(1 <= len(spatial) <= 3)
    for i, size in enumerate(spatial):
        require(kernel[i] <= pads[i] + size + pads[len(spatial) + i])
    strides = [builder.pick([1, 1, 1, 2, 2, 3]) for _ in kernel]
    return {"kernel_shape": kernel, "pads": pads, "strides": strides}


def convolution(builder, x):
    """Conv or ConvTranspose: plain, depthwise or in two groups. A few Convs take their weights as an input."""
    attributes = _window(builder, x)
    kernel = attributes["kernel_shape"]
    channels = x.shape[1]
    groups = builder.pick([1, 1, channels, 2 if channels % 2 == 0 else 1])
    group_inputs = channels // groups
    group_outputs = builder.pick([1, 2, group_inputs, builder.pick(builder.sizes)])
    gain = 2 / (group_inputs * math.prod(kernel)) ** 0.5
    attributes["dilations"] = [builder.pick([1, 1, 1, 1, 2]) for _ in kernel]
    if builder.chance(0.2):
        op = "ConvTranspose"
        weights = builder.weights([channels, group_outputs, *kernel], gain, axis=1 if groups == 1 else None)
        attributes["output_padding"] = [builder.between(0, stride - 1) for stride in attributes["strides"]]
    else:
        op = "Conv"
        shape = [group_outputs * groups, group_inputs, *kernel]
        weights = builder.input(shape) if builder.chance(0.05) else builder.weights(shape, gain, axis=0)
    bias = builder.bias(group_outputs * groups, x, weights)
    return builder.node(op, x, weights, bias, group=groups, **attributes)


def pool(builder, x):
    op = builder.pick(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool"])
    attributes = _window(builder, x)
    # Elsewhere ONNX and its runtime may differ on the shape that ceil_mode gives.
    if not any(attributes["pads"]) and max(attributes["strides"]) <= min(attributes["kernel_shape"]):
        attributes["ceil_mode"] = builder.between(0, 1)
    if op == "GlobalAveragePool":
        return builder.node(op, x)
    if op == "AveragePool":
        attributes["count_include_pad"] = builder.between(0, 1)
    return builder.node(op, x, **attributes)


def pad(builder, x):
    mode = builder.pick(["constant"] * 5 + ["reflect", "edge", "wrap"])
    axes = range(2, x.rank) if x.rank > 2 and builder.chance(0.6) else builder.axes(x.rank)
    pads = [builder.between(0, 2) if axis in axes else 0 for axis in list(range(x.rank)) * 2]
    if mode in ("reflect", "wrap"):
        require(all(width < size for width, size in zip(pads, x.shape * 2, strict=True)))
    fill = builder.pick([0, 0, 0, 0.75, -1.5])
    return builder.node("Pad", x, builder.constant(pads), builder.constant(fill, np.float32), mode=mode)


def resize(builder, x):
    """Resize of the spatial axes. Nearest takes whole factors and no align_corners, so that no position is a tie."""
    mode = builder.pick(["nearest", "linear"])
    sizes = []
    for size in x.shape[2:]:
        whole_factor = mode == "nearest" or builder.chance(0.6)
        sizes.append(size * builder.between(1, 3) if whole_factor else builder.between(2, 7))
    require(sizes)
    transformations = ["half_pixel", "asymmetric"]
    if mode == "linear":
        transformations.append("align_corners")
    transformation = builder.pick(transformations)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": transformation,
        "nearest_mode": "floor" if transformation == "asymmetric" else "round_prefer_floor",
    }
    return builder.node("Resize", x, None, None, builder.constant(x.shape[:2] + sizes), **attributes)


def concat(builder, x):
    axis = builder.axis(x.rank) % x.rank
    before = x.shape[:axis]
    after = x.shape[axis + 1 :]

    def fits(tensor):
        return tensor.shape == before + tensor.shape[axis : axis + 1] + after

    parts = [x]
    for _ in range(builder.pick([1, 1, 1, 2, 3])):
        length = builder.pick([x.shape[axis], *builder.sizes])
        parts.append(builder.partner(x, [*before, length, *after], fits))
    return builder.node("Concat", *builder.shuffled(parts), axis=axis)


def split_or_slice(builder, x):
    axes = builder.axes(x.rank)
    if x.shape[axes[0]] > 1 and builder.chance(0.4):
        return _split(builder, x, axes[0])
    return _slice(builder, x, axes)


def _split(builder, x, axis):
    """Two or three parts, of which all or only one are used."""
    length = x.shape[axis]
    cut_count = min(length - 1, builder.between(1, 2))
    cuts = sorted(builder.sample(range(1, length), cut_count))
    sizes = np.diff([0, *cuts, length])
    parts = builder.node_with_outputs(len(sizes), "Split", x, builder.constant(sizes), axis=axis)
    used_count = builder.pick([len(parts), len(parts), 1])
    return builder.sample(parts, used_count)


def _slice(builder, x, axes):
    starts = [builder.between(0, x.shape[axis] - 1) for axis in axes]
    steps = [builder.pick([1, 1, 1, 1, 2, -1, -2]) for _ in axes]
    ends = [
        builder.pick([PAST_THE_END, start + builder.between(1, 3)]) if step > 0 else -PAST_THE_END
        for start, step in zip(starts, steps, strict=True)
    ]
    return builder.node("Slice", x, *map(builder.constant, (starts, ends, axes, steps)))


def transpose(builder, x):
    to_channels_last = [0, *range(2, x.rank), 1]
    to_channels_first = [0, x.rank - 1, *range(1, x.rank - 1)]
    if builder.chance(0.4):
        return builder.node("Transpose", x, perm=builder.pick([to_channels_last, to_channels_first]))
    return builder.node("Transpose", x, perm=builder.shuffled(range(x.rank)))


def reshape(builder, x):
    axis = builder.axis(x.rank) % x.rank
    before = x.shape[:axis]
    after = x.shape[axis + 1 :]
    earlier = builder.pick([tensor.shape for tensor in [x, *builder.pool] if tensor.value.size == x.value.size])
    reordered = builder.shuffled(x.shape)
    flattened = [*before, -1]
    merged = [*before, -1, *after[1:]]
    unsqueezed = [*before, 1, -1, *after]
    divided = [*before, builder.pick([2, 3]), -1, *after]
    shape = builder.pick([earlier, reordered, flattened, merged, unsqueezed, divided])
    return builder.node("Reshape", x, builder.constant(shape))


def reduce(builder, x):
    reduction = builder.pick(REDUCTIONS)
    axes = builder.constant(builder.axes(x.rank))
    return builder.node(f"Reduce{reduction}", x, axes, keepdims=builder.between(0, 1))


def matmul(builder, x):
    """A fully connected layer, or a batched product with `x` on either side."""
    inner = x.shape[-1]
    outer = builder.pick([inner, *builder.sizes])
    transposed = x.rank == 2 and builder.chance(0.5)
    if builder.chance(0.4):
        shape = [outer, inner] if transposed else [inner, outer]
        weights = builder.weights(shape, gain=2 / inner**0.5, axis=0 if transposed else 1)
        if x.rank == 2:
            return builder.node("Gemm", x, weights, builder.bias(outer, x, weights), transB=int(transposed))
        return builder.node("MatMul", x, weights)

    first_batch_axis = builder.pick([0, 0, 1])
    batch = [builder.pick([1, size, size]) for size in x.shape[first_batch_axis:-2]]
    if x.rank > 1 and builder.chance(0.4):
        rows = x.shape[-2]
        left = builder.partner(x, [*batch, outer, rows], lambda tensor: tensor.shape[-1] == rows)
        return builder.node("MatMul", left, x)
    right = builder.partner(x, [*batch, inner, outer], lambda tensor: tensor.shape[max(tensor.rank - 2, 0)] == inner)
    return builder.node("MatMul", x, right)


def softmax(builder, x):
    op = builder.pick(["Softmax", "Softmax", "LogSoftmax"])
    return builder.node(op, x, axis=builder.pick([-1, builder.axis(x.rank)]))


def normalization(builder, x):
    kind = builder.pick(["Batch", "Batch", "Instance", "Layer", "LRN"] if x.rank > 1 else ["Layer"])
    axis = builder.axis(x.rank)
    if kind == "LRN":
        size = builder.pick([1, 3, 5])
        beta = builder.pick([0.5, 0.75])
        return builder.node("LRN", x, size=size, alpha=0.5, beta=beta, bias=1.5)

    shape = x.shape[axis:] if kind == "Layer" else [x.shape[1]]
    scale = builder.weights(shape)
    bias = builder.weights(shape)
    if kind == "Layer":
        return builder.node("LayerNormalization", x, scale, bias, epsilon=0.01, axis=axis)
    if kind == "Instance":
        return builder.node("InstanceNormalization", x, scale, bias, epsilon=0.01)
    mean = builder.weights(shape)
    variance = builder.weights(shape, low=0.25)
    return builder.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.01)


def select(builder, x):
    """A comparison that is nowhere near a tie, perhaps joined with another, and then a Cast or a Where."""
    if builder.chance(0.5):
        threshold = builder.broadcast_partner(x)
    else:
        threshold = builder.constant(_middle_of_widest_gap(x.value), np.float32)
    require(np.abs(x.value - threshold.value).min() > builder.tolerance(x) + builder.tolerance(threshold))
    comparison = builder.pick(["Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
    mask = builder.keep(builder.node(comparison, *builder.shuffled([x, threshold])))
    if builder.chance(0.3):
        connective = builder.pick(["And", "Or", "Xor"])
        other_mask = builder.pick([tensor for tensor in builder.pool if tensor.value.dtype == bool])
        mask = builder.keep(builder.node(connective, mask, other_mask))
    if builder.chance(0.25):
        return builder.node("Cast", mask, to=onnx.TensorProto.FLOAT)
    other = builder.broadcast_partner(x)
    return builder.node("Where", mask, *builder.shuffled([x, other]))


def _middle_of_widest_gap(values):
    # The extra value gives a single element a gap too.
    ordered = np.sort(np.append(values, values.max() + 1e-3))
    widest = np.diff(ordered).argmax()
    return ordered[widest : widest + 2].mean()


def gather(builder, x):
    """Tile, or Gather with indices from an ArgMax, a graph input or a constant."""
    axis = builder.axis(x.rank)
    length = x.shape[axis]
    if builder.chance(0.25):
        repeats = [builder.pick([1, 1, 2, 3]) for _ in x.shape]
        return builder.node("Tile", x, builder.constant(repeats))
    if length > 1 and builder.chance(0.25):
        lead_of_largest = np.diff(np.sort(x.value, axis), axis=axis).take(-1, axis)
        require(lead_of_largest.min() > 2 * builder.tolerance(x))
        indices = builder.keep(builder.node("ArgMax", x, axis=axis, keepdims=builder.between(0, 1)))
    else:
        shape = builder.pick([(), (1,), (length,), (3,), (2, 2)])
        values = builder.numbers.integers(-length, length, shape)
        indices = builder.feed(values) if shape and builder.chance(0.3) else builder.constant(values)
    return builder.node("Gather", x, indices, axis=axis)


FAMILIES = [
    # The most frequent get extra entries.
    unary, binary, convolution, concat, concat, matmul, reshape,
    unary, binary, convolution, pool, pad, resize, concat, split_or_slice, transpose, reshape, reduce, matmul, softmax,
    normalization, select, gather,
]  # fmt: skip
