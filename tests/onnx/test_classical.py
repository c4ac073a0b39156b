"""The operators that scikit-learn's exporter writes."""

import functools

import numpy as np
import onnx
import pytest
from onnx import helper

import armconv
from tests.onnx.models import check_model, floats, make_model, merge, node, refusal, single

X = floats(5, 3)
CODES = np.int64([[4, 7, -1], [0, 4, 9]])
WEIGHTS = floats(9).tolist()


def classical(operator, *inputs, **attributes):
    model, feeds = single(operator, *inputs, domain="ai.onnx.ml", **attributes)
    model.opset_import[0].version = 4
    return model, feeds


classifier = functools.partial(classical, "LinearClassifier", X, outputs=2)
CASES = {
    "scaler": classical("Scaler", X, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]),
    "scaler of integers": classical("Scaler", CODES, offset=[1.0], scale=[0.5]),
    **{norm: classical("Normalizer", np.vstack([X, 0 * X]), norm=norm) for norm in ("MAX", "L1", "L2")},
    "binarizer": classical("Binarizer", X, threshold=0.5),
    "imputer": classical(
        "Imputer", np.where(X > 1, np.nan, X), imputed_value_floats=[1.0, 2.0, 3.0], replaced_value_float=np.nan
    ),
    "imputer of integers": classical("Imputer", CODES, imputed_value_int64s=[5], replaced_value_int64=4),
    "vectorizer": classical("FeatureVectorizer", X, X + 1, inputdimensions=[2, 4], live=2),
    "features": classical("ArrayFeatureExtractor", X, [2, 0]),
    "labels": classical("ArrayFeatureExtractor", np.int32([7, 3, 9]), [[2], [0]], live=2),
    "one hot": classical("OneHotEncoder", CODES, cats_int64s=[9, 4, 0]),
    "codes": classical("LabelEncoder", CODES, keys_int64s=[4, 9], values_floats=[0.5, 2.0], default_float=-3.0),
    "codes of floats": classical(
        "LabelEncoder", [1.5, np.nan, 2.0], keys_floats=[np.nan, 1.5], values_int64s=[8, 3], default_int64=6
    ),
    "regressor": classical("LinearRegressor", X, coefficients=WEIGHTS, intercepts=[1.0, 2.0, 3.0], targets=3),
    "one target": classical("LinearRegressor", X[0], coefficients=WEIGHTS[:3], post_transform="LOGISTIC"),
    **{
        name: classifier(coefficients=WEIGHTS, intercepts=[0.1] * 3, classlabels_ints=[5, 2, 8], post_transform=name)
        for name in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    },
    "one score": classifier(coefficients=WEIGHTS[:3], intercepts=[0.1], classlabels_ints=[5, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_case(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


def test_maps_of_probabilities_become_columns(tmp_path):
    nodes = [node("Softmax", "x", "p"), node("ZipMap", "p", classlabels_int64s=[4, 5, 6], domain="ai.onnx.ml")]
    model = make_model(nodes, {"x": X})
    scores = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(onnx.TensorProto.INT64, scores))
    model.graph.output[0].type.CopyFrom(maps)
    onnx.save(model, tmp_path / "model.onnx")
    report = armconv.convert(tmp_path / "model.onnx", verify=True)
    assert any("a column for each class" in note for note in report.notes)
    assert armconv.load(report.output).outputs[0].bound_info.shape == X.shape


@pytest.mark.parametrize(
    ("operator", "domain", "words"),
    [
        ("TreeEnsembleRegressor", "ai.onnx.ml", "decision trees"),
        ("SVMClassifier", "ai.onnx.ml", "support vector machines"),
        ("MoE", "com.microsoft", "mixture of experts"),
    ],
)
def test_what_is_no_plain_network_is_refused(operator, domain, words):
    assert words in refusal(single(operator, X, domain=domain)[0])
