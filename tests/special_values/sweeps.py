"""For each format, one model that applies every elementwise operator to special values, and its framework's results."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.caffe import models as caffe
from tests.onnx import models as onnx
from tests.special_values.definitions import DEFINITIONS, defined, sigmoid
from tests.tensorflow import models as tensorflow
from tests.tflite import models as tflite

FLOAT_MAX = np.finfo(np.float32).max
SIZES = [np.inf, FLOAT_MAX, 1e20, 3e9, 131070, 100, 88.5, 20, 5, 3.125, 2.5, math.pi / 2, 1.0001, 1, 0.999, 0.5]
SIZES += [3e-3, 1e-4, 1e-7, 1e-30, 1e-40, 0.0]
# Their counts are multiples of 16, so that CpuAcc takes all through its vector code.
VALUES = np.float32([np.nan] * 4 + SIZES + [-size for size in SIZES])
OPERANDS = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, 7, -7, 2, 1, -1, -2.5, 0.5, 1e-30, 0.0, -0.0])
FEEDS = {
    "x": VALUES[np.newaxis],
    "a": np.repeat(OPERANDS, len(OPERANDS))[np.newaxis],
    "b": np.tile(OPERANDS, len(OPERANDS))[np.newaxis],
}
FEEDS["c"] = np.random.default_rng(0).random(FEEDS["a"].shape) < 0.5


@dataclass
class Sweep:
    """A model, and by output name its operator's label, the names of its operands, and the expected result.

    For a finite operand, that is the function's definition, since a framework can lose the digits of a small result.
    """

    path: Path
    labels: dict
    operands: dict
    expected: dict


def unary(names, **details):
    return [(name, "x", details) for name in names.split()]


def binary(names):
    return [(name, "a b", {}) for name in names.split()]


def _with_all_digits(case, from_framework):
    """The definition, wherever it only adds digits to the framework's result."""
    operator, _, details = case[:3]
    exact = defined(operator, FEEDS["x"], isinstance(details, dict) and details.get("approximate"))
    if exact is None:
        return from_framework
    is_refinement = np.isclose(exact, from_framework, rtol=1e-5, atol=1e-5) & (exact != from_framework)
    return np.where(is_refinement, exact, from_framework)


def _sweep(path, cases, expected):
    """The outputs are named y0, y1 and so on."""
    names = [f"y{position}" for position in range(len(cases))]
    labels = {name: case[0] for name, case in zip(names, cases, strict=True)}
    operands = {
        name: [each for each in case[1].split() if each in FEEDS] for name, case in zip(names, cases, strict=True)
    }
    return Sweep(path, labels, operands, dict(zip(names, map(_with_all_digits, cases, expected), strict=True)))


CONSTANTS = {"zero": 0.0, "half": 0.5, "two": 2.0, "three": 3.0, "six": 6.0, "minus_half": -0.5, "fraction": 1.5}
ONNX = [
    *unary("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish"),
    *unary("IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus"),
    *unary("Softsign Sqrt Tan Tanh ThresholdedRelu"),
    *unary("Gelu", approximate="tanh"),
    *binary("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow PRelu Sub Sum"),
    ("Mod", "a b", {"fmod": 1}),
    ("Where", "c a b", {}),
    ("Where", "c a zero", {}),
    ("Clip", "x zero six", {}),
    ("Clip", "x half", {}),
    # The optimizer turns these into activations.
    *((name, f"x {constant}", {}) for name in ("Max", "Min", "Mul", "Add") for constant in ("zero", "two")),
    ("Div", "x two", {}),
    ("PRelu", "x half", {}),
    *(("Pow", f"x {exponent}", {}) for exponent in ("two", "three", "half", "minus_half", "fraction")),
]


def onnx_sweep(folder, with_squared_difference):
    nodes = [
        onnx.node(name, inputs, f"y{position}", **details) for position, (name, inputs, details) in enumerate(ONNX)
    ]
    model = onnx.make_model(nodes, FEEDS, CONSTANTS, [node.output[0] for node in nodes])
    path = folder / "sweep.onnx"
    path.write_bytes(model.SerializeToString())
    return _sweep(path, ONNX, onnx.run_onnxruntime(model, FEEDS).values())


TFLITE_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
TFLITE = [
    *unary("ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND"),
    *unary("RSQRT SIGN SIN SQRT SQUARE TANH"),
    *unary("GELU", approximate=True),
    *unary("LEAKY_RELU", alpha=0.2),
    *binary("ADD ADD_N DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SUB"),
    *binary(TFLITE_COMPARISONS),
    # LiteRT refuses to divide by zero here.
    ("FLOOR_DIV", "x three", {}),
    ("SELECT", "c a b", {}),
    ("SELECT_V2", "c a zero", {}),
]


