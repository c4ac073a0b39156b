"""The scalers, linear models and label lookups that scikit-learn's exporter puts round a network."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType, Shape
from armconv.ir.layers import ArgMinMaxFunction, ComparisonOperation, ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, matrices, reduction, shaping
from armconv.parsers.onnx.op import CLASSICAL, OnnxOp, operator
from armconv.parsers.onnx.operators.quantized import stored_values

Floats = tuple[float, ...]
Strings = tuple[str, ...]
_NO_STRINGS = "Arm NN has no strings; train the model on numbers instead"
# SOFTMAX_ZERO takes a smaller score for zero.
_ZERO_SCORE = 1e-7


@operator("Scaler", domain=CLASSICAL)
def scaler(op: OnnxOp, x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    """(x - offset) * scale, for each feature."""
    return (stored_values(x) - np.array(offset)) * np.array(scale)


@operator("Normalizer", domain=CLASSICAL)
def normalizer(op: OnnxOp, x: Tensor, *, norm: str = "MAX") -> Tensor:
    """Divide each row by its maximum, or by its L1 or L2 norm. A row where that is 0 stays as it is."""
    require(norm in ("MAX", "L1", "L2"), f"the norm {norm!r} is not supported")
    x = stored_values(x)
    if norm == "MAX":
        divisor = reduction.reduce(x, ReduceOperation.Max, [-1], keep_dims=True)
    elif norm == "L1":
        divisor = reduction.reduce_sum(arithmetic.absolute(x), [-1])
    else:
        divisor = arithmetic.sqrt(reduction.reduce_sum(arithmetic.square(x), [-1]))
    return x / (divisor + arithmetic.to_float(logic.compare(divisor, ComparisonOperation.Equal, 0)))


@operator("Binarizer", domain=CLASSICAL)
def binarizer(op: OnnxOp, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    """1 above the threshold, and otherwise 0."""
    return arithmetic.cast(logic.compare(stored_values(x), ComparisonOperation.Greater, threshold), x.dtype)


@operator("Imputer", domain=CLASSICAL)
def imputer(
    op: OnnxOp,
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Shape = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    """Replace one value, which may be NaN, with a value for each feature."""
    is_float = x.dtype.is_float
    missing = replaced_value_float if is_float else replaced_value_int64
    imputed = np.array(imputed_value_floats if is_float else imputed_value_int64s)
    require(imputed.size in (1, x.shape[-1]), f"{imputed.size} values do not fit the features of {list(x.shape)}")
    return logic.select(_is(x, missing), x.constant_like(imputed), x)


def _is(x: Tensor, value: float) -> Tensor:
    return logic.is_nan(x) if math.isnan(value) else logic.compare(x, ComparisonOperation.Equal, value)


@operator("FeatureVectorizer", domain=CLASSICAL)
def feature_vectorizer(op: OnnxOp, *parts: Tensor, inputdimensions: Shape) -> Tensor:
    """Join the inputs' features, each cut or filled up with zeros to its stated number."""
    rows = [_rows(part) for part in parts]
    pairs = zip(rows, inputdimensions, strict=True)
    return shaping.concat([shaping.pad(x, [(0, 0), (0, width - x.shape[1])]) for x, width in pairs], 1)


def _rows(x: Tensor) -> Tensor:
    """The samples as rows of floats. A vector is one sample."""
    return stored_values(x).reshape([x.shape[0] if x.rank > 1 else 1, -1])


@operator("ArrayFeatureExtractor", domain=CLASSICAL)
def array_feature_extractor(op: OnnxOp, x: Tensor, indices: Tensor) -> Tensor:
    """Take elements along the last axis, such as the label of each class index."""
    return indexing.gather(x.with_rank(2), indices.reshape([-1]), -1)


@operator("OneHotEncoder", domain=CLASSICAL)
def one_hot_encoder(
    op: OnnxOp, x: Tensor, *, cats_int64s: Shape = (), cats_strings: Strings = (), zeros: int = 1
) -> Tensor:
    """A new last axis with a 1 at each element's category. An unknown category gives zeros."""
    require(not cats_strings, _NO_STRINGS)
    column = shaping.unsqueeze(arithmetic.cast(x, DataType.Signed32), [-1])
    return arithmetic.to_float(logic.compare(column, ComparisonOperation.Equal, op.builder.constant(cats_int64s)))


