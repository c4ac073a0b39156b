"""Motifs in which one kind of layer feeds another."""

from armconv import DataType
from armconv.ir.lowering import shaping
from tests.support.engines import CPUACC, CPUREF, GPUACC
from tests.sweeps.motifs import Deployment, Motif
from tests.sweeps.steps import DISCONTINUOUS, STEPS

SHAPES = [(batch, *rest) for batch in (1, 2) for rest in ((8,), (6, 8), (2, 6, 8))]
# Two rounded layers, the second of which may double the error of the first.
STEPS_OFF = 4
PLAIN = [Deployment(engine) for engine in (CPUREF, CPUACC, CPUACC.with_fallback, GPUACC, GPUACC.with_fallback)]


def chain(numbers, names, shape):
    """The result of each step. With QAsymmU8 the last step changes the scale, and with QAsymmS8 it does not."""
    results = [numbers.input(shape)]
    for position, name in enumerate(names, 1):
        rescales = position == len(names) and numbers.dtype is DataType.QAsymmU8
        results.append(numbers.rounded(STEPS[name](numbers, results[-1]), int(rescales)))
    return results[1:]


def motif(names, ending, shape, dtype, build):
    name = f"{'>'.join(names)}>{ending} {list(shape)} {dtype.name}"
    return Motif(name, dtype, build, STEPS_OFF, bool(DISCONTINUOUS.intersection(names)))


def into_concat(names, shape, axis, dtype):
    """Both inputs come the same way, so that the second is written at an offset."""

    def build(numbers):
        parts = [chain(numbers, names, shape)[-1] for _ in range(2)]
        return [numbers.stored(shaping.concat(parts, axis), int(dtype is DataType.QAsymmU8))]

    return motif(names, f"Concat({axis})", shape, dtype, build)