def tflite_sweep(folder, with_squared_difference):
    cases = TFLITE + binary("SQUARED_DIFFERENCE") if with_squared_difference else TFLITE
    model = tflite.Model()
    tensors = {name: model.tensor(tflite.Value(value, fed=True, name=name)) for name, value in FEEDS.items()}
    tensors |= {name: np.float32(value) for name, value in CONSTANTS.items()}
    for position, (name, inputs, details) in enumerate(cases):
        result = tflite.Result(bool if name in TFLITE_COMPARISONS.split() else np.float32, name=f"y{position}")
        model.expose(*model.add(name, *(tensors[each] for each in inputs.split()), out=result, **details))
    path = model.save(folder / "sweep.tflite")
    return _sweep(path, cases, tflite.run_litert(path, FEEDS).values())


_DEFINED_IN_TENSORFLOW = "Cos Elu Erf Erfc Exp Log Log1p Selu Sigmoid Sin Softplus Softsign Tanh"
TENSORFLOW_UNARY = {
    **{name: DEFINITIONS[name.lower()] for name in _DEFINED_IN_TENSORFLOW.split()},
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Inv": np.reciprocal,
    "IsNan": np.isnan,
    "LeakyRelu": lambda x: np.where(x < 0, 0.2 * x, x),
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rint": np.rint,
    "Round": np.rint,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Square": np.square,
}
TENSORFLOW_BINARY = {
    "Add": np.add,
    "AddV2": np.add,
    "Div": np.divide,
    "DivNoNan": lambda a, b: np.where(b == 0, 0, a / b),
    "Equal": np.equal,
    "FloorDiv": lambda a, b: np.floor(a / b),
    "FloorMod": np.mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "NotEqual": np.not_equal,
    "Pow": np.power,
    "RealDiv": np.divide,
    "Sub": np.subtract,
}
TENSORFLOW = [
    *((name, "x", definition) for name, definition in TENSORFLOW_UNARY.items()),
    *((name, "a b", definition) for name, definition in TENSORFLOW_BINARY.items()),
    ("Select", "c a b", np.where),
    ("SelectV2", "c a b", np.where),
]
TENSORFLOW_SQUARED_DIFFERENCE = [("SquaredDifference", "a b", lambda a, b: np.square(a - b))]


@np.errstate(all="ignore")
def tensorflow_sweep(folder, with_squared_difference):
    """TensorFlow is no dependency, so the expected results are its definitions in NumPy."""
    cases = TENSORFLOW + TENSORFLOW_SQUARED_DIFFERENCE if with_squared_difference else TENSORFLOW
    graph = tensorflow.Graph()
    for name, value in FEEDS.items():
        graph.placeholder(name, value.shape, value.dtype)
    expected = []
    for position, (name, inputs, definition) in enumerate(cases):
        graph.add(name, f"y{position}", *inputs.split())
        expected.append(definition(*(FEEDS[each] for each in inputs.split())))
    return _sweep(graph.write(folder), cases, expected)


CAFFE = [
    *((name, "x", "") for name in ("AbsVal", "BNLL", "ELU", "Exp", "ReLU", "ReLU6", "Sigmoid", "TanH")),
    ("ReLU", "x", "relu_param { negative_slope: 0.1 }"),
    ("Power", "x", "power_param { power: 2 scale: 3 shift: -1 }"),
    *(("Eltwise", "a b", f"eltwise_param {{ operation: {name} }}") for name in ("SUM", "PROD", "MAX")),
    ("Power", "x", "power_param { power: 1.5 }"),
]
# OpenCV lacks these layers, or reads them otherwise than Caffe.
CAFFE_DEFINED = [
    ("Log", "x", "", np.log),
    ("Swish", "x", "", lambda x: x * sigmoid(x)),
    ("Clip", "x", "clip_param { min: -1 max: 2 }", lambda x: np.clip(x, -1, 2)),
    ("Threshold", "x", "threshold_param { threshold: 1 }", lambda x: np.float32(x > 1)),
]


@np.errstate(all="ignore")
def caffe_sweep(folder, with_squared_difference):
    def write(cases):
        inputs = [caffe.input_layer(name, FEEDS[name].shape) for name in "xab"]
        layers = [
            caffe.layer(case[0], case[2], case[1].split(), [f"y{position}"]) for position, case in enumerate(cases)
        ]
        return caffe.write(folder, "".join(inputs + layers), {"none": []})

    names = [f"y{position}" for position in range(len(CAFFE))]
    expected = caffe.run_opencv(write(CAFFE), {name: FEEDS[name] for name in "xab"}, names)
    expected += [definition(FEEDS["x"]) for *_, definition in CAFFE_DEFINED]
    return _sweep(write(CAFFE + CAFFE_DEFINED), CAFFE + CAFFE_DEFINED, expected)


# Each may leave out the squared difference, as Debian's CpuRef aborts when that is not finite.
SWEEPS = {"ONNX": onnx_sweep, "TFLite": tflite_sweep, "TensorFlow": tensorflow_sweep, "Caffe": caffe_sweep}
