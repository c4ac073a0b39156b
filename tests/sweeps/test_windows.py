"""Convolutions and pooling, over sizes that select each of the Compute Library's methods.

It chooses by kernel, strides, channels, layout and type: GEMM, direct GEMM and Winograd on CpuAcc; GEMM, direct,
Winograd and FFT on GpuAcc; assembly or generic kernels for depthwise convolutions and pooling.
"""

import functools
import itertools
import math
import random

import pytest

from armconv import DataType
from armconv.ir.lowering import arithmetic, convolution, pooling, shaping
from armconv.layers import PoolingAlgorithm
from tests.support.engines import CPUACC, GPUACC, Engine
from tests.sweeps.motifs import Deployment, Motif, failures, sample_of

# Winograd takes the odd ones up to 5x5 or 1x7, and FFT the large square ones.
KERNELS = [(1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (9, 9), (2, 2), (4, 3)]
KERNELS += [(1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1)]
# Below 8 or 16 input channels there is only GEMM, and up to 8 output channels GpuAcc convolves directly.
INPUT_CHANNELS = [1, 3, 8, 16, 17, 32]
OUTPUT_CHANNELS = [1, 4, 9, 16, 33]
TYPES = [DataType.Float32, DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8]
CASES_OF_EACH = {"convolution": 700, "depthwise": 300, "transposed": 150, "max": 150, "average": 200}
DEPLOYMENTS = [
    Deployment(CPUACC),
    Deployment(GPUACC),
    Deployment(Engine(CPUACC.build, "CpuAcc,CpuRef", "fast-math")),
    Deployment(Engine(GPUACC.build, "GpuAcc,CpuRef", "fast-math")),
    # Not with fast math too: Winograd's method in float16 is off by several percent, as docs/differences.md says.
    Deployment(Engine(GPUACC.build, "GpuAcc,CpuRef", "fp16")),
]


class Geometry:
    """A drawn window, and an input that it fits."""

    def __init__(self, draw, family):
        self.kernel = draw.choice(KERNELS)
        self.strides = draw.choice([(1, 1), (1, 1), (1, 1), (2, 2), (1, 2), (3, 3)])
        may_dilate = family in ("convolution", "depthwise")
        self.dilations = draw.choice([(1, 1)] * 5 + [(2, 2), (1, 3)]) if may_dilate else (1, 1)
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]
        styles = {
            "none": lambda span: (0, 0),
            "same": lambda span: ((span - 1) // 2, span // 2),
            "uneven": lambda span: (draw.randrange(span), draw.randrange(span)),
            "wide": lambda span: (draw.randrange(span + 4), draw.randrange(span + 4)),
        }
        style = draw.choice(["none", "same", "same", "uneven", "uneven"] + ["wide"] * may_dilate)
        self.pads = [styles[style](span) for span in spans]
        self.has_pad_layer = may_dilate and draw.random() < 0.2
        if family == "transposed":
            least = [max(sum(pads) - span + 2, 1) for span, pads in zip(spans, self.pads, strict=True)]
        else:
            least = [max(span - sum(pads), 1) for span, pads in zip(spans, self.pads, strict=True)]
        self.sizes = [size + draw.choice([0, 1, 3, 6, 11]) for size in least]
        self.batch = draw.choice([1, 1, 2])
        self.channels = draw.choice(INPUT_CHANNELS)
        self.channels_first = draw.random() < 0.15

    def shape(self, batch, spatial, channels):
        return [batch, channels, *spatial] if self.channels_first else [batch, *spatial, channels]

    def input(self, numbers):
        return numbers.input(self.shape(self.batch, self.sizes, self.channels))


def convolved(numbers, family, geometry, outputs, per_axis, has_bias, has_relu):
    x = geometry.input(numbers)
    inputs = 1 if family == "depthwise" else geometry.channels
    shape = geometry.shape(outputs, geometry.kernel, inputs)
    filters = numbers.weights(shape, math.prod(shape[1:]) ** -0.5, 0 if per_axis else None)
    bias = x.constant_like(numbers.random.uniform(-1, 1, outputs)) if has_bias else None
    pads = geometry.pads
    if geometry.has_pad_layer:
        x = shaping.pad(x, geometry.shape((0, 0), pads, (0, 0)))
        pads = None
    function = convolution.convolve_transposed if family == "transposed" else convolution.convolve
    fields = {"strides": geometry.strides, "dilations": geometry.dilations, "channels_first": geometry.channels_first}
    result = numbers.rounded(function(x, filters, bias, pads=pads, **fields), 1)
    return [numbers.stored(arithmetic.relu(result) if has_relu else result, 1)]


def pooled(numbers, family, geometry, rescales, **flags):
    fields = {"strides": geometry.strides, "pads": geometry.pads, "channels_first": geometry.channels_first}
    result = pooling.pool(geometry.input(numbers), PoolingAlgorithm[family.title()], geometry.kernel, **fields, **flags)
    return [numbers.stored(result, int(rescales))]


def drawn_motif(family, number):
    draw = random.Random(f"{family}{number}")
    geometry = Geometry(draw, family)
    dtype = draw.choice(TYPES)
    if family in ("max", "average"):
        function = pooled
        choices = {name: draw.random() < 0.3 for name in ("rescales", "round_up", "count_padding")}
    else:
        function = convolved
        choices = {name: draw.random() < 0.5 for name in ("per_axis", "has_bias", "has_relu")}
        multiplier = draw.choice([1, 1, 1, 2, 3])
        choices["outputs"] = geometry.channels * multiplier if family == "depthwise" else draw.choice(OUTPUT_CHANNELS)
    build = functools.partial(function, family=family, geometry=geometry, **choices)
    return Motif(f"{family} {number} {dtype.name} {vars(geometry)} {choices}", dtype, build, steps=1)


def runnable(deployment):
    """The load options change float layers only."""
    motifs = [drawn_motif(family, number) for family, count in CASES_OF_EACH.items() for number in range(count)]
    return [motif for motif in motifs if motif.dtype.is_float or not deployment.engine.options]


@pytest.mark.parametrize("deployment", DEPLOYMENTS, ids=str)
def test_windows(deployment, long, tmp_path):
    deployment.engine.installed()
    motifs = runnable(deployment)
    count = 20 if deployment.engine.backend == "GpuAcc" else 80
    assert failures(motifs if long else sample_of(motifs, count, deployment), deployment, tmp_path) == {}


def window_as_large_as_input(algorithm, count_padding, size, end_pads, stride):
    def build(numbers):
        x = numbers.input((1, *size, 4))
        pads = [(0, pad) for pad in end_pads]
        return [pooling.pool(x, algorithm, size, strides=[stride] * len(size), pads=pads, count_padding=count_padding)]

    return Motif(f"{algorithm.name} {count_padding=} {size} {end_pads} {stride=}", DataType.Float32, build, steps=1)


@pytest.mark.parametrize("deployment", DEPLOYMENTS[:2], ids=str)
def test_a_pooling_window_as_large_as_its_input(deployment, long, tmp_path):
    """The Compute Library has a short cut for global pooling, which pads at the end must not trigger."""
    deployment.engine.installed()
    algorithms = [(PoolingAlgorithm.Max, False), (PoolingAlgorithm.Average, False), (PoolingAlgorithm.Average, True)]
    windows = [((1, 2), (0, 1)), ((2, 2), (1, 1)), ((3, 3), (2, 0)), ((3, 2, 3), (2, 1, 2))]
    motifs = [
        window_as_large_as_input(*algorithm, *window, stride)
        for algorithm, window, stride in itertools.product(algorithms, windows, (1, 2))
    ]
    assert failures(motifs if long else sample_of(motifs, 5, deployment), deployment, tmp_path) == {}