@operator("LabelEncoder", domain=CLASSICAL, since=2)
def label_encoder(
    op: OnnxOp,
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",
    default_tensor: Tensor | None = None,
    keys_floats: Floats = (),
    keys_int64s: Shape = (),
    keys_strings: Strings = (),
    keys_tensor: Tensor | None = None,
    values_floats: Floats = (),
    values_int64s: Shape = (),
    values_strings: Strings = (),
    values_tensor: Tensor | None = None,
) -> Tensor:
    """Look each element up among the keys, and give its value or else the default."""
    require(not keys_strings and not values_strings, _NO_STRINGS)
    keys = keys_tensor.value if keys_tensor else np.array(keys_floats or keys_int64s)
    values = values_tensor.value if values_tensor else np.array(values_floats or values_int64s)
    require(keys.ndim == 1 and keys.size and keys.shape == values.shape, "it needs as many values as keys")
    default = default_float if values.dtype.kind == "f" else default_int64
    table = op.builder.constant(np.append(values, default_tensor.item() if default_tensor else default))
    column = x.reshape([-1, 1])
    hits = logic.compare(column, ComparisonOperation.Equal, op.builder.constant(keys))
    if op.opset >= 4 and np.isnan(keys).any():
        hits = logic.logical_or(hits, logic.logical_and(logic.is_nan(column), np.isnan(keys)))
    # A last column wins where no key does.
    scores = shaping.pad(arithmetic.to_float(hits), [(0, 0), (0, 1)], 0.5)
    return indexing.gather(table, reduction.arg_extreme(scores, ArgMinMaxFunction.Max, 1)).reshape(x.shape)


@operator("LinearRegressor", domain=CLASSICAL)
def linear_regressor(
    op: OnnxOp,
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    """A linear function of each row."""
    scores = _scores(x, coefficients, intercepts)
    require(scores.shape[1] == targets, f"{len(coefficients)} coefficients do not fit {targets} targets")
    return _transformed(scores, post_transform)


@operator("LinearClassifier", domain=CLASSICAL)
def linear_classifier(
    op: OnnxOp,
    x: Tensor,
    *,
    coefficients: Floats,
    classlabels_ints: Shape = (),
    classlabels_strings: Strings = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor | None]:
    """Each row's label, unless that is a string, and its scores. A single score is that of the second class."""
    scores = _scores(x, coefficients, intercepts)
    results = _transformed(scores, post_transform)
    labels = classlabels_ints
    if scores.shape[1] == 1:
        winners = arithmetic.cast(logic.compare(scores, ComparisonOperation.Greater, 0), DataType.Signed32)
        if len(classlabels_ints or classlabels_strings) == 2:
            results = shaping.concat([1 - scores, scores], 1)
        else:
            labels = (0, 1)
    else:
        winners = reduction.arg_extreme(scores, ArgMinMaxFunction.Max, 1)
    if classlabels_strings:
        return [None, results]
    require(len(labels) >= scores.shape[1], f"{len(labels)} labels do not fit {scores.shape[1]} classes")
    return [indexing.gather(op.builder.constant(labels), winners.reshape([-1])), results]


def _scores(x: Tensor, coefficients: Floats, intercepts: Floats) -> Tensor:
    rows = _rows(x)
    weights = x.builder.constant(coefficients).reshape([-1, rows.shape[1]])
    return matrices.fully_connected(rows, weights, x.builder.constant(intercepts) if intercepts else None)


def _transformed(scores: Tensor, transform: str) -> Tensor:
    """The scores after a post_transform. ONNX Runtime leaves a single score as it is."""
    known = transform in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    require(known, f"the post_transform {transform!r} is not supported")
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return arithmetic.sigmoid(scores)
    if transform == "SOFTMAX_ZERO":
        counts = logic.compare(arithmetic.absolute(scores), ComparisonOperation.Greater, _ZERO_SCORE)
        scores = logic.select(counts, scores, scores.constant_like(-arithmetic.FLOAT_MAX))
    return reduction.softmax(scores)


@operator("ZipMap", domain=CLASSICAL)
def zip_map(op: OnnxOp, scores: Tensor, *, classlabels_int64s: Shape = (), classlabels_strings: Strings = ()) -> Tensor:
    """The scores themselves, with a column for each label, since Arm NN has no maps."""
    op.builder.note(f"{op.outputs[0]!r} is a list of maps in the source, and here has a column for each class.")
    return scores
