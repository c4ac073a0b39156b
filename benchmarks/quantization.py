"""Compares armconv's int8 files, on the real CpuAcc, with ONNX Runtime's per-channel quantize_static.

Both calibrate on the same crops of photographs, and are tested on crops of other photographs against the float model
in ONNX Runtime. It needs scikit-image, the public models and `armconv device install`. From the repository's root:

    python -m benchmarks.quantization [NAME...]
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skimage.data
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from PIL import Image

import armconv
from benchmarks.public_models import chosen_models, require_fetched

MODELS = ("cifar_torch", "ultraface_rfb320", "yunet_dynamic", "fastestdet")
CALIBRATION_PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg", "motorcycle_left.png")
TEST_PHOTOS = ("chelsea.png", "camera.png", "ihc.png", "coins.png")
CALIBRATION_CROPS, TEST_CROPS = 32, 16
LARGEST_SHARE = 0.6


def crops(photos, count, shape, bounds, seed):
    """Random crops of 40% to 100% of each side, resized to the NCHW shape and scaled to the bounds."""
    generator = np.random.default_rng(seed)
    pictures = [Image.open(Path(skimage.data.data_dir, photo)).convert("RGB") for photo in photos]
    samples = []
    for index in range(count):
        picture = pictures[index % len(pictures)]
        size = np.array(picture.size) * generator.uniform(0.4, 1)
        corner = (picture.size - size) * generator.random(2)
        pixels = np.asarray(picture.resize(shape[:1:-1], Image.BILINEAR, (*corner, *(corner + size))), np.float32)
        samples.append(bounds[0] + pixels.transpose(2, 0, 1)[None] / 255 * (bounds[1] - bounds[0]))
    return np.stack(samples)


def worst_snr(expected, actual):
    """The lowest signal-to-noise ratio of any output. Each argument lists the outputs by name, for each sample."""

    def snr(name):
        want, got = (np.stack([case[name].ravel() for case in side]).astype(float) for side in (expected, actual))
        return 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())

    return min(map(snr, expected[0]))


def run_onnx(path, feeds):
    """Run on ONNX Runtime without its fused int8 kernels, whose sums saturate on some x86 processors.

    That would make armconv look better than it is.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, case), strict=True)) for case in feeds]


class Reader(CalibrationDataReader):
    """Gives the calibration samples to ONNX Runtime's quantizer."""

    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def quantize_with_onnxruntime(source, output, feeds):
    """Write ONNX Runtime's per-channel int8 form of a model."""
    model = onnx.load(source)
    # Weights that are also listed as inputs would not count as constant, and per-channel scales need opset 13.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    onnx.save(onnx.version_converter.convert_version(model, 13), output)
    # As its documentation advises, batch normalizations are folded first.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = folded = str(output.with_suffix(".folded.onnx"))
    onnxruntime.InferenceSession(output, options, providers=["CPUExecutionProvider"])
    quantize_static(folded, output, Reader(feeds), per_channel=True)


def measure(model, scratch, arguments):
    """armconv's and ONNX Runtime's worst-output ratios, and the file's share of the source's size."""
    source = model.paths[0]
    ours = scratch / "int8.armnn"
    theirs = scratch / "int8.onnx"
    ((name, shape),) = model.inputs.items()
    calibration = crops(CALIBRATION_PHOTOS, CALIBRATION_CROPS, shape, model.input_range, seed=0)
    feeds = [{name: crop} for crop in crops(TEST_PHOTOS, TEST_CROPS, shape, model.input_range, seed=1)]
    armconv.quantize(source, ours, calibration=calibration, method=arguments.method, input_shapes=model.inputs)
    quantize_with_onnxruntime(source, theirs, [{name: crop} for crop in calibration])
    if arguments.reference_runtime:
        actual = [armconv.run(armconv.load(ours), case) for case in feeds]
    else:
        actual = [armconv.run(ours, case, on="emulator", backends="CpuAcc") for case in feeds]
    expected = run_onnx(source, feeds)
    share = ours.stat().st_size / source.stat().st_size
    return worst_snr(expected, actual), worst_snr(expected, run_onnx(theirs, feeds)), share


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--method", default="mse")
    parser.add_argument("--reference-runtime", action="store_true", help="instead of the slow, emulated CpuAcc")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    models = chosen_models(arguments.names)
    require_fetched(models)
    print(f"{'model':18} {'armconv':>9} {'ONNX Runtime':>13} {'size':>5}")
    passed = []
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs, share = measure(model, Path(scratch), arguments)
        passed.append(ours >= theirs and share <= LARGEST_SHARE)
        print(
            f"{model.name:18} {ours:6.1f} dB {theirs:10.1f} dB {share:5.0%}  {'PASS' if passed[-1] else 'FAIL'}",
            flush=True,
        )
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
