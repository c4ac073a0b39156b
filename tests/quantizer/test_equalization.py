"""Evening out the channels of residual blocks, and the headroom that evened channels need."""

import numpy as np
import onnxruntime
import pytest

from armconv import layers
from tests.quantizer.models import layers_of, make, weighted_types

CHANNELS = 8


def residual_stage(folder, tail="", outputs="", operation="Add"):
    """The channels of its stream are up to 100 times apart, and the weights that read them make up for that."""
    generator = np.random.default_rng(1)
    gains = np.geomspace(0.01, 1, CHANNELS)
    text = f"""(float[1,3,6,6] x) => (float[1,10] y{outputs}) {{
        stem = Conv(x, first) stream = Relu(stem)
        inner = Conv<pads=[1,1,1,1]>(stream, reader) active = Relu(inner) branch = Conv(active, writer)
        sum = {operation}(stream, branch) result = Relu(sum)
        pooled = GlobalAveragePool(result) flat = Flatten(pooled) y = Gemm<transB=1>(flat, head) {tail}
    }}"""
    rows = gains[:, None, None, None]
    return make(
        folder,
        text,
        first=generator.normal(0, 0.5, (CHANNELS, 3, 1, 1)) * rows,
        reader=generator.normal(0, 0.1, (CHANNELS, CHANNELS, 3, 3)) / gains[:, None, None],
        writer=generator.normal(0, 0.3, (CHANNELS, CHANNELS, 1, 1)) * rows,
        head=generator.normal(0, 0.3, (10, CHANNELS)) / gains,
    )


@pytest.mark.parametrize("operation", ["Add", "Sub"])
def test_the_channels_of_a_residual_stream_are_evened_out(tmp_path, engine, operation):
    model = residual_stage(tmp_path, operation=operation)
    report = model.quantize(min_snr=0)
    assert set(weighted_types(report)) == {"QAsymmS8"}
    assert model.snr(engine, report) > 28


def test_a_stream_that_is_an_output_keeps_its_values(tmp_path, quick_engine):
    model = residual_stage(tmp_path, tail="z = Identity(sum)", outputs=", float[1,8,6,6] z")
    report = model.quantize(min_snr=0)
    feeds = {"x": model.samples(1, seed=1)["x"][0]}
    _, expected = onnxruntime.InferenceSession(model.path).run(None, feeds)
    noise = quick_engine.run(report.output, feeds)["z"] - expected
    assert noise.std() < 0.3 * expected.std()


def test_evened_channels_have_headroom_unless_the_method_is_exact(tmp_path):
    model = residual_stage(tmp_path)

    def widest_scale(method):
        convolutions = layers_of(model.quantize(method=method, min_snr=0), layers.Convolution2d)
        return max(layer.output.info.quantization.scale for layer in convolutions if layer.output.info.shape[1] == 6)

    assert widest_scale("mse") > 1.3 * widest_scale("minmax")
