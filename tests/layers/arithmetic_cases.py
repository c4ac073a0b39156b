"""Cases of the elementwise layers, conversions, reductions and normalizations."""

from armconv import DataType, Quantization, TensorInfo, layers
from armconv.layers import ActivationFunction, BinaryOperation, DataLayout, UnaryOperation
from tests.layers.drawing import Row

LAYOUTS = (DataLayout.NHWC, DataLayout.NCHW)
NEED_POSITIVE = {"Sqrt", "Rsqrt", "Log", "Div", "FloorDiv", "Power"}


def lowest(operation):
    return 0.25 if operation.name in NEED_POSITIVE else -2


def squashed(case, shape, symmetric):
    """Half the time, the output range that TFLite gives a sigmoid, a softmax or, if symmetric, a tanh."""
    offsets = {DataType.QAsymmU8: 128 * symmetric, DataType.QAsymmS8: 128 * symmetric - 128, DataType.QSymmS16: 0}
    if case.dtype not in offsets or case.flag(0.3):
        return None
    scale = 2**-15 if case.dtype is DataType.QSymmS16 else 2 ** (symmetric - 8)
    return TensorInfo(shape, case.dtype, Quantization(scale, offsets[case.dtype]))


def activation(case, kind, function):
    x = case.input(case.shape(), lowest(function))
    a, b = (1, 1) if function is ActivationFunction.TanH and case.flag() else (case.choice([0.3, 1.5]), -0.5)
    info = squashed(case, x.info.shape, function.name == "TanH") if function.name in ("Sigmoid", "TanH") else None
    case.add(kind(function, a, b), x, info=info)


def unary(case, kind, **fields):
    made = kind(**fields)
    case.add(made, case.input(case.shape(), lowest(getattr(made, "operation", UnaryOperation.Abs))))


def binary(case, kind, **fields):
    made, shape = kind(**fields), case.shape()
    shapes = [[1 if case.flag(0.2) else size for size in shape] for _ in range(2)]
    if case.flag(0.2):
        shapes[1] = shapes[1][case.randrange(len(shape)) :]
    operation = getattr(made, "operation", BinaryOperation.Add)
    a = case.input(shapes[0], 0.25 if operation is BinaryOperation.Power else -2)
    b = case.input(shapes[1], lowest(operation), constant=case.flag(0.3) and case.dtype is not DataType.Boolean)
    case.add(made, a, b)


def conversion(case, kind, to):
    shape = case.shape()
    # Arm NN leaves a Cast out of range undefined.
    x = case.input(TensorInfo(shape, case.dtype), 0, 25) if kind is layers.Cast else case.input(shape)
    case.add(kind(), x, info=TensorInfo(shape, to) if kind is layers.Cast else case.info(shape, to))


def reduce(case, kind, **fields):
    shape = case.shape()
    axes = case.sample(range(len(shape)), case.randint(0, len(shape)))
    axes = tuple(sorted(axes) if case.flag(0.8) else axes)
    case.add(kind(**fields, axes=axes, keep_dims=case.flag()), case.input(shape, -1.25, 1.25))


def arg_min_max(case, kind, function, to):
    x = case.input(case.shape())
    made = kind(function, case.randrange(-x.info.rank, x.info.rank))
    case.add(made, x, info=made.infer(x.info).with_type(to))


def softmax(case, kind, last_axis):
    shape = case.shape()
    axis = -1 if last_axis else case.randrange(-len(shape), len(shape))
    case.add(kind(axis, case.choice([1, 0.7])), case.input(shape), info=squashed(case, shape, False))


def batch_normalization(case, kind, layout):
    x = case.input(case.shape(4))
    channels = [x.info.shape[layout.channel_axis]]
    case.add(kind(0.01, layout), x, *(case.constant(channels, low) for low in (-2, 0.25, -2, -2)))


def instance_normalization(case, kind, layout):
    case.add(kind(1.5, -0.25, case.choice([0, 0.01, 0.01, 0.1]), layout), case.input(case.integers(4, 2, 4)))


def l2_normalization(case, kind, layout):
    case.add(kind(case.choice([1e-12, 0.5]), layout), case.input(case.shape(1, 2, 3, 4, 4)))


def normalization(case, kind, channel, layout):
    made = kind(case.choice([1, 3, 5]), 0.3, 0.75, 1.5, channel, layout=layout)
    case.add(made, case.input(case.integers(4, 1, 6)))


def batch_mat_mul(case, kind, layout, adjoint):
    rows, inner, columns = (case.randint(2, 3),) * 3 if adjoint else case.shape(3)
    batch = case.shape(*([layout.rank - 2] if not layout.channels_first else [0, 1, 2, 3]))
    flags = [case.flag() and not adjoint, case.flag() and not adjoint]
    operands = []
    for matrix, transposed in zip([(rows, inner), (inner, columns)], flags, strict=True):
        matrix = matrix[::-1] if transposed else matrix
        own = [1 if case.flag(0.1) else size for size in batch]
        shape = [*own, *matrix] if layout.channels_first else [*own[:-1], *matrix, own[-1]]
        operands.append(case.input(shape, -1, 1, constant=bool(operands) and case.flag()))
    case.add(kind(*flags, adjoint == "x", adjoint == "y", layout, layout), *operands)


BINARY = (layers.Addition, layers.Subtraction, layers.Multiplication, layers.Division, layers.Maximum, layers.Minimum)
BINARY += (layers.Equal, layers.Greater, layers.Prelu, layers.Merge, layers.Switch)
ROWS = [
    Row(layers.Activation, activation, {"function": ActivationFunction}),
    Row(layers.ElementwiseUnary, unary, {"operation": UnaryOperation}),
    *(Row(kind, unary, {}) for kind in (layers.Abs, layers.Rsqrt, layers.Floor, layers.Shape, layers.Rank)),
    Row(layers.ElementwiseBinary, binary, {"operation": BinaryOperation}),
    Row(layers.Comparison, binary, {"operation": layers.ComparisonOperation}),
    Row(layers.LogicalBinary, binary, {"operation": layers.LogicalBinaryOperation}),
    *(Row(kind, binary, {}) for kind in BINARY),
    *(Row(kind, conversion, {"to": DataType}) for kind in (layers.Cast, layers.Quantize, layers.Dequantize)),
    Row(layers.Reduce, reduce, {"operation": layers.ReduceOperation}),
    Row(layers.Mean, reduce, {}),
    Row(
        layers.ArgMinMax,
        arg_min_max,
        {"function": layers.ArgMinMaxFunction, "to": (DataType.Signed32, DataType.Signed64)},
    ),
    *(Row(kind, softmax, {"last_axis": (True, False)}) for kind in (layers.Softmax, layers.LogSoftmax)),
    Row(layers.BatchNormalization, batch_normalization, {"layout": LAYOUTS}),
    Row(layers.InstanceNormalization, instance_normalization, {"layout": LAYOUTS}),
    Row(layers.L2Normalization, l2_normalization, {"layout": LAYOUTS}),
    Row(layers.Normalization, normalization, {"channel": layers.NormalizationChannel, "layout": LAYOUTS}),
    Row(layers.BatchMatMul, batch_mat_mul, {"layout": DataLayout, "adjoint": [None]}),
    Row(layers.BatchMatMul, batch_mat_mul, {"layout": [DataLayout.NCHW], "adjoint": "xy"}),
]
