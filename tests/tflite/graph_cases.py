"""Models for the operators that make sense only among others, or with special tensors or options."""

import itertools

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.case import BOOL, INT32, Draw, fed, ints
from tests.tflite.models import Model, Result, Value, schema

draw = Draw(6)
COMPLEX = Result(np.complex64)
BOXES, CLASSES = 30, 3
DETECTOR_OPTIONS = {
    "num_classes": CLASSES,
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def applying(model, operator):
    graph = model.subgraph()
    graph.expose(*graph.add(operator, draw.floats(2, 3)))
    return graph.index


def branching(condition):
    model = Model()
    branches = {"thenSubgraphIndex": applying(model, "TANH"), "elseSubgraphIndex": applying(model, "ABS")}
    model.expose(*model.add("IF", condition, draw.floats(2, 3), **branches))
    return model


def looping(limit, step=1):
    """A recurrent cell that reads one row of a sequence in each round, as Keras exports those that it cannot fuse."""
    model = Model()
    condition, body = model.subgraph(), model.subgraph()
    carried = [fed(np.int32(0)), fed(np.int32(0)), draw.floats(4, 1, 3), draw.floats(1, 3)]
    time, end, _, _ = map(condition.tensor, carried)
    condition.expose(*condition.add("LESS", time, end, out=BOOL))
    time, end, sequence, hidden = map(body.tensor, carried)
    (row,) = body.add("GATHER", sequence, time)
    (total,) = body.add("ADD", row, *body.add("FULLY_CONNECTED", hidden, draw.weights(3, 3), draw.weights(3)))
    body.expose(*body.add("ADD", time, np.int32(step), out=INT32), end, sequence, *body.add("TANH", total))
    inputs = np.int32(0), limit, draw.floats(4, 1, 3), draw.floats(1, 3)
    graphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    model.expose(model.add("WHILE", *inputs, out=[INT32, INT32, Result(), Result()], **graphs)[3])
    return model


def composite(model, index):
    options = {"name": "odml.example", "decompositionSubgraphIndex": index, "compositeAttributes": []}
    model.expose(*model.add("STABLEHLO_COMPOSITE", draw.floats(2, 3), **options))
    return model


def handle(graph):
    return graph.add("VAR_HANDLE", container="", sharedName="total", out=Result("RESOURCE", name="total"))[0]


def accumulator(initial=True, assigns=True):
    """Multiplies its input by a variable, and adds the input to that."""
    model = Model()
    if initial:
        initializer = model.subgraph()
        initializer.add("ASSIGN_VARIABLE", handle(initializer), np.float32([1, 2, 3]), out=[])
        model.add("CALL_ONCE", initSubgraphIndex=initializer.index, out=[])
    x, total = model.tensor(draw.floats(3)), handle(model)
    (before,) = model.add("READ_VARIABLE", total, out=Result(shape=[3]))
    if assigns:
        model.add("ASSIGN_VARIABLE", total, *model.add("ADD", before, x), out=[])
    (after,) = model.add("READ_VARIABLE", total, out=Result(shape=[3]))
    model.expose(*model.add("MUL", before, x), *model.add("MUL", after, x))
    return model


def detector(options, background=True, width=4, quantized=False):
    draw, columns = Draw(5), CLASSES + background
    boxes, anchors = draw.floats(1, BOXES, width), draw.weights(BOXES, 4, low=0.2, high=0.6)
    # No two scores are equal, since ties come in no fixed order.
    steps = 2 * draw.rng.permutation(BOXES * columns).reshape(1, BOXES, columns).astype(np.uint8)
    scores = fed(steps, 1 / 256) if quantized else fed(steps / np.float32(256))
    if quantized:
        boxes = draw.quantized(1, BOXES, width, dtype=np.uint8, zero=128)
        anchors = Value((anchors * 200).astype(np.uint8), 0.005)
    model, custom = Model(), bytes(flexbuffers.Dumps(options))
    model.expose(*model.add("TFLite_Detection_PostProcess", boxes, scores, anchors, custom=custom, out=[Result()] * 4))
    return model


def sparse(dense, order, compressed, block=(), index_type="Int32Vector", **quantization):
    """`block` has a size for each of the last axes; `order` and `compressed` count the blocks as further axes."""
    blocked = range(dense.ndim - len(block), dense.ndim)
    sizes = dict(zip(blocked, block, strict=True))
    cut = dense.reshape(
        [n for axis, size in enumerate(dense.shape) for n in (size // sizes.get(axis, 1), sizes.get(axis, 1))]
    )
    cut = cut.transpose(*range(0, cut.ndim, 2), *range(1, cut.ndim, 2))
    rows, levels = [cut.reshape(*cut.shape[: dense.ndim], *block).transpose(order)], []
    for axis in order:
        level = schema.DimensionMetadataT(format=int(axis in compressed), denseSize=len(rows[0]))
        kept = [[at for at, part in enumerate(row) if axis not in compressed or part.any()] for row in rows]
        if axis in compressed:
            table = getattr(schema, f"{index_type}T")
            level.arraySegmentsType = level.arrayIndicesType = getattr(schema.SparseIndexVector, index_type)
            level.arraySegments = table(list(itertools.accumulate(map(len, kept), initial=0)))
            level.arrayIndices = table(list(itertools.chain(*kept)))
        rows = [row[at] for row, indexes in zip(rows, kept, strict=True) for at in indexes]
        levels.append(level)
    fields = {"shape": list(dense.shape), "sparsity": schema.SparsityParametersT(list(order), list(blocked), levels)}
    return Value(np.array(rows), fields=fields, **quantization)


def pruned(*shape):
    return draw.weights(*shape) * (draw.rng.random(shape) < 0.25)


def fourier_transform(shape, lengths):
    model = Model()
    (spectrum,) = model.add("RFFT2D", Draw().floats(*shape), ints(*lengths), out=COMPLEX)
    (flat,) = model.add("RESHAPE", spectrum, ints(-1, lengths[1] // 2 + 1), out=COMPLEX)
    model.expose(*model.add("REAL", spectrum), *model.add("IMAG", flat), *model.add("COMPLEX_ABS", flat))
    return model


def adding_sparse(weights):
    model = Model()
    model.expose(*model.add("ADD", draw.floats(4, 8), *model.add("DENSIFY", weights)))
    return model


def composite_of(operator):
    model = Model()
    return composite(model, applying(model, operator))


def region(model, operator, dtype=np.float32):
    """A subgraph that combines two scalars. Without an operator it gives the second."""
    graph = model.subgraph()
    a, b = (graph.tensor(fed(np.zeros((), dtype))) for _ in range(2))
    graph.expose(*(graph.add(operator, a, b, out=Result(dtype)) if operator else [b]))
    return graph.index


def like(x, shape=()):
    return Result(x.array.dtype, x.scale, x.zero, shape)


def reducing_windows(operator, x, initial, sizes, model=None, **options):
    model = model or Model()
    ones = [1] * len(sizes)
    defaults = {"windowStrides": ones, "baseDilations": ones, "windowDilations": ones, "padding": [0, 0] * len(sizes)}
    options = (
        defaults | options | {"windowDimensions": sizes, "bodySubgraphIndex": region(model, operator, x.array.dtype)}
    )
    start = initial if isinstance(initial, Value) else Value(np.array(initial, x.array.dtype), x.scale, x.zero)
    model.expose(*model.add("STABLEHLO_REDUCE_WINDOW", x, start, out=like(x), **options))
    return model


def scattering(operator, x, indices, updates, model=None, **options):
    model = model or Model()
    options["updateComputationSubgraphIndex"] = region(model, operator, x.array.dtype)
    model.expose(*model.add("STABLEHLO_SCATTER", x, indices, updates, out=like(x), **options))
    return model


def choosing(index):
    model = Model()
    branches = [applying(model, operator) for operator in ("TANH", "ABS", "NEG")]
    inputs = np.int32(index), draw.floats(2, 3)
    model.expose(*model.add("STABLEHLO_CASE", *inputs, out=Result(shape=(2, 3)), branchSubgraphIndices=branches))
    return model


ROWS = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
GRAPH_CASES = {
    "windows": reducing_windows("STABLEHLO_MAXIMUM", draw.floats(1, 2, 5, 5), -np.inf, [1, 1, 3, 2]),
    "scatter": scattering("STABLEHLO_ADD", draw.floats(4, 3), fed(ints([1], [7], [1])), draw.floats(3, 3), **ROWS),
    "case": choosing(1),
    "default case": choosing(-2),
    "branch": branching(np.True_),
    "loop": looping(np.int32(3)),
    "composite": composite_of("LOGISTIC"),
    "resource variable": accumulator(),
    "detector": detector(DETECTOR_OPTIONS),
    "Fourier transform": fourier_transform((2, 4, 8), (4, 8)),
    "sparse weights": adding_sparse(sparse(pruned(4, 8), (0, 1), {1})),
}
