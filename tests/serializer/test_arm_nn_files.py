"""The files that Arm NN's own converter writes from the public TFLite models."""

import numpy as np
import pytest

import armconv
from armconv.api.checking import check
from armconv.armnn.device.runner import ArmnnError
from armconv.ir.runtime import decode, encode
from benchmarks.public_models import chosen_models
from benchmarks.tflite_converter import convert_with_arm_nn
from tests.support import wire
from tests.support.comparing import assert_close
from tests.support.engines import CPUREF, OLD_CPUREF
from tests.support.public_models import public_file

FLOAT_MODELS = ["ad_float", "resnet8_float", "vww_float"]
UPGRADED_MODELS = ["kws_int8", "micro_speech_int8", "kws_dynrange"]
ENGINES = pytest.mark.parametrize("writer", [OLD_CPUREF, CPUREF], ids=lambda engine: engine.build)


def written_by(engine, model, folder):
    path = folder / f"{model}.armnn"
    convert_with_arm_nn(public_file(model), path, engine.installed().release)
    return path


def feeds_for(network):
    numbers = np.random.default_rng(0)
    return {layer.name: encode(numbers.random(layer.bound_info.shape), layer.bound_info) for layer in network.inputs}


def on_lite_rt(model, feeds):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = module.Interpreter(str(public_file(model)))
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()}


@ENGINES
def test_opens_them_all(writer, tmp_path):
    opened = set()
    for model in chosen_models(["tflite"]):
        try:
            path = written_by(writer, model.name, tmp_path)
        except ArmnnError:
            continue
        network = armconv.load(path)
        assert [[layer.name for layer in side] for side in (network.inputs, network.outputs)] == [
            sorted(names, key=[layer.name for layer in network].index) for names in wire.bindings(path)
        ]
        opened.add(model.name)
    # Arm NN's converter refuses some models, but both releases take these.
    assert opened >= {*FLOAT_MODELS, *UPGRADED_MODELS}


@ENGINES
@pytest.mark.parametrize("model", FLOAT_MODELS)
def test_runs_them_as_their_own_release_does(writer, model, tmp_path):
    path = written_by(writer, model, tmp_path)
    network = armconv.load(path)
    feeds = feeds_for(network)
    actual = armconv.run(network, feeds)
    for name, expected in writer.run(path, feeds).items():
        assert_close(actual[name], expected, 1e-4)


@pytest.mark.parametrize("model", UPGRADED_MODELS)
def test_converting_upgrades_what_arm_nn_cannot_load(model, cpuref, tmp_path):
    """They have per-axis depthwise weights, with a multiplier of 8 in micro_speech, and hybrid ones in kws_dynrange."""
    old, new = written_by(OLD_CPUREF, model, tmp_path), tmp_path / "new.armnn"
    feeds = feeds_for(armconv.load(old))
    with pytest.raises(ArmnnError):
        cpuref.run(old, feeds)
    assert not check(old, "CpuRef").supported

    armconv.convert(old, new)
    assert check(new, "CpuRef").supported
    (output,) = armconv.load(new).outputs
    results = (cpuref.run(new, feeds), on_lite_rt(model, feeds))
    # Probabilities. LiteRT rounds in fixed point after each layer, and quantizes a hybrid layer's input.
    np.testing.assert_allclose(*(decode(result[output.name], output.bound_info) for result in results), atol=0.03)
