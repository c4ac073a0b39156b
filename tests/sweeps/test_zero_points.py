"""Each kind of layer and each reduction in 8 bits, with zero points across the range, on rows of several lengths.

The Compute Library has a vector loop and a scalar loop for most kernels, and each treats the zero point by itself.
"""

import functools
import itertools

import pytest

from armconv import DataType
from armconv.ir.lowering import reduction
from armconv.layers import ReduceOperation
from tests.support.engines import CPUACC, GPUACC
from tests.sweeps.motifs import Deployment, Motif, failures, sample_of
from tests.sweeps.steps import DISCONTINUOUS, STEPS

ZERO_POINTS = {DataType.QAsymmS8: (-128, -40, 90), DataType.QAsymmU8: (0, 200)}
# A vector holds 16 values, so a row of 38 goes through both loops.
SHAPES = [(2, 38), (1, 2, 6, 38)]
REDUCED_SHAPES = [(3, 2, 4, 1), (2, 3, 4, 19)]
DEPLOYMENTS = [Deployment(CPUACC.with_fallback), Deployment(GPUACC.with_fallback)]


def motif(name, step, shape, dtype, zero_point, rescales):
    def build(numbers):
        numbers.offsets = (zero_point, zero_point + 7)
        return [numbers.stored(step(numbers, numbers.input(shape)), int(rescales))]

    title = f"{name} {list(shape)} {dtype.name} zero point {zero_point}{', rescaled' if rescales else ''}"
    return Motif(title, dtype, build, 2, name in DISCONTINUOUS)


def encodings():
    for dtype, zero_points in ZERO_POINTS.items():
        yield from itertools.product([dtype], zero_points, (False, True))


def reduced(operation, axes, numbers, x):
    return reduction.reduce(x, operation, axes, keep_dims=True)


@functools.cache
def each_kind():
    return [
        motif(name, step, shape, *encoding)
        for name, step in STEPS.items()
        for shape in SHAPES
        for encoding in encodings()
    ]


@functools.cache
def each_reduction():
    return [
        motif(f"{operation.name}{axes}", functools.partial(reduced, operation, axes), shape, *encoding)
        for operation in ReduceOperation
        for axes in ([0], [1], [2], [3], [1, 2])
        for shape in REDUCED_SHAPES
        for encoding in encodings()
    ]


@pytest.mark.parametrize("deployment", DEPLOYMENTS, ids=str)
@pytest.mark.parametrize("all_motifs", [each_kind, each_reduction])
def test_zero_points(all_motifs, deployment, long, tmp_path):
    deployment.engine.installed()
    motifs = all_motifs()
    count = 10 if deployment.engine.backend == "GpuAcc" else 120
    assert failures(motifs if long else sample_of(motifs, count, deployment), deployment, tmp_path) == {}
