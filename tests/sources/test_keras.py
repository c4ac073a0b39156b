"""Keras models, SavedModels and frozen graphs, against Keras and TensorFlow."""

import numpy as np
import pytest

import armconv
from tests.sources.frameworks import framework
from tests.support.public_models import public_file


def test_a_keras_model_keeps_its_names_and_verifies_on_keras(tmp_path, cpuacc):
    framework("tensorflow")
    keras = framework("keras")
    keras.utils.set_random_seed(0)
    frames, bias = keras.Input((None, 3), name="frames"), keras.Input((4,), name="bias")
    last = keras.layers.LSTM(4, name="last")(keras.layers.Dropout(0.5)(frames))
    model = keras.Model([frames, bias], [last, keras.layers.Add(name="sum")([last, bias])])
    model.save(tmp_path / "m.keras")
    with pytest.raises(armconv.UsageError, match="--input-shape frames="):
        armconv.convert(tmp_path / "m.keras")

    report = armconv.convert(tmp_path / "m.keras", input_shapes={"frames": (1, 5, 3)}, verify=True)
    assert report.output == str(tmp_path / "m.armnn")
    assert report.verification.passed
    assert "Keras" in report.verification.summary
    rng = np.random.default_rng(0)
    feeds = {"frames": rng.normal(size=(1, 5, 3)).astype(np.float32), "bias": np.ones((1, 4), np.float32)}
    actual = cpuacc.run(report.output, feeds)
    for name, expected in zip(("last", "sum"), model(list(feeds.values())), strict=True):
        np.testing.assert_allclose(actual[name], expected, atol=1e-5)


def test_a_keras_model_with_python_code_is_refused(tmp_path):
    framework("tensorflow")
    keras = framework("keras")
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / "m.keras")
    with pytest.raises(armconv.ConversionError, match=r"Keras cannot read.*Lambda"):
        armconv.convert(tmp_path / "m.keras")


def test_a_signature_of_a_saved_model(tmp_path, cpuref):
    tf = framework("tensorflow")
    module = tf.Module()
    module.weights = tf.Variable(np.arange(6, dtype=np.float32).reshape(3, 2))
    spec = tf.TensorSpec((None, 3))
    signatures = {
        "project": tf.function(lambda x: {"y": x @ module.weights}).get_concrete_function(spec),
        "negate": tf.function(lambda x: {"y": -x}).get_concrete_function(spec),
    }
    tf.saved_model.save(module, str(tmp_path / "v1.0"), signatures)
    with pytest.raises(armconv.UsageError, match="choose one with --signature"):
        armconv.convert(tmp_path / "v1.0")

    report = armconv.convert(tmp_path / "v1.0" / "saved_model.pb", signature="project", verify=True)
    assert report.output == str(tmp_path / "v1.0.armnn")
    assert report.verification.passed
    assert cpuref.run(report.output, {"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[6, 9]]


def test_a_frozen_graph_verifies_on_tensorflow(tmp_path):
    framework("tensorflow")
    source = public_file("mnist_softmax")
    options = {"input_shapes": (1, 784), "output_names": ["Softmax"], "input_ranges": (0, 0.1)}
    assert armconv.convert(source, tmp_path / "a.armnn", verify=True, **options).verification.passed
