"""Public models, converted with verification and run on the real Arm NN against their own frameworks."""

import numpy as np
import pytest

import armconv
from benchmarks.references import reference_run
from tests.support.public_models import public_model

MODELS = [
    *("kws_int8", "resnet8_float", "resnet8_int8", "mobilenet_v1_uint8", "face_landmark", "blazeface_fp16"),
    *("mnist_cntk", "cifar_torch", "ultraface_rfb320", "yunet_dynamic", "fastestdet"),
    *("lenet", "mtcnn_det1", "mtcnn_det2", "cifar10_v1", "rfb320"),
    *("mnist_softmax", "deeplab_mnv2", "espcn_x3", "fsrcnn_x2"),
]
SLOW_MODELS = ["deeplab_mnv2"]


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("name", MODELS)
def test_matches_its_framework_on_both_backends(name, cpuref, cpuacc, tmp_path, long):
    if name in SLOW_MODELS and not long:
        pytest.skip("it takes minutes on the real backends; pass --long")
    model = public_model(name)
    path = tmp_path / "model.armnn"
    # TensorFlow is not a dependency, and OpenCV's LRN within a channel is not Caffe's.
    can_verify = model.format != "tensorflow" and name != "cifar10_v1"
    report = armconv.convert(model.paths[0], path, verify=can_verify, **model.options)
    zero_points = {output.name: output.offset or 0 for output in report.outputs}
    feeds, expected = reference_run(model)
    for engine in (cpuref, cpuacc):
        actual = engine.run(path, feeds)
        assert actual.keys() == expected.keys()
        for output, value in expected.items():
            error = actual[output].astype(float) - value
            assert error.shape == value.shape
            if model.quantized:
                # Each engine rounds each layer in its own way.
                assert rms(error) <= 0.06 * rms(value.astype(float) - zero_points[output]) + 1
            else:
                assert np.abs(error).max() <= 1e-4 * np.abs(value).max()
