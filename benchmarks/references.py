"""One random input for a public model, and the outputs that an engine other than armconv gives for it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from benchmarks.public_models import PublicModel

Tensors = dict[str, np.ndarray]
# Inputs and outputs from BVLC Caffe 1.0 and from TensorFlow, which are too heavy to ask anybody to install.
RECORDED = Path(__file__).with_name("recorded")
HIGHEST_TOKEN = 99


def reference_run(model: PublicModel) -> tuple[Tensors, Tensors]:
    """The inputs, and the outputs to compare, each by name."""
    recording = RECORDED / f"{model.name}.npz"
    feeds, outputs = _read_recording(recording) if recording.exists() else _RUNNERS[model.format](model)
    return feeds, {name: outputs[name] for name in model.compared or outputs}


def _read_recording(path: Path) -> tuple[Tensors, Tensors]:
    with np.load(path) as stored:
        feeds = {key.removeprefix("in:"): stored[key] for key in stored if key.startswith("in:")}
        outputs = {key.removeprefix("out:"): stored[key] for key in stored if key.startswith("out:")}
    return feeds, outputs


def _random_input(model: PublicModel, name: str, dtype: DTypeLike, declared_shape: Sequence[int]) -> np.ndarray:
    """Floats from the model's range, any values of a quantized type, or tokens."""
    generator = np.random.default_rng([len(name), *declared_shape])
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return generator.uniform(*model.input_range, model.inputs[name]).astype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, HIGHEST_TOKEN)
    return generator.integers(low, high, model.inputs[name], dtype, endpoint=True)


def _run_litert(model: PublicModel) -> tuple[Tensors, Tensors]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.AUTO if model.needs_delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(model.paths[0]), experimental_op_resolver_type=resolver)
    inputs = interpreter.get_input_details()
    feeds = {x["name"]: _random_input(model, x["name"], x["dtype"], x["shape"]) for x in inputs}
    for x in inputs:
        interpreter.resize_tensor_input(x["index"], feeds[x["name"]].shape)
    interpreter.allocate_tensors()
    for x in inputs:
        interpreter.set_tensor(x["index"], feeds[x["name"]])
    interpreter.invoke()
    return feeds, {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def _run_onnx_runtime(model: PublicModel) -> tuple[Tensors, Tensors]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.paths[0], options)
    feeds = {}
    for x in session.get_inputs():
        element = x.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) and size > 0 else 1 for size in x.shape]
        feeds[x.name] = _random_input(model, x.name, "float32" if element == "float" else element, shape)
    names = [y.name for y in session.get_outputs()]
    return feeds, dict(zip(names, map(np.asarray, session.run(names, feeds)), strict=True))


def _run_opencv(model: PublicModel) -> tuple[Tensors, Tensors]:
    """For the Caffe and TensorFlow models that have no recording. Their outputs are named as their last layers."""
    import cv2

    net = cv2.dnn.readNet(*map(str, reversed(model.paths)))
    net.enableWinograd(False)
    ((name, shape),) = model.inputs.items()
    picture = _random_input(model, name, np.float32, shape)
    # OpenCV takes NCHW whatever the model does.
    net.setInput(picture.transpose(0, 3, 1, 2) if model.format == "tensorflow" else picture)
    names = list(model.cut_at or model.compared)
    return {name: picture}, dict(zip(names, net.forward(names), strict=True))


_RUNNERS: dict[str, Callable[[PublicModel], tuple[Tensors, Tensors]]] = {
    "tflite": _run_litert,
    "onnx": _run_onnx_runtime,
    "caffe": _run_opencv,
    "tensorflow": _run_opencv,
}
