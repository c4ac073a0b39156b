"""Public models, converted with verification and run on the real Arm NN against their own frameworks."""

import json

import numpy as np
import pytest

import armconv
from tests.support.engines import CPUACC, CPUREF, shared_path

MODELS = [
    *("kws_int8", "resnet8_float", "resnet8_int8", "mobilenet_v1_uint8", "face_landmark", "blazeface_fp16"),
    *("mnist_cntk", "cifar_torch", "ultraface_rfb320", "yunet_dynamic", "fastestdet"),
    *("lenet", "mtcnn_det1", "mtcnn_det2", "rfb320"),
    *("mnist_softmax", "deeplab_mnv2", "espcn_x3", "fsrcnn_x2"),
]
SLOW_MODELS = ["deeplab_mnv2"]


def sample(entry, shape, dtype):
    generator = np.random.default_rng([len(entry["name"]), *shape])
    if np.dtype(dtype).kind == "f":
        return generator.uniform(*entry["input_range"], shape).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def rms(values):
    return np.sqrt(np.mean(values**2))


def run_tflite(entry):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    model = Interpreter(str(shared_path(f"models/{entry['file']}")), experimental_op_resolver_type=resolver)
    model.allocate_tensors()
    (detail,) = model.get_input_details()
    value = sample(entry, detail["shape"], detail["dtype"])
    model.set_tensor(detail["index"], value)
    model.invoke()
    return {detail["name"]: value}, {out["name"]: model.get_tensor(out["index"]) for out in model.get_output_details()}


def run_onnx(entry):
    import onnxruntime

    feeds = {name: sample(entry, shape, np.float32) for name, shape in entry["inputs"].items()}
    session = onnxruntime.InferenceSession(shared_path(f"models/{entry['file']}"))
    return feeds, dict(zip(entry["outputs"], session.run(entry["outputs"], feeds), strict=True))


def stored_run(entry):
    stored = np.load(shared_path(f"models/{entry['expected']}"))
    return ({key.removeprefix(side): stored[key] for key in stored if key.startswith(side)} for side in ("in:", "out:"))


@pytest.mark.parametrize("name", MODELS)
def test_matches_its_framework_on_both_backends(name, tmp_path, long):
    if name in SLOW_MODELS and not long:
        pytest.skip("it takes minutes on the real backends; pass --long")
    (entry,) = [entry for entry in json.loads(shared_path("models/manifest.json").read_text()) if entry["name"] == name]
    weights = shared_path(f"models/{entry['prototxt']}") if "prototxt" in entry else None
    path = tmp_path / "model.armnn"
    report = armconv.convert(
        shared_path(f"models/{entry['file']}"),
        path,
        weights=weights,
        input_shapes=entry["inputs"],
        output_names=entry["outputs"] if entry.get("cut") else None,
        # TensorFlow is not a dependency, so its outputs are stored.
        verify=entry["format"] != "tensorflow",
    )
    zero_points = {output.name: output.offset or 0 for output in report.outputs}
    feeds, expected = {"tflite": run_tflite, "onnx": run_onnx}.get(entry["format"], stored_run)(entry)
    for engine in (CPUREF, CPUACC):
        actual = engine.installed().run(path, feeds)
        assert actual.keys() == expected.keys()
        for output, value in expected.items():
            error = actual[output].astype(float) - value
            assert error.shape == value.shape
            if entry["quantized"]:
                # Each engine rounds each layer in its own way.
                assert rms(error) <= 0.06 * rms(value.astype(float) - zero_points[output]) + 1
            else:
                assert np.abs(error).max() <= 1e-4 * np.abs(value).max()
