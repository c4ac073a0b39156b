"""Small ONNX models to narrow, and how far a file of one is from what ONNX Runtime makes of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import armconv
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.runtime import decode, encode


@dataclass(frozen=True)
class Model:
    path: Path
    shapes: dict

    def samples(self, count=8, seed=0):
        generator = np.random.default_rng(seed)
        return {name: generator.uniform(-1, 1, (count, *shape)).astype("f") for name, shape in self.shapes.items()}

    def quantize(self, **options):
        options.setdefault("calibration", self.samples())
        return armconv.quantize(self.path, self.path.with_suffix(".armnn"), **options)

    def snr(self, engine, report, feeds=None):
        """In decibels, of the worst output, on inputs that calibration has not seen."""
        feeds = feeds or {name: values[0] for name, values in self.samples(1, seed=1).items()}
        session = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        network = armconv.load(report.output)
        actual = engine.run(report.output, {i.name: encode(feeds[i.name], i.bound_info) for i in network.inputs})
        ratios = []
        for layer, expected in zip(network.outputs, session.run(None, feeds), strict=True):
            noise = decode(actual[layer.name], layer.bound_info).ravel() - expected.ravel().astype(float)
            ratios.append(20 * np.log10(np.linalg.norm(expected.astype(float)) / (np.linalg.norm(noise) + 1e-30)))
        return np.min(ratios)


def make(folder, text, **constants):
    """From ONNX's text form. A constant that is given as a tuple is random weights of that shape."""
    generator = np.random.default_rng(0)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = generator.normal(0, np.prod(value[1:] or 10) ** -0.5, value)
        array = np.asarray(value)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(array.astype("f") if array.dtype == float else array, name)
        )
    onnx.save(model, folder / "model.onnx")
    shapes = {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in model.graph.input}
    return Model(folder / "model.onnx", shapes)


def mobile_net(folder, spread=1.0):
    """`spread` is the factor between the largest and the smallest channel in front of the depthwise layer."""
    generator, gains = np.random.default_rng(1), np.geomspace(1 / spread, 1, 8)[:, None, None, None]
    text = """(float[1,3,12,12] x) => (float[1,10] y) {
        c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
        r1 = Relu(c1)
        c2 = Conv<group=8, pads=[1,1,1,1]>(r1, w2, b2)
        r2 = Relu(c2)
        c3 = Conv(r2, w3, b3)
        sum = Add(c3, r2)
        pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(sum)
        flat = Flatten(pool)
        y = Gemm<transB=1>(flat, w4, b4)
    }"""
    w1, b1 = generator.normal(0, 0.3, (8, 3, 3, 3)) * gains, generator.normal(0, 0.1, 8) * gains.ravel()
    w2 = generator.normal(0, 0.3, (8, 1, 3, 3)) / gains
    return make(folder, text, w1=w1, b1=b1, w2=w2, b2=(8,), w3=(8, 8, 1, 1), b3=(8,), w4=(10, 288), b4=(10,))


def between_convolutions(folder, nodes, **constants):
    """The nodes make `b` of `a`, which both have four channels."""
    text = f"(float[1,3,8,8] x) => (float[N,C,H,W] y) {{ a = Conv(x, w1, b1) {nodes} y = Conv(b, w2, b2) }}"
    return make(folder, text, w1=(4, 3, 1, 1), b1=(4,), w2=(5, 4, 1, 1), b2=(5,), **constants)


def attention(folder, masked=-1e9):
    """A layer normalization, and attention with a mask."""
    text = """(float[6,16] x, float[1,6] mask) => (float[6,16] y) {
        h = MatMul(x, w1)
        normal = LayerNormalization<epsilon=1e-12>(h, gain)
        query = MatMul(normal, w2)
        key = Transpose(normal)
        scores = MatMul(query, key)
        padding = Sub(one, mask)
        penalty = Mul(padding, masked)
        biased = Add(scores, penalty)
        shares = Softmax(biased)
        mixed = MatMul(shares, normal)
        y = MatMul(mixed, w3)
    }"""
    w2 = np.random.default_rng(2).normal(0, 0.05, (16, 16))
    return make(folder, text, w1=(16, 16), w2=w2, w3=(16, 16), gain=np.ones(16), one=1.0, masked=masked)


def layers_of(report, kind):
    return [layer for layer in armconv.load(report.output) if isinstance(layer.kind, kind)]


def weighted_types(report):
    """The output type of each layer with constant weights, in order."""
    network = armconv.load(report.output)
    return [
        layer.output.info.dtype.name
        for layer in network.topological_order()
        if "weights" in layer.kind.input_names and is_constant_once_loaded(layer.producers[1])
    ]
