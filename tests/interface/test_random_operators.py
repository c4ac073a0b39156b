"""Random operators become inputs."""

import numpy as np
import pytest
from onnx import TensorProto

import armconv
from tests.interface.models import node, weights, write
from tests.tensorflow.models import Graph
from tests.tflite.case import Draw, ints
from tests.tflite.models import Model, Result

X = weights(40, 50)


def noisy(tmp_path, operator, **attributes):
    reads = ["x"] if operator.endswith("Like") else []
    nodes = [node(operator, reads, ["noise"], **attributes), node("Add", ["x", "noise"], ["y"])]
    return write(tmp_path / "model.onnx", nodes, {"x": list(X.shape)})


@pytest.mark.parametrize(
    ("operator", "attributes", "note", "mean", "deviation"),
    [
        ("RandomNormal", {"shape": X.shape, "mean": 3.0, "scale": 2.0}, "mean 3 and standard deviation 2", 3, 2),
        ("RandomNormalLike", {"seed": 1.0}, "mean 0 and standard deviation 1", 0, 1),
        ("RandomUniform", {"shape": X.shape, "low": -6.0, "high": 0.0}, "from -6 up to", -3, 3**0.5),
        ("RandomUniformLike", {}, "from 0 up to, but not including, 1", 0.5, 12**-0.5),
    ],
)
def test_onnx(tmp_path, cpuref, operator, attributes, note, mean, deviation):
    source = noisy(tmp_path, operator, **attributes)
    report = armconv.convert(source, verify=True, rename={"noise": "n"})
    assert [(each.name, each.binding_id) for each in report.inputs] == [("x", 0), ("n", 1)]
    assert note in " ".join(report.notes)
    np.testing.assert_array_equal(cpuref.run(report.output, {"x": X, "n": X})["y"], 2 * X)
    assert armconv.verify(source, report.output, inputs=X).passed
    drawn = armconv.run(report.output, X)["y"] - X
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [mean, deviation], atol=0.1 * deviation)


def test_calibration_draws_the_numbers_itself(tmp_path):
    report = armconv.quantize(noisy(tmp_path, "RandomNormalLike"), tmp_path / "q.armnn", calibration=X)
    assert report.quality[0].snr_db > 30


def test_bernoulli(tmp_path, engine):
    source = write(tmp_path / "model.onnx", [node("Bernoulli", ["x"], ["y"])], {"x": [4]})
    file = armconv.convert(source, verify=True).output
    feeds = {"x": np.float32([0, 1, 0.3, 0.3]), "y/uniform": np.float32([0, 0.999, 0.29, 0.31])}
    assert engine.run(file, feeds)["y"].tolist() == [0, 1, 1, 0]
    assert armconv.verify(source, file).passed


def test_multinomial_picks_each_class_as_often_as_it_should(tmp_path, engine):
    nodes = [node("Multinomial", ["x"], ["y"], sample_size=100, dtype=TensorProto.INT64)]
    source = write(tmp_path / "model.onnx", nodes, {"x": [1, 5]})
    file = armconv.convert(source, verify=True).output
    logits = np.float32([[-1000, *np.log([2, 5, 3]), -1000]])
    picks = engine.with_fallback if engine.build else engine
    classes = picks.run(file, {"x": logits, "y/uniform": (np.arange(100)[None] + 0.5) / 100})["y"]
    assert np.bincount(classes[0], minlength=5).tolist() == [0, 20, 50, 30, 0]


@pytest.mark.parametrize("operator", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_tflite(tmp_path, operator):
    model = Model()
    if operator == "MULTINOMIAL":
        (drawn,) = model.add(operator, Draw().floats(2, 5), np.int32(3), out=Result(np.int32))
        model.expose(*model.add("ADD", drawn, Draw().integers(2, 3), out=Result(np.int32)))
    else:
        (drawn,) = model.add(operator, ints(2, 3), out=Result(np.float32))
        model.expose(*model.add("ADD", drawn, Draw().floats(2, 3), out=Result(np.float32)))
    source = model.save(tmp_path / "model.tflite")
    report = armconv.convert(source)
    assert list(report.inputs[-1].shape) == [2, 3]
    assert armconv.verify(source, report.output).passed


@pytest.mark.parametrize(
    ("operator", "limits", "low", "high"),
    [("RandomUniform", (), 0, 1), ("TruncatedNormal", (), -2, 2), ("RandomUniformInt", (3, 7), 3, 6)],
)
def test_tensorflow(tmp_path, operator, limits, low, high):
    graph = Graph()
    inputs = [graph.constant(f"c{index}", value) for index, value in enumerate([[40, 50], *limits])]
    types = {"Tout": np.int32} if limits else {"dtype": np.float32}
    graph.add("Neg", "y", graph.add(operator, "noise", *inputs, T=np.int32, seed=1, **types))
    drawn = -armconv.run(armconv.convert(graph.write(tmp_path)).output)["y"]
    assert low <= drawn.min() < low + 0.1
    assert high - 0.1 < drawn.max() <= high
