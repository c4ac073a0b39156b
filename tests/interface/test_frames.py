"""--embed-preprocessing. The expected values are ONNX Runtime's or LiteRT's, on a picture that OpenCV prepared."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import armconv
from armconv import DataType
from armconv.base.errors import ConversionError, MismatchError, UsageError
from tests.cli.small_models import invoke, invoke_json
from tests.interface.models import FRONTS, QUANTIZED_FRONT, node, run_source, weights, write, write_front
from tests.support.comparing import assert_close
from tests.support.engines import RUNTIME
from tests.tflite.case import Draw
from tests.tflite.models import Model, Result, run_litert

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
SETTINGS = {
    "whole": {"mean": [127], "std": [128]},
    "half": {"mean": [127.5], "std": [127.5], "bgr": True},
    "channels": {**IMAGENET, "frame_order": "bgr"},
    "resized": {"std": [255], "bgr": True, "frame_order": "bgr", "frame_size": (23, 7)},
}


def frame_for(options, channels=3, seed=0):
    width, height = options.get("frame_size", (10, 8))
    return np.random.default_rng(seed).integers(0, 256, (1, height, width, channels), np.uint8)


def picture_for(frame, options):
    picture = cv2.resize(frame[0].astype(np.float32), (10, 8), interpolation=cv2.INTER_LINEAR).reshape(8, 10, -1)
    if options.get("bgr", False) != (options.get("frame_order") == "bgr"):
        picture = picture[..., ::-1]
    return np.float32((picture - options.get("mean", 0)) / options.get("std", 1)).transpose(2, 0, 1)[None]


def embed(source, options, name="out.armnn"):
    return armconv.convert(source, source.with_name(name), embed_preprocessing=True, **options).output


def kinds(path):
    ordered = armconv.load(path).topological_order()
    return [x.kind.name for x in ordered if x.inputs and x.outputs and x.kind.name != "Reinterpret"]


def assert_like_source(actual, source, frame, options, tolerance=2e-5):
    expected = run_source(source, x=picture_for(frame, options))
    np.testing.assert_allclose(actual["y"], expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("setting", SETTINGS)
def test_every_front_is_exact_to_its_borders(tmp_path, engine, setting):
    options = SETTINGS[setting]
    frame = frame_for(options)
    sources = [write_front(tmp_path / f"{front}.onnx", front) for front in FRONTS]
    files = [embed(source, options, f"{source.stem}.armnn") for source in sources]
    if engine is RUNTIME:
        results = [engine.run(file, {"x": frame}) for file in files]
    else:
        results = engine.run_many({file: {"x": frame} for file in files})
    for source, result in zip(sources, results, strict=True):
        assert_like_source(result, source, frame, options)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    front=st.sampled_from(list(FRONTS)),
    mean=st.sampled_from([1, 3]).flatmap(lambda n: st.lists(st.integers(-40, 1100), min_size=n, max_size=n)),
    std=st.sampled_from([1, 3]).flatmap(lambda n: st.lists(st.integers(1, 255), min_size=n, max_size=n)),
    bgr=st.booleans(),
    optimize=st.booleans(),
)
def test_any_mean_and_deviation(tmp_path_factory, front, mean, std, bgr, optimize):
    source = write_front(tmp_path_factory.mktemp("front") / "model.onnx", front)
    options = {"mean": [quarters / 4 for quarters in mean], "std": std, "bgr": bgr, "optimize": optimize}
    frame = frame_for(options)
    assert_like_source(RUNTIME.run(embed(source, options), {"x": frame}), source, frame, options)


@pytest.mark.parametrize(
    ("front", "setting", "expected"),
    [
        ("padded", "whole", ["Dequantize", "Convolution2d"]),
        ("valid", "channels", ["Dequantize", "Convolution2d"]),
        ("padded", "half", ["Dequantize", "Activation", "Convolution2d"]),
        ("padded", "channels", ["Dequantize", "Addition", "Convolution2d"]),
        ("padded", "resized", ["Dequantize", "Resize", "Convolution2d"]),
    ],
)
def test_what_is_left_of_the_preprocessing(tmp_path, front, setting, expected):
    file = embed(write_front(tmp_path / "model.onnx", front), SETTINGS[setting] | {"target": "22.11"})
    assert kinds(file) == [*expected, "Transpose"]


def test_gpu_acc_reads_the_view_of_a_frame(tmp_path, gpuacc):
    cases = [(write_front(tmp_path / "activated.onnx", "activated"), options) for options in SETTINGS.values()]
    cases.append((write_front(tmp_path / "depthwise.onnx", "activated_depthwise"), SETTINGS["whole"]))
    feeds = {embed(*case, f"{index}.armnn"): {"x": frame_for(case[1])} for index, case in enumerate(cases)}
    for (source, options), result in zip(cases, gpuacc.run_many(feeds), strict=True):
        assert_like_source(result, source, frame_for(options), options)


@pytest.mark.parametrize("target", ["22.11", "23.08"])
def test_a_mean_for_each_channel_is_added_along_long_rows(tmp_path, engine, target):
    source = write_front(tmp_path / "model.onnx", "activated", (2, 3, 96, 128))
    file = embed(source, IMAGENET | {"target": target})
    (addition,) = [layer for layer in armconv.load(file) if layer.kind.name == "Addition"]
    pixels, means = addition.input_infos
    assert means.shape == pixels.shape or means.shape[-1] > 100
    frames = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8)
    pictures = np.float32((frames - IMAGENET["mean"]) / IMAGENET["std"]).transpose(0, 3, 1, 2)
    assert_close(engine.run(file, {"x": frames})["y"], run_source(source, x=pictures), 2e-5)


def test_gpu_acc_reads_a_frame_as_a_matrix(tmp_path, gpuacc):
    source = write_front(tmp_path / "model.onnx", "activated", (1, 3, 96, 128))
    file = embed(source, IMAGENET)
    assert kinds(file)[:2] == ["Dequantize", "Addition"]
    assert armconv.load(file).inputs[0].consumers[0].output.info.rank == 2
    frame = frame_for({"frame_size": (128, 96)})
    picture = np.float32((frame - IMAGENET["mean"]) / IMAGENET["std"]).transpose(0, 3, 1, 2)
    assert_close(gpuacc.run(file, {"x": frame})["y"], run_source(source, x=picture), 2e-5)
    assert_starts_in_8_bits(armconv.quantize(file, tmp_path / "q.armnn", calibration=frame).output)


def test_a_file_for_gpu_acc_has_no_view_to_keep_an_activation_from_being_fused(tmp_path):
    file = embed(write_front(tmp_path / "model.onnx", "activated"), SETTINGS["whole"] | {"backend": "GpuAcc"})
    assert "Reinterpret" not in {layer.kind.name for layer in armconv.load(file)}


@pytest.mark.parametrize("backend", ["cpuacc", "gpuacc"])
def test_a_frame_is_dequantized_straight_to_float16(tmp_path, request, backend):
    source = write_front(tmp_path / "model.onnx", "activated")
    files = {embed(source, options | {"fp16": True}, f"{name}.armnn"): options for name, options in SETTINGS.items()}
    engine = request.getfixturevalue(backend).with_fallback
    results = engine.run_many({file: {"x": frame_for(options)} for file, options in files.items()})
    for (file, options), result in zip(files.items(), results, strict=True):
        (dequantize,) = armconv.load(file).inputs[0].consumers
        assert dequantize.output.info.dtype is DataType.Float16
        assert_like_source(result, source, frame_for(options), options, 5e-3)


@pytest.mark.parametrize("front", FRONTS)
def test_a_float16_file_with_a_frame_converts_again(tmp_path, front):
    source = write_front(tmp_path / "model.onnx", front)
    options = SETTINGS["half"]
    file = embed(source, options | {"fp16": True, "verify": True})
    again = armconv.convert(file, tmp_path / "again.armnn").output
    frame = frame_for(options)
    assert_like_source(RUNTIME.run(again, {"x": frame}), source, frame, options, 5e-3)


def test_the_oldest_release(tmp_path, old_cpuref):
    options = SETTINGS["resized"] | {"target": "20.08"}
    source = write_front(tmp_path / "model.onnx")
    frame = frame_for(options)
    assert_like_source(old_cpuref.run(embed(source, options), {"x": frame}), source, frame, options)


def test_one_channel(tmp_path, engine):
    source = write_front(tmp_path / "m.onnx", (FRONTS["padded"][0], {"w": weights(4, 1, 3, 3)}), (1, 1, 8, 10))
    frame = frame_for({}, channels=1)
    assert_like_source(engine.run(embed(source, SETTINGS["half"]), {"x": frame}), source, frame, SETTINGS["half"])


def test_a_picture_without_a_batch_axis(tmp_path):
    nodes = [node("Unsqueeze", ["x", "axes"], ["u"]), node("Conv", ["u", "w"], ["y"], pads=[1] * 4)]
    source = write_front(tmp_path / "m.onnx", (nodes, {"axes": np.int64([0]), "w": weights(4, 3, 3, 3)}), (3, 8, 10))
    options = SETTINGS["half"]
    frame = frame_for(options)
    actual = RUNTIME.run(embed(source, options | {"verify": True}), {"x": frame})["y"]
    np.testing.assert_allclose(actual, run_source(source, x=picture_for(frame, options)[0]), atol=1e-4)


def assert_starts_in_8_bits(file):
    (layer,) = armconv.load(file).inputs
    assert layer.bound_info.dtype is DataType.QAsymmU8
    while layer.kind.name != "Convolution2d":
        layer = layer.consumers[0]
        assert layer.output.info.dtype.is_quantized, kinds(file)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("front", ["padded", "focus"])
def test_quantizing(tmp_path, cpuacc, front, setting):
    options = SETTINGS[setting]
    source = write_front(tmp_path / "model.onnx", front)
    frames = np.stack([frame_for(options, seed=seed) for seed in range(8)])
    report = armconv.quantize(source, tmp_path / "q.armnn", calibration=frames, embed_preprocessing=True, **options)
    assert report.quality[0].snr_db > 30
    assert_starts_in_8_bits(report.output)
    assert_like_source(cpuacc.run(report.output, {"x": frames[0]}), source, frames[0], options, 0.04)
    assert armconv.verify(source, report.output).passed


def test_the_first_convolution_stays_float_if_it_loses_most(tmp_path, cpuacc):
    # A large weight, for a channel that is black, leaves no steps for the other weights of its filter.
    first = weights(4, 3, 3, 3)
    first[:, 0, 1, 1] = 500
    steps = [("x", "first", "a"), ("a", "second", "b"), ("b", "third", "y")]
    nodes = [node("Conv", operands, [result]) for *operands, result in steps]
    constants = {"first": first, "second": weights(16, 4, 3, 3), "third": weights(256, 16, 3, 3)}
    source = write_front(tmp_path / "model.onnx", (nodes, constants), (1, 3, 32, 32))
    frames = np.random.default_rng(0).integers(0, 256, (4, 1, 32, 32, 3), np.uint8)
    frames[..., 0] = 0
    output = tmp_path / "q.armnn"
    plain = armconv.quantize(source, output, calibration=np.float32(frames).transpose(0, 1, 4, 2, 3))
    assert min(plain.worst_layers, key=lambda loss: loss.snr_db).kept_float
    report = armconv.quantize(source, output, calibration=frames, embed_preprocessing=True)
    assert min(report.worst_layers, key=lambda loss: loss.snr_db).kept_float
    expected = run_source(source, x=np.float32(frames[0]).transpose(0, 3, 1, 2))
    assert np.linalg.norm(cpuacc.run(output, {"x": frames[0]})["y"] - expected) < 0.03 * np.linalg.norm(expected)


def test_a_converted_file_keeps_its_frames_when_it_is_quantized(tmp_path):
    source = write_front(tmp_path / "model.onnx")
    file = embed(source, SETTINGS["half"] | {"rename": {"x": "image"}})
    frames = np.stack([frame_for({}, seed=seed) for seed in range(8)])
    report = armconv.quantize(file, tmp_path / "q.armnn", calibration=frames, rename={"image": "frame"})
    assert_starts_in_8_bits(report.output)
    assert armconv.verify(source, report.output).passed
    assert armconv.verify(file, report.output).passed


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_model_that_quantizes_its_picture(tmp_path, cpuacc, setting):
    options = SETTINGS[setting]
    source = write_front(tmp_path / "model.onnx", QUANTIZED_FRONT)
    file = embed(source, options | {"verify": True})
    assert_starts_in_8_bits(file)
    frame = frame_for(options)
    expected = run_source(source, x=picture_for(frame, options))
    np.testing.assert_allclose(cpuacc.run(file, {"x": frame})["y"], expected, atol=0.151)


@pytest.mark.parametrize("bgr", [False, True])
def test_a_quantized_input_takes_the_pixels_as_its_steps(tmp_path, cpuacc, bgr):
    draw = Draw()
    x = draw.quantized(1, 8, 10, 3, zero=-3)
    filters = draw.quantized_weights(4, 3, 3, 3, axis=0)
    model = Model()
    parameters = (x, filters, draw.bias(x, filters, 4))
    model.expose(*model.add("CONV_2D", *parameters, out=Result(np.int8, 0.05), strideH=1, strideW=1))
    source = model.save(tmp_path / "model.tflite")
    file = embed(source, {"bgr": bgr, "verify": True})
    assert kinds(file) == ["Quantize", "Convolution2d"]
    name = armconv.load(file).inputs[0].name
    frame = frame_for({})
    stored = np.int8((frame[..., ::-1] if bgr else frame).astype(int) - 128)
    (expected,) = run_litert(source, {name: stored}).values()
    (actual,) = cpuacc.run(file, {name: frame}).values()
    assert np.abs(actual.astype(int) - expected).max() <= 1


def test_pictures_reach_the_file_as_frames(tmp_path):
    source = write_front(tmp_path / "model.onnx")
    flags = ["--embed-preprocessing", "--mean", "1,2,3", "--std", "64", "--frame-order", "bgr", "--frame-size", "23x7"]
    file = invoke_json("convert", source, *flags, "--verify")["output"]
    options = {"mean": [1, 2, 3], "std": [64], "frame_size": (23, 7)}
    rgb = frame_for(options)
    picture = tmp_path / "picture.png"
    Image.fromarray(rgb[0]).save(picture)
    assert_like_source(armconv.run(file, picture), source, rgb, options)
    assert invoke_json("verify", source, file, "--input", picture)["passed"]
    assert invoke_json("verify", source, file, "--input", picture, *flags)["passed"]
    with pytest.raises(UsageError, match="itself, with --mean 1,2,3"):
        armconv.run(file, picture, mean=[5])
    with pytest.raises(MismatchError, match="not converted with"):
        armconv.verify(source, file, embed_preprocessing=True, frame_size=(9, 9))


def test_verify_finds_a_file_that_does_not_do_what_it_records(tmp_path):
    source = write_front(tmp_path / "model.onnx")
    embed(source, IMAGENET)
    file = tmp_path / "out.armnn"
    file.write_bytes(file.read_bytes().replace(b'"frame_is_bgr":false', b'"frame_is_bgr":true '))
    assert not armconv.verify(source, file).passed
    file.write_bytes(file.read_bytes().replace(b'"picture_shape"', b'"picture_SHAPE"'))
    with pytest.raises(ConversionError, match=r"record .* is damaged"):
        armconv.load(file)


@pytest.mark.parametrize(
    ("old", "new"), [(b'"picture_shape":[1', b'"picture_shape":[2'), (b'{"image":"x"}', b'{"x":"image"}')]
)
def test_a_record_that_contradicts_its_file_is_damaged(tmp_path, old, new):
    embed(write_front(tmp_path / "model.onnx"), IMAGENET | {"rename": {"x": "image"}})
    file = tmp_path / "out.armnn"
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(ConversionError, match=r"record .* is damaged"):
        armconv.load(file)


def test_other_inputs_stay(tmp_path):
    inputs = {"x": [1, 3, 8, 10], "mask": [1, 1, 8, 10], "gain": [1]}
    source = write(tmp_path / "model.onnx", [node("Sum", list(inputs), ["y"])], inputs)
    report = armconv.convert(source, embed_preprocessing=True, verify=True, **IMAGENET)
    assert [list(each.shape) for each in report.inputs] == [[1, 8, 10, 3], [1, 1, 8, 10], [1]]


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        ([1, 80, 300], ["--embed-preprocessing"], "has none: 'x' is Float32[1, 80, 300]"),
        ([1, 3, 8, 3], ["--embed-preprocessing"], "NCHW or NHWC"),
        ([1, 3, 8, 8], ["--embed-preprocessing", "--mean", "1,2"], "--mean has 2 numbers"),
        ([1, 3, 8, 8], ["--embed-preprocessing", "--frame-size", "0x4"], "from 2 to"),
        ([1, 3, 8, 8], ["--mean", "127", "--bgr"], "--mean, --bgr would have no effect"),
        ([1, 3, 8, 8], ["--frame-size", "4x4"], "--frame-size would have no effect"),
    ],
)
def test_bad_usage(tmp_path, shape, flags, message):
    result = invoke("convert", write(tmp_path / "m.onnx", [node("Relu", ["x"], ["y"])], {"x": shape}), *flags)
    assert result.exit_code == 2
    assert message in result.output


def test_batch(tmp_path):
    write_front(tmp_path / "a.onnx")
    write(tmp_path / "b.onnx", [node("Mul", ["x", "k"], ["y"])], {"x": [1, 4, 6, 3], "k": [1]})
    (tmp_path / "k.txt").write_text("2")
    manifest = tmp_path / "models.toml"
    manifest.write_text(
        '[defaults]\nmean = 127\nverify = true\n[[model]]\npath = "a.onnx"\nframe_size = "20x16"\n'
        '[[model]]\npath = "b.onnx"\ninput_values = { k = "k.txt" }\nrename = { x = "image" }\n'
        '[[model]]\npath = "a.onnx"\noutput = "plain"\nembed_preprocessing = false\n'
    )
    command = ["batch", manifest, "-o", tmp_path / "out", "-j", 1]
    assert "--mean would have no effect" in invoke(*command).output
    invoke_json(*command, "--embed-preprocessing")
    assert armconv.load(tmp_path / "out/a.armnn").inputs[0].bound_info.shape == (1, 16, 20, 3)
    (tmp_path / "k.txt").write_text("3")
    statuses = [model["status"] for model in invoke_json(*command, "--embed-preprocessing")["models"]]
    assert statuses == ["up to date", "converted", "up to date"]
    assert (armconv.run(tmp_path / "out/b.armnn", {"image": np.full((1, 4, 6, 3), 129, np.uint8)})["y"] == 6).all()
